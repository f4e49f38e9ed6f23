/*
 * The table of exported verbs that act on an object. Each row gives the type, the name, the
 * parameters, the same as arguments, and where to find the context that tells whose object it is.
 */
#include "core/device/derived_verbs.h"
#include "preload/runtime/wrapper.h"

/* The header hides these exported functions behind macros. */
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/* clang-format off */
AR_TABLE_VERB(int, close_device, (struct ibv_context *context), (context), context)
AR_DERIVED_VERB(int, query_device, (struct ibv_context *context, struct ibv_device_attr *attr),
                (context, attr), context)
AR_VERB(int, ibv_query_port, (struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr),
        (context, port, attr), ar_is_ours(context),
        ar_query_old_port(context, port, attr))
AR_DERIVED_VERB(int, query_gid,
                (struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid),
                (context, port, index, gid), context)
AR_VERB(int, _ibv_query_gid_ex,
        (struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
         uint32_t flags, size_t size),
        (context, port, index, entry, flags, size), ar_is_ours(context),
        ar_query_gid_entry(context, port, index, entry, flags, size))
AR_VERB(ssize_t, _ibv_query_gid_table,
        (struct ibv_context *context, struct ibv_gid_entry *entries, size_t count, uint32_t flags,
         size_t size),
        (context, entries, count, flags, size), ar_is_ours(context),
        ar_query_gid_table(context, entries, count, flags, size))
AR_DERIVED_VERB(int, query_gid_type,
                (struct ibv_context *context, uint8_t port, unsigned int index, int *type),
                (context, port, index, type), context)
AR_TABLE_VERB(int, query_pkey, (struct ibv_context *context, uint8_t port, int index, __be16 *pkey),
              (context, port, index, pkey), context)
AR_DERIVED_VERB(int, get_pkey_index, (struct ibv_context *context, uint8_t port, __be16 pkey),
                (context, port, pkey), context)
AR_BLOCKING_VERB(int, ibv_get_async_event,
                 (struct ibv_context *context, struct ibv_async_event *event), (context, event),
                 ar_is_ours(context), ar_verbs_of(context)->get_async_event(context, event))

AR_TABLE_VERB(struct ibv_pd *, alloc_pd, (struct ibv_context *context), (context), context)
AR_TABLE_VERB(int, dealloc_pd, (struct ibv_pd *pd), (pd), pd->context)

AR_VERB(struct ibv_mr *, ibv_reg_mr, (struct ibv_pd *pd, void *addr, size_t length, int access),
        (pd, addr, length, access), ar_is_ours(pd->context),
        ar_verbs_of(pd->context)->reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned int)access))
AR_VERB(struct ibv_mr *, ibv_reg_mr_iova,
        (struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access),
        (pd, addr, length, iova, access), ar_is_ours(pd->context),
        ar_verbs_of(pd->context)->reg_mr_iova2(pd, addr, length, iova, (unsigned int)access))
AR_TABLE_VERB(struct ibv_mr *, reg_mr_iova2,
              (struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access),
              (pd, addr, length, iova, access), pd->context)
AR_TABLE_VERB(int, rereg_mr,
              (struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length, int access),
              (mr, flags, pd, addr, length, access), mr->context)
AR_TABLE_VERB(int, dereg_mr, (struct ibv_mr *mr), (mr), mr->context)

AR_TABLE_VERB(struct ibv_ah *, create_ah, (struct ibv_pd *pd, struct ibv_ah_attr *attr), (pd, attr),
              pd->context)
AR_TABLE_VERB(int, init_ah_from_wc,
              (struct ibv_context *context, uint8_t port, struct ibv_wc *wc, struct ibv_grh *grh,
               struct ibv_ah_attr *attr),
              (context, port, wc, grh, attr), context)
AR_DERIVED_VERB(struct ibv_ah *, create_ah_from_wc,
                (struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh, uint8_t port),
                (pd, wc, grh, port), pd->context)
AR_TABLE_VERB(int, destroy_ah, (struct ibv_ah *ah), (ah), ah->context)

AR_TABLE_VERB(struct ibv_comp_channel *, create_comp_channel, (struct ibv_context *context),
              (context), context)
AR_TABLE_VERB(int, destroy_comp_channel, (struct ibv_comp_channel *channel), (channel),
              channel->context)
AR_BLOCKING_VERB(int, ibv_get_cq_event,
                 (struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context),
                 (channel, cq, cq_context), ar_is_ours(channel->context),
                 ar_verbs_of(channel->context)->get_cq_event(channel, cq, cq_context))

AR_DERIVED_VERB(struct ibv_cq *, create_cq,
                (struct ibv_context *context, int cqe, void *cq_context,
                 struct ibv_comp_channel *channel, int vector),
                (context, cqe, cq_context, channel, vector), context)
AR_TABLE_VERB(int, resize_cq, (struct ibv_cq *cq, int cqe), (cq, cqe), cq->context)
AR_TABLE_VERB(int, destroy_cq, (struct ibv_cq *cq), (cq), cq->context)

AR_DERIVED_VERB(struct ibv_srq *, create_srq, (struct ibv_pd *pd, struct ibv_srq_init_attr *init),
                (pd, init), pd->context)
AR_TABLE_VERB(int, modify_srq, (struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask),
              (srq, attr, mask), srq->context)
AR_TABLE_VERB(int, query_srq, (struct ibv_srq *srq, struct ibv_srq_attr *attr), (srq, attr),
              srq->context)
AR_TABLE_VERB(int, destroy_srq, (struct ibv_srq *srq), (srq), srq->context)

AR_DERIVED_VERB(struct ibv_qp *, create_qp, (struct ibv_pd *pd, struct ibv_qp_init_attr *init),
                (pd, init), pd->context)
/* Programs call this one for each request, and it takes no lock. */
AR_BLOCKING_VERB(struct ibv_qp_ex *, ibv_qp_to_qp_ex, (struct ibv_qp *qp), (qp),
                 ar_is_ours(qp->context), ar_verbs_of(qp->context)->qp_to_qp_ex(qp))
AR_TABLE_VERB(int, modify_qp, (struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask),
              (qp, attr, mask), qp->context)
AR_TABLE_VERB(int, query_qp,
              (struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init),
              (qp, attr, mask, init), qp->context)
AR_DERIVED_VERB(int, query_qp_data_in_order,
                (struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags), (qp, opcode, flags),
                qp->context)
AR_TABLE_VERB(int, destroy_qp, (struct ibv_qp *qp), (qp), qp->context)
AR_TABLE_VERB(int, attach_mcast, (struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid),
              (qp, gid, lid), qp->context)
AR_TABLE_VERB(int, detach_mcast, (struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid),
              (qp, gid, lid), qp->context)

AR_REFUSED_VERB(int, ibv_query_ece, (struct ibv_qp *qp, void *ece), (qp, ece), qp->context)
AR_REFUSED_VERB(int, ibv_set_ece, (struct ibv_qp *qp, void *ece), (qp, ece), qp->context)
AR_REFUSED_VERB(int, ibv_resolve_eth_l2_from_gid,
                (struct ibv_context *context, struct ibv_ah_attr *attr, uint8_t *mac, uint16_t *vlan),
                (context, attr, mac, vlan), context)
AR_REFUSED_VERB(struct ibv_mr *, ibv_reg_dmabuf_mr,
                (struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access),
                (pd, offset, length, iova, fd, access), pd->context)
AR_REFUSED_VERB(struct ibv_pd *, ibv_import_pd, (struct ibv_context *context, uint32_t handle),
                (context, handle), context)
AR_REFUSED_VERB(struct ibv_mr *, ibv_import_mr, (struct ibv_pd *pd, uint32_t handle), (pd, handle),
                pd->context)
AR_REFUSED_VERB(struct ibv_dm *, ibv_import_dm, (struct ibv_context *context, uint32_t handle),
                (context, handle), context)
/* clang-format on */
