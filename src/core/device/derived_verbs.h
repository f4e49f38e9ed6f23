/* Verbs that only adapt their arguments and call one in the table of verbs.h. */
#pragma once

#include <infiniband/verbs.h>

int ar_query_device(struct ibv_context *context, struct ibv_device_attr *attr);
/* The exported ibv_query_port, which must not write the fields that are newer than itself. */
int ar_query_old_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);
int ar_query_gid_entry(struct ibv_context *context, uint32_t port, uint32_t index,
                       struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size);
ssize_t ar_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                           size_t max_entries, uint32_t flags, size_t entry_size);
int ar_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid);
/* `type` becomes 0 for InfiniBand and 1 for RoCEv2. */
int ar_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index, int *type);
int ar_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey);
struct ibv_ah *ar_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh,
                                    uint8_t port);
struct ibv_cq *ar_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                            struct ibv_comp_channel *channel, int comp_vector);
struct ibv_srq *ar_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init);
struct ibv_qp *ar_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init);
int ar_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags);
