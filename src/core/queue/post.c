#include "core/queue/post.h"

#include <inttypes.h>

#include "core/memory/region.h"
#include "core/queue/ah.h"

int ar_post_refuse(const struct ar_qp *qp, enum ar_post_fault fault, uint64_t value)
{
    const struct ibv_qp_cap *cap = &qp->attr.cap;
    const uint32_t qpn = qp->ibv.qp_num;

    switch (fault) {
    case AR_POST_STATE:
        return ar_refuse(EINVAL, "QP %#x: cannot post a send in %s", qpn,
                         ar_qp_state_name(qp->state));
    case AR_POST_OPCODE:
        if (value < AR_WR_OPCODE_COUNT && (ar_opcodes[value].transports >> qp->type & 1) &&
            !(qp->opcodes >> value & 1))
            return ar_refuse(EOPNOTSUPP, "QP %#x: the profile has no %s", qpn,
                             ar_opcodes[value].name);
        return ar_refuse(EINVAL,
                         "QP %#x: its transport, or its send_ops_flags, lack opcode %" PRIu64, qpn,
                         value);
    case AR_POST_FLAGS:
        return ar_refuse(EINVAL, "QP %#x: send flags %#" PRIx64 " are not supported", qpn, value);
    case AR_POST_FULL:
        /* Many programs post until this happens. It only merits a word if it must last. */
        ar_log(ar_retired_count(&qp->sq.retired) == qp->sq.reported &&
                       qp->sq.completed - qp->sq.held == qp->sq.posted
                   ? AR_LOG_ERROR
                   : AR_LOG_INFO,
               "QP %#x: all %u places of the send queue are taken; only polling a signalled "
               "request frees any",
               qpn, cap->max_send_wr);
        return ENOMEM;
    case AR_POST_SGES:
        if (value <= cap->max_send_sge)
            return ar_refuse(EINVAL, "QP %#x: a read has %" PRIu64 " SGEs, above max_sge_rd, %u",
                             qpn, value, qp->device->limits.read_sge);
        return ar_refuse(EINVAL, "QP %#x: a request has %" PRId64 " SGEs, above max_send_sge, %u",
                         qpn, (int64_t)value, cap->max_send_sge);
    default:
        return ar_refuse(EINVAL,
                         "QP %#x: cannot take %" PRIu64 " bytes inline: max_inline_data is "
                         "%u, and only sends and writes can",
                         qpn, value, cap->max_inline_data);
    }
}

int ar_wqe_set_datagram(const struct ar_qp *qp, struct ar_wqe *wqe, struct ibv_ah *ah, uint32_t qpn,
                        uint32_t qkey)
{
    if (ar_unlikely(!ah || ah->context->device != qp->ibv.context->device))
        return ar_refuse(EINVAL, "QP %#x: a datagram needs an address handle of this device",
                         qp->number);
    wqe->address = ar_to_ah(ah)->address;
    wqe->target = qpn & AR_MULTICAST_QPN;
    /* A Q_Key with its top bit set stands for the QP's own. */
    wqe->rkey = qkey >> 31 ? qp->attr.qkey : qkey;
    return 0;
}

int ar_wqe_set_bind(const struct ar_qp *qp, struct ar_wqe *wqe, const struct ibv_mw *mw,
                    uint32_t rkey, const struct ibv_mw_bind_info *info, enum ibv_mw_type type)
{
    if (!mw || mw->type != type || (info->length && !info->mr) ||
        (info->mw_access_flags &
         ~(uint32_t)(AR_ACCESS_REMOTE | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_LOCAL_WRITE)))
        return ar_refuse(EINVAL,
                         "QP %#x: a bind needs a window of type %d, a region, and known "
                         "access flags",
                         qp->number, type);
    wqe->rkey = rkey;
    wqe->bind = (struct ar_bind){
        .window_key = mw->rkey,
        .region_key = info->mr ? info->mr->lkey : 0,
        .address = info->addr,
        .length = info->length,
        .access = info->mw_access_flags,
        .type_1 = type == IBV_MW_TYPE_1,
    };
    return 0;
}

struct ar_engine *ar_sq_enter_after_batch(const struct ar_qp *qp, struct ar_engine *engine)
{
    const struct ar_guard_thread *owner;

    for (uint32_t round = 0; engine && (owner = ar_load_acquire(&qp->batch.owner));) {
        ar_engine_leave(engine);
        if (owner == ar_guard_self || qp->batch.is_unguarded) {
            errno = ar_refuse(EINVAL,
                              "QP %#x: this thread is still between ibv_wr_start and "
                              "ibv_wr_complete",
                              qp->number);
            return NULL;
        }
        ar_backoff(&round);
        engine = ar_engine_enter(&qp->member);
    }
    return engine ? engine : ar_fail(ar_refuse_inherited());
}
