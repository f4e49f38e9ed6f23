/*
 * The device's side of the functions that libibverbs exports: ar_foo behaves as ibv_foo does, for
 * objects of this device. The inline verbs arrive through the context's tables (context.c).
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#define AR_DEVICE_NAME "anyrdma0"
#define AR_UVERBS_NAME "uverbs191"
enum {
    AR_DEVICE_INDEX = 0x7fff,
    AR_VENDOR_ID = 0xffffff,
    AR_VENDOR_PART_ID = 0xa27d
};

/* Always the same pointer. Neither call opens or starts anything. */
struct ibv_device *ar_device(void);
__be64 ar_device_guid(void);
void ar_device_describe(struct ibv_device_attr_ex *attr);
/* Whether this process, and not only one that it was forked from, has opened the device. */
bool ar_device_started(void);

struct ibv_context *ar_open_device(struct ibv_device *device);
int ar_close_device(struct ibv_context *context);
int ar_query_device(struct ibv_context *context, struct ibv_device_attr *attr);
/* Writes at most `size` bytes. */
int ar_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                  size_t size);
int ar_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid);
int ar_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
                    struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size);
ssize_t ar_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                           size_t max_entries, uint32_t flags, size_t entry_size);
/* `type` becomes 0 for InfiniBand and 1 for RoCEv2. */
int ar_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index, int *type);
int ar_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey);
int ar_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey);

/* Blocks, and is a cancellation point. libibverbs' own functions acknowledge events. */
int ar_get_async_event(struct ibv_context *context, struct ibv_async_event *event);

struct ibv_pd *ar_alloc_pd(struct ibv_context *context);
int ar_dealloc_pd(struct ibv_pd *pd);

/* Also serves ibv_reg_mr (iova = addr) and ibv_reg_mr_iova. */
struct ibv_mr *ar_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                               unsigned int access);
int ar_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
                int access);
int ar_dereg_mr(struct ibv_mr *mr);

struct ibv_ah *ar_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr);
int ar_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc,
                       struct ibv_grh *grh, struct ibv_ah_attr *attr);
struct ibv_ah *ar_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh,
                                    uint8_t port);
int ar_destroy_ah(struct ibv_ah *ah);

struct ibv_comp_channel *ar_create_comp_channel(struct ibv_context *context);
int ar_destroy_comp_channel(struct ibv_comp_channel *channel);
/* Blocks, and is a cancellation point. */
int ar_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context);

struct ibv_cq *ar_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                            struct ibv_comp_channel *channel, int comp_vector);
int ar_resize_cq(struct ibv_cq *cq, int cqe);
int ar_destroy_cq(struct ibv_cq *cq);

struct ibv_srq *ar_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init);
int ar_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask);
int ar_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr);
int ar_destroy_srq(struct ibv_srq *srq);

struct ibv_qp *ar_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init);
struct ibv_qp_ex *ar_qp_to_qp_ex(struct ibv_qp *qp);
int ar_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask);
int ar_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
                struct ibv_qp_init_attr *init);
int ar_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags);
int ar_destroy_qp(struct ibv_qp *qp);
int ar_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);
int ar_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);
