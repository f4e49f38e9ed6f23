#include "probe/layers/fault_verbs.h"

#include <errno.h>

#include "base/log.h"
#include "core/device/object.h"
#include "core/device/start.h"
#include "probe/faults.h"
#include "probe/state.h"

/* After a fatal error a program can still post, poll and destroy, as on an adapter. */
static bool works_on_dead_device(enum ar_fault_kind kind)
{
    return (kind >= AR_FAULT_POST_SEND && kind <= AR_FAULT_REQ_NOTIFY_CQ) ||
           kind == AR_FAULT_DEALLOC_PD || kind == AR_FAULT_DEREG_MR ||
           kind == AR_FAULT_DESTROY_AH || kind == AR_FAULT_DESTROY_CQ ||
           kind == AR_FAULT_DESTROY_SRQ || kind == AR_FAULT_DESTROY_QP;
}

/* Counts a call. If it is to fail, sets errno. AR_FAULT_KIND_COUNT is for a verb with no fault. */
static bool fails(struct ar_device *device, enum ar_fault_kind kind, const char *verb)
{
    struct ar_fault_spec spec;

    /* These start a forked child's device anyway. Its faults must be armed before they count. */
    if ((kind == AR_FAULT_ALLOC_PD || kind == AR_FAULT_CREATE_CQ ||
         kind == AR_FAULT_CREATE_COMP_CHANNEL) &&
        ar_result(ar_device_start(device)))
        return true;
    if (device->has_failed && !works_on_dead_device(kind))
        errno = ar_refuse(EIO, "ibv_%s: the device has had a fatal error",
                          kind < AR_FAULT_KIND_COUNT ? ar_fault_name(kind) : verb);
    else if (ar_fault_strikes((struct ar_occasion){.device = device}, kind, &spec))
        errno = (int)spec.error;
    else
        return false;
    return true;
}

static int abort_batch(struct ibv_qp_ex *qp)
{
    qp->wr_abort(qp);
    return errno;
}

/* `failure` is the verb's result when a fault strikes. */
#define FAULTY(type, name, kind, ibv_device, failure, parameters, arguments) \
    static type name parameters                                              \
    {                                                                        \
        struct ar_device *own = ar_to_device(ibv_device);                    \
        return fails(own, AR_FAULT_##kind, #name)                            \
                   ? (failure)                                               \
                   : ar_probe_of(own)->fault_verbs.below->name arguments;    \
    }

/* clang-format off */
#define FAULTY_VERBS(X) \
    X(struct ibv_context *, open_device, OPEN_DEVICE, device, NULL, (struct ibv_device *device), \
      (device)) \
    X(int, query_device_ex, QUERY_DEVICE, context->device, errno, \
      (struct ibv_context *context, const struct ibv_query_device_ex_input *input, \
       struct ibv_device_attr_ex *attr, size_t size), (context, input, attr, size)) \
    X(int, query_port, QUERY_PORT, context->device, errno, \
      (struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size), \
      (context, port, attr, size)) \
    X(struct ibv_pd *, alloc_pd, ALLOC_PD, context->device, NULL, (struct ibv_context *context), \
      (context)) \
    X(struct ibv_pd *, alloc_parent_domain, ALLOC_PD, context->device, NULL, \
      (struct ibv_context *context, struct ibv_parent_domain_init_attr *attr), (context, attr)) \
    X(int, dealloc_pd, DEALLOC_PD, pd->context->device, errno, (struct ibv_pd *pd), (pd)) \
    X(struct ibv_mr *, reg_mr_iova2, REG_MR, pd->context->device, NULL, \
      (struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access), \
      (pd, addr, length, iova, access)) \
    X(struct ibv_mr *, reg_dm_mr, REG_MR, pd->context->device, NULL, \
      (struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length, unsigned int access), \
      (pd, dm, offset, length, access)) \
    X(struct ibv_mr *, alloc_null_mr, REG_MR, pd->context->device, NULL, (struct ibv_pd *pd), \
      (pd)) \
    X(int, dereg_mr, DEREG_MR, mr->context->device, errno, (struct ibv_mr *mr), (mr)) \
    X(struct ibv_mw *, alloc_mw, ALLOC_MW, pd->context->device, NULL, \
      (struct ibv_pd *pd, enum ibv_mw_type type), (pd, type)) \
    X(struct ibv_ah *, create_ah, CREATE_AH, pd->context->device, NULL, \
      (struct ibv_pd *pd, struct ibv_ah_attr *attr), (pd, attr)) \
    X(int, destroy_ah, DESTROY_AH, ah->context->device, errno, (struct ibv_ah *ah), (ah)) \
    X(struct ibv_comp_channel *, create_comp_channel, CREATE_COMP_CHANNEL, context->device, NULL, \
      (struct ibv_context *context), (context)) \
    X(struct ibv_cq_ex *, create_cq_ex, CREATE_CQ, context->device, NULL, \
      (struct ibv_context *context, struct ibv_cq_init_attr_ex *init), (context, init)) \
    X(int, resize_cq, RESIZE_CQ, cq->context->device, errno, (struct ibv_cq *cq, int cqe), \
      (cq, cqe)) \
    X(int, destroy_cq, DESTROY_CQ, cq->context->device, errno, (struct ibv_cq *cq), (cq)) \
    X(struct ibv_srq *, create_srq_ex, CREATE_SRQ, context->device, NULL, \
      (struct ibv_context *context, struct ibv_srq_init_attr_ex *init), (context, init)) \
    X(int, destroy_srq, DESTROY_SRQ, srq->context->device, errno, (struct ibv_srq *srq), (srq)) \
    X(struct ibv_qp *, create_qp_ex, CREATE_QP, context->device, NULL, \
      (struct ibv_context *context, struct ibv_qp_init_attr_ex *init), (context, init)) \
    X(struct ibv_qp *, open_qp, CREATE_QP, context->device, NULL, \
      (struct ibv_context *context, struct ibv_qp_open_attr *attr), (context, attr)) \
    X(int, modify_qp, MODIFY_QP, qp->context->device, errno, \
      (struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask), (qp, attr, mask)) \
    X(int, destroy_qp, DESTROY_QP, qp->context->device, errno, (struct ibv_qp *qp), (qp)) \
    X(int, attach_mcast, ATTACH_MCAST, qp->context->device, errno, \
      (struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid), (qp, gid, lid)) \
    X(int, bind_mw, POST_SEND, qp->context->device, errno, \
      (struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind), (qp, mw, bind)) \
    X(int, start_poll, POLL_CQ, cq->context->device, errno, \
      (struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr), (cq, attr)) \
    X(int, req_notify_cq, REQ_NOTIFY_CQ, cq->context->device, errno, \
      (struct ibv_cq *cq, int solicited_only), (cq, solicited_only)) \
    X(struct ibv_td *, alloc_td, KIND_COUNT, context->device, NULL, \
      (struct ibv_context *context, struct ibv_td_init_attr *attr), (context, attr)) \
    X(struct ibv_dm *, alloc_dm, KIND_COUNT, context->device, NULL, \
      (struct ibv_context *context, struct ibv_alloc_dm_attr *attr), (context, attr)) \
    X(struct ibv_xrcd *, open_xrcd, KIND_COUNT, context->device, NULL, \
      (struct ibv_context *context, struct ibv_xrcd_init_attr *init), (context, init)) \
    X(int, modify_srq, KIND_COUNT, srq->context->device, errno, \
      (struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask), (srq, attr, mask)) \
    X(int, modify_cq, KIND_COUNT, cq->context->device, errno, \
      (struct ibv_cq *cq, struct ibv_modify_cq_attr *attr), (cq, attr)) \
    X(int, rereg_mr, REG_MR, mr->context->device, IBV_REREG_MR_ERR_CMD, \
      (struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length, int access), \
      (mr, flags, pd, addr, length, access)) \
    X(int, poll_cq, POLL_CQ, cq->context->device, -errno, \
      (struct ibv_cq *cq, int count, struct ibv_wc *wc), (cq, count, wc)) \
    X(int, post_send, POST_SEND, qp->context->device, (*bad_wr = wr, errno), \
      (struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr), (qp, wr, bad_wr)) \
    X(int, post_recv, POST_RECV, qp->context->device, (*bad_wr = wr, errno), \
      (struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr), (qp, wr, bad_wr)) \
    X(int, post_srq_recv, POST_SRQ_RECV, srq->context->device, (*bad_wr = wr, errno), \
      (struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr), \
      (srq, wr, bad_wr)) \
    X(int, post_srq_ops, POST_SRQ_RECV, srq->context->device, (*bad_wr = wr, errno), \
      (struct ibv_srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad_wr), (srq, wr, bad_wr)) \
    X(int, wr_complete, POST_SEND, qp->qp_base.context->device, abort_batch(qp), \
      (struct ibv_qp_ex *qp), (qp))
/* clang-format on */

FAULTY_VERBS(FAULTY)
#define ENTRY(type, name, ...) .name = (name),
const struct ar_verbs ar_fault_verbs = {FAULTY_VERBS(ENTRY)};
