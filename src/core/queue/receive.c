#include "core/queue/receive.h"

#include <inttypes.h>

#include "core/queue/bind.h"
#include "core/queue/events.h"
#include "core/queue/paging.h"

enum ar_syndrome ar_receive_begin(struct ar_qp *qp)
{
    struct ar_incoming *incoming = &qp->incoming;
    struct ar_rq *rq = qp->target->rq;

    incoming->offset = 0;
    if (ar_unlikely(incoming->active))
        return AR_ACCEPTED;
    if (ar_unlikely(!ar_rq_available(rq)))
        return AR_RNR_NAK;

    /* Copied, since an SRQ's places are freed in any order. */
    const struct ar_receive *receive = ar_rq_at(rq, rq->taken);
    incoming->active = true;
    incoming->wr_id = receive->wr_id;
    incoming->has_slot = true;
    incoming->sge_count = receive->sge_count;
    ar_copy_sges(incoming->sges, receive->sges, receive->sge_count);
    ar_rq_advance(rq, 1);
    if (ar_unlikely(ar_rq_available(rq) < rq->limit)) {
        rq->limit = 0;
        ar_raise_srq_event(ar_container_of(rq, struct ar_srq, rq), IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return AR_ACCEPTED;
}

AR_COLD static enum ar_syndrome fail_receive(struct ar_qp *qp, const struct ibv_sge *bad_sge)
{
    if (bad_sge)
        ar_key_explain(qp->device, qp->number, "lkey", bad_sge->lkey, qp->target->rq->pd_id,
                       IBV_ACCESS_LOCAL_WRITE, bad_sge->addr, bad_sge->length);
    else
        ar_explain("QP %#x: the buffer of receive %#" PRIx64 " " AR_UNREACHABLE, qp->number,
                   qp->incoming.wr_id);
    qp->incoming.error = IBV_WC_LOC_PROT_ERR;
    return AR_OPERATION_ERROR;
}

/* Only the first `end` bytes of the list need be valid: an adapter checks keys as it scatters. */
AR_COLD static enum ar_syndrome open_start(struct ar_qp *qp, uint64_t end, struct ar_buffer *buffer)
{
    struct ar_incoming *incoming = &qp->incoming;
    struct ibv_sge start[AR_MAX_SGE];
    uint64_t room = 0;

    for (uint32_t i = 0; i < incoming->sge_count; i++) {
        start[i] = incoming->sges[i];
        start[i].length = (uint32_t)ar_min(start[i].length, end - ar_min(room, end));
        room += incoming->sges[i].length;
    }
    if (end > room || end > UINT32_MAX) {
        ar_explain("QP %#x: receive %#" PRIx64 " holds %" PRIu64 " bytes, but the message needs "
                   "%" PRIu64 " or more",
                   qp->number, incoming->wr_id, room, end);
        incoming->error = IBV_WC_LOC_LEN_ERR;
        return AR_INVALID_REQUEST;
    }

    const struct ibv_sge *bad = ar_buffer_resolve(qp->device, buffer, start, incoming->sge_count,
                                                  qp->target->rq->pd_id, IBV_ACCESS_LOCAL_WRITE);
    if (bad)
        return fail_receive(qp, bad);

    const uint32_t operation =
        qp->target->rq == &qp->own_rq ? IBV_ODP_SUPPORT_RECV : IBV_ODP_SUPPORT_SRQ_RECV;
    if ((buffer->special & IBV_ACCESS_ON_DEMAND) && !ar_qp_pages_for(qp, operation)) {
        ar_qp_explain_paging(qp, operation);
        incoming->error = IBV_WC_LOC_PROT_ERR;
        return AR_OPERATION_ERROR;
    }
    if (buffer->special & AR_KEY_WATCHED)
        qp->device->observer->receive_opens(qp, (uint32_t)end, buffer);
    return AR_ACCEPTED;
}

enum ar_syndrome ar_receive_open(struct ar_qp *qp, uint32_t length, struct ar_buffer *buffer)
{
    const struct ar_incoming *incoming = &qp->incoming;
    const uint64_t end = (uint64_t)incoming->offset + length;

    /* The SRQ of an XRC message can be destroyed between two of its parts. */
    if (ar_unlikely(!incoming->active))
        return AR_INVALID_REQUEST;
    if (ar_unlikely(ar_buffer_resolve(qp->device, buffer, incoming->sges, incoming->sge_count,
                                      qp->target->rq->pd_id, IBV_ACCESS_LOCAL_WRITE) ||
                    end > buffer->length || end > UINT32_MAX ||
                    (buffer->special & (IBV_ACCESS_ON_DEMAND | AR_KEY_WATCHED))))
        return open_start(qp, end, buffer);
    return AR_ACCEPTED;
}

enum ar_syndrome ar_receive_copy(struct ar_qp *qp, const struct ar_buffer *buffer, const void *data,
                                 uint32_t length)
{
    if (ar_unlikely(!ar_buffer_scatter(buffer, qp->incoming.offset, data, length)))
        return fail_receive(qp, NULL);
    qp->incoming.offset += length;
    return AR_ACCEPTED;
}

enum ar_syndrome ar_receive_end(struct ar_qp *qp, const struct ar_arrival *arrival,
                                struct ibv_wc **wc)
{
    struct ar_incoming *incoming = &qp->incoming;

    *wc = NULL;
    if (ar_unlikely(!incoming->active))
        return AR_INVALID_REQUEST;
    if (ar_unlikely(arrival->opcode == IBV_WR_SEND_WITH_INV) &&
        !ar_mw_invalidate(qp, arrival->imm, true)) {
        incoming->error = IBV_WC_LOC_ACCESS_ERR;
        return AR_ACCESS_ERROR;
    }
    incoming->active = false;
    *wc = ar_receive_report(qp, qp->target, incoming->has_slot, incoming->wr_id, IBV_WC_SUCCESS);
    if (ar_likely(*wc))
        ar_receive_describe(qp, *wc, arrival, incoming->offset);
    return AR_ACCEPTED;
}

enum ar_syndrome ar_receive_deliver(struct ar_qp *qp, const struct ar_arrival *arrival)
{
    struct ibv_wc *wc;
    const enum ar_syndrome syndrome = ar_receive_end(qp, arrival, &wc);

    if (ar_likely(wc))
        ar_cq_commit(qp->target->cq, arrival->solicited);
    return syndrome;
}

AR_NOINLINE enum ar_syndrome ar_receive_in_steps(struct ar_qp *qp, const struct ar_arrival *arrival,
                                                 const void *data, uint32_t length)
{
    struct ar_buffer buffer;
    enum ar_syndrome syndrome = qp->recv_ops->begin(qp);

    if (!syndrome && length)
        syndrome =
            qp->recv_ops->open(qp, length, &buffer) ?: ar_receive_copy(qp, &buffer, data, length);
    return syndrome ?: qp->recv_ops->deliver(qp, arrival);
}

enum ar_syndrome ar_receive_whole(struct ar_qp *qp, const struct ar_arrival *arrival,
                                  const void *data, uint32_t length)
{
    if (!qp->incoming.active && arrival->opcode != IBV_WR_SEND_WITH_INV &&
        ar_receive_at_once(qp, qp->target, arrival, data, length))
        return AR_ACCEPTED;
    return ar_receive_in_steps(qp, arrival, data, length);
}

const struct ar_recv_ops ar_receive_ops = {
    .begin = ar_receive_begin,
    .open = ar_receive_open,
    .deliver = ar_receive_deliver,
    .take_whole = ar_receive_whole,
};

void ar_receive_fail(struct ar_qp *qp, enum ibv_wc_status status)
{
    qp->incoming.active = false;
    if (ar_receive_report(qp, qp->target, qp->incoming.has_slot, qp->incoming.wr_id, status))
        ar_cq_commit(qp->target->cq, true);
}

void ar_receive_abandon(struct ar_qp *qp)
{
    if (qp->incoming.active && qp->incoming.has_slot)
        qp->target->rq->retired.by_anyone++;
    qp->incoming.active = false;
}

void ar_receive_flush(struct ar_qp *qp)
{
    struct ar_rq *rq = &qp->own_rq;

    if (qp->incoming.active)
        ar_receive_fail(qp, IBV_WC_WR_FLUSH_ERR);
    while (ar_rq_available(rq)) {
        const uint64_t wr_id = ar_rq_at(rq, rq->taken)->wr_id;

        ar_rq_advance(rq, 1);
        if (ar_receive_report(qp, qp->target, true, wr_id, IBV_WC_WR_FLUSH_ERR))
            ar_cq_commit(qp->target->cq, true);
    }
}
