#include "probe/fault_verbs.h"

#include <errno.h>

#include "base/log.h"
#include "probe/faults.h"
#include "probe/state.h"

/* A program can always take down what it built on a device that has died. */
static bool works_on_dead_device(enum ar_fault_kind kind)
{
    return (kind >= AR_FAULT_POST_SEND && kind <= AR_FAULT_REQ_NOTIFY_CQ) ||
           kind == AR_FAULT_DEALLOC_PD || kind == AR_FAULT_DEREG_MR ||
           kind == AR_FAULT_DESTROY_AH || kind == AR_FAULT_DESTROY_CQ ||
           kind == AR_FAULT_DESTROY_SRQ || kind == AR_FAULT_DESTROY_QP;
}

/* Counts a call. If it is to fail, sets errno. AR_FAULT_KIND_COUNT is for a verb with no fault. */
static bool fails(const struct ar_device *device, enum ar_fault_kind kind, const char *verb)
{
    struct ar_fault_spec spec;

    if (device->has_failed && !works_on_dead_device(kind))
        errno = ar_refuse(EIO, "ibv_%s: the device has had a fatal error",
                          kind < AR_FAULT_KIND_COUNT ? ar_fault_name(kind) : verb);
    else if (ar_fault_strikes(device, kind, 0, &spec))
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
        const struct ar_device *own = ar_to_device(ibv_device);              \
        return fails(own, AR_FAULT_##kind, #name)                            \
                   ? (failure)                                               \
                   : ar_probe_of(own)->fault_verbs.below->name arguments;    \
    }

/* clang-format off */
FAULTY(struct ibv_context *, open_device, OPEN_DEVICE, device, NULL, (struct ibv_device *device),
       (device))
FAULTY(int, query_device_ex, QUERY_DEVICE, context->device, errno,
       (struct ibv_context *context, const struct ibv_query_device_ex_input *input, struct
        ibv_device_attr_ex *attr, size_t size), (context, input, attr, size))
FAULTY(int, query_port, QUERY_PORT, context->device, errno,
       (struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size),
       (context, port, attr, size))
FAULTY(struct ibv_pd *, alloc_pd, ALLOC_PD, context->device, NULL, (struct ibv_context *context),
       (context))
FAULTY(struct ibv_pd *, alloc_parent_domain, ALLOC_PD, context->device, NULL,
       (struct ibv_context *context, struct ibv_parent_domain_init_attr *attr), (context, attr))
FAULTY(int, dealloc_pd, DEALLOC_PD, pd->context->device, errno, (struct ibv_pd *pd), (pd))
FAULTY(struct ibv_mr *, reg_mr_iova2, REG_MR, pd->context->device, NULL,
       (struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access),
       (pd, addr, length, iova, access))
FAULTY(struct ibv_mr *, reg_dm_mr, REG_MR, pd->context->device, NULL,
       (struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length, unsigned int access),
       (pd, dm, offset, length, access))
FAULTY(struct ibv_mr *, alloc_null_mr, REG_MR, pd->context->device, NULL, (struct ibv_pd *pd), (pd))
FAULTY(int, dereg_mr, DEREG_MR, mr->context->device, errno, (struct ibv_mr *mr), (mr))
FAULTY(struct ibv_mw *, alloc_mw, ALLOC_MW, pd->context->device, NULL,
       (struct ibv_pd *pd, enum ibv_mw_type type), (pd, type))
FAULTY(struct ibv_ah *, create_ah, CREATE_AH, pd->context->device, NULL,
       (struct ibv_pd *pd, struct ibv_ah_attr *attr), (pd, attr))
FAULTY(int, destroy_ah, DESTROY_AH, ah->context->device, errno, (struct ibv_ah *ah), (ah))
FAULTY(struct ibv_comp_channel *, create_comp_channel, CREATE_COMP_CHANNEL, context->device, NULL,
       (struct ibv_context *context), (context))
FAULTY(struct ibv_cq_ex *, create_cq_ex, CREATE_CQ, context->device, NULL,
       (struct ibv_context *context, struct ibv_cq_init_attr_ex *init), (context, init))
FAULTY(int, resize_cq, RESIZE_CQ, cq->context->device, errno, (struct ibv_cq *cq, int cqe),
       (cq, cqe))
FAULTY(int, destroy_cq, DESTROY_CQ, cq->context->device, errno, (struct ibv_cq *cq), (cq))
FAULTY(struct ibv_srq *, create_srq_ex, CREATE_SRQ, context->device, NULL,
       (struct ibv_context *context, struct ibv_srq_init_attr_ex *init), (context, init))
FAULTY(int, destroy_srq, DESTROY_SRQ, srq->context->device, errno, (struct ibv_srq *srq), (srq))
FAULTY(struct ibv_qp *, create_qp_ex, CREATE_QP, context->device, NULL,
       (struct ibv_context *context, struct ibv_qp_init_attr_ex *init), (context, init))
FAULTY(struct ibv_qp *, open_qp, CREATE_QP, context->device, NULL,
       (struct ibv_context *context, struct ibv_qp_open_attr *attr), (context, attr))
FAULTY(int, modify_qp, MODIFY_QP, qp->context->device, errno,
       (struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask), (qp, attr, mask))
FAULTY(int, destroy_qp, DESTROY_QP, qp->context->device, errno, (struct ibv_qp *qp), (qp))
FAULTY(int, attach_mcast, ATTACH_MCAST, qp->context->device, errno,
       (struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid), (qp, gid, lid))
FAULTY(int, bind_mw, POST_SEND, qp->context->device, errno,
       (struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind), (qp, mw, bind))
FAULTY(int, start_poll, POLL_CQ, cq->context->device, errno,
       (struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr), (cq, attr))
FAULTY(int, req_notify_cq, REQ_NOTIFY_CQ, cq->context->device, errno,
       (struct ibv_cq *cq, int solicited_only), (cq, solicited_only))
FAULTY(struct ibv_td *, alloc_td, KIND_COUNT, context->device, NULL,
       (struct ibv_context *context, struct ibv_td_init_attr *attr), (context, attr))
FAULTY(struct ibv_dm *, alloc_dm, KIND_COUNT, context->device, NULL,
       (struct ibv_context *context, struct ibv_alloc_dm_attr *attr), (context, attr))
FAULTY(struct ibv_xrcd *, open_xrcd, KIND_COUNT, context->device, NULL,
       (struct ibv_context *context, struct ibv_xrcd_init_attr *init), (context, init))
FAULTY(int, modify_srq, KIND_COUNT, srq->context->device, errno,
       (struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask), (srq, attr, mask))
FAULTY(int, modify_cq, KIND_COUNT, cq->context->device, errno,
       (struct ibv_cq *cq, struct ibv_modify_cq_attr *attr), (cq, attr))
FAULTY(int, rereg_mr, REG_MR, mr->context->device, IBV_REREG_MR_ERR_INPUT,
       (struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length, int access),
       (mr, flags, pd, addr, length, access))
FAULTY(int, poll_cq, POLL_CQ, cq->context->device, -errno,
       (struct ibv_cq *cq, int count, struct ibv_wc *wc), (cq, count, wc))
FAULTY(int, post_send, POST_SEND, qp->context->device, (*bad_wr = wr, errno),
       (struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr), (qp, wr, bad_wr))
FAULTY(int, post_recv, POST_RECV, qp->context->device, (*bad_wr = wr, errno),
       (struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr), (qp, wr, bad_wr))
FAULTY(int, post_srq_recv, POST_SRQ_RECV, srq->context->device, (*bad_wr = wr, errno),
       (struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr),
       (srq, wr, bad_wr))
FAULTY(int, wr_complete, POST_SEND, qp->qp_base.context->device, abort_batch(qp),
       (struct ibv_qp_ex *qp), (qp))

#define OWN(name) .name = (name)
const struct ar_verbs ar_fault_verbs = {
    OWN(open_device), OWN(query_device_ex), OWN(query_port), OWN(alloc_pd),
    OWN(alloc_parent_domain), OWN(dealloc_pd), OWN(reg_mr_iova2), OWN(reg_dm_mr),
    OWN(alloc_null_mr), OWN(dereg_mr), OWN(alloc_mw), OWN(create_ah), OWN(destroy_ah),
    OWN(create_comp_channel), OWN(create_cq_ex), OWN(resize_cq), OWN(destroy_cq),
    OWN(create_srq_ex), OWN(destroy_srq), OWN(create_qp_ex), OWN(open_qp), OWN(modify_qp),
    OWN(destroy_qp), OWN(attach_mcast), OWN(bind_mw), OWN(start_poll), OWN(req_notify_cq),
    OWN(alloc_td), OWN(alloc_dm), OWN(open_xrcd), OWN(modify_srq), OWN(modify_cq), OWN(rereg_mr),
    OWN(poll_cq), OWN(post_send), OWN(post_recv), OWN(post_srq_recv), OWN(wr_complete),
};
/* clang-format on */
