#include "core/queue/receive.h"

#include <inttypes.h>

#include "core/queue/bind.h"
#include "core/queue/events.h"

enum ar_syndrome ar_receive_begin(struct ar_qp *qp)
{
    struct ar_incoming *incoming = &qp->incoming;
    struct ar_rq *rq = qp->target->rq;

    incoming->offset = 0;
    if (ar_unlikely(incoming->active))
        return AR_ACCEPTED;
    if (ar_unlikely(rq->taken == rq->posted))
        return AR_RNR_NAK;

    /* Copied, since an SRQ's places are freed in any order. */
    const struct ar_receive *receive = ar_rq_at(rq, rq->taken++);
    incoming->active = true;
    incoming->wr_id = receive->wr_id;
    incoming->retired = &rq->retired;
    incoming->sge_count = receive->sge_count;
    ar_copy_sges(incoming->sges, receive->sges, receive->sge_count);
    if (ar_unlikely(rq->posted - rq->taken < rq->limit)) {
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

enum ar_syndrome ar_receive_open(struct ar_qp *qp, uint32_t length, struct ar_buffer *buffer)
{
    struct ar_incoming *incoming = &qp->incoming;
    const uint64_t end = (uint64_t)incoming->offset + length;

    /* The SRQ of an XRC message can be destroyed between two of its parts. */
    if (ar_unlikely(!incoming->active))
        return AR_INVALID_REQUEST;
    const struct ibv_sge *bad =
        ar_buffer_resolve(qp->device, buffer, incoming->sges, incoming->sge_count,
                          qp->target->rq->pd_id, IBV_ACCESS_LOCAL_WRITE);
    if (ar_unlikely(bad))
        return fail_receive(qp, bad);
    if (ar_unlikely(end > buffer->length || end > UINT32_MAX)) {
        ar_explain("QP %#x: receive %#" PRIx64 " holds %" PRIu64 " bytes, but the message needs "
                   "%" PRIu64 " or more",
                   qp->number, incoming->wr_id, buffer->length, end);
        incoming->error = IBV_WC_LOC_LEN_ERR;
        return AR_INVALID_REQUEST;
    }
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

/* Starts a completion for a receive. NULL if the CQ has overrun. */
AR_INLINE struct ibv_wc *begin_completion(const struct ar_qp *qp, struct ar_cq *cq,
                                          uint32_t *retired, uint64_t wr_id,
                                          enum ibv_wc_status status)
{
    struct ar_cqe *entry = ar_cq_reserve(cq);

    if (ar_unlikely(!entry))
        return NULL;
    entry->wc = (struct ibv_wc){
        .wr_id = wr_id, .status = status, .opcode = IBV_WC_RECV, .qp_num = qp->number};
    entry->retired = retired;
    entry->slots = 1;
    return &entry->wc;
}

AR_INLINE void describe_arrival(const struct ar_qp *qp, struct ibv_wc *wc,
                                const struct ar_arrival *arrival, uint32_t length)
{
    const uint8_t traits = ar_opcodes[arrival->opcode].traits;

    wc->byte_len = length;
    wc->src_qp = qp->attr.dest_qp_num;
    if (traits & (AR_OP_IMM | AR_OP_INVALIDATES)) {
        wc->imm_data = arrival->imm;
        wc->wc_flags = traits & AR_OP_IMM ? IBV_WC_WITH_IMM : IBV_WC_WITH_INV;
        if (traits & AR_OP_WRITES) {
            wc->opcode = IBV_WC_RECV_RDMA_WITH_IMM;
            wc->byte_len = arrival->write_length;
        }
    }
    ar_engine_count(ar_qp_engine(qp), AR_COUNT_RECEIVED_MESSAGES, 1);
    ar_engine_count(ar_qp_engine(qp), AR_COUNT_RECEIVED_BYTES, wc->byte_len);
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
    *wc = begin_completion(qp, qp->target->cq, incoming->retired, incoming->wr_id, IBV_WC_SUCCESS);
    if (ar_likely(*wc))
        describe_arrival(qp, *wc, arrival, incoming->offset);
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
    struct ar_rq *rq = qp->target->rq;
    const struct ar_receive *receive = ar_rq_at(rq, rq->taken);
    char *place = NULL;

    if (ar_likely(rq->taken != rq->posted && receive->sge_count == 1 &&
                  length <= receive->sges[0].length && !qp->incoming.active &&
                  arrival->opcode != IBV_WR_SEND_WITH_INV && !rq->limit))
        place = ar_resolve_simple(&qp->device, &qp->receive_key_hint, receive->sges[0], rq->pd_id,
                                  IBV_ACCESS_LOCAL_WRITE);
    if (ar_unlikely(!place || !ar_copy_in(place, data, length)))
        return ar_receive_in_steps(qp, arrival, data, length);
    rq->taken++;

    struct ar_cq *cq = qp->target->cq;
    struct ibv_wc *wc = begin_completion(qp, cq, &rq->retired, receive->wr_id, IBV_WC_SUCCESS);
    if (ar_likely(wc)) {
        describe_arrival(qp, wc, arrival, length);
        ar_cq_commit(cq, arrival->solicited);
    }
    return AR_ACCEPTED;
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
    if (begin_completion(qp, qp->target->cq, qp->incoming.retired, qp->incoming.wr_id, status))
        ar_cq_commit(qp->target->cq, true);
}

void ar_receive_abandon(struct ar_qp *qp)
{
    if (qp->incoming.active)
        ++*qp->incoming.retired;
    qp->incoming.active = false;
}

void ar_receive_flush(struct ar_qp *qp)
{
    struct ar_rq *rq = &qp->own_rq;

    if (qp->incoming.active)
        ar_receive_fail(qp, IBV_WC_WR_FLUSH_ERR);
    while (rq->taken != rq->posted)
        if (begin_completion(qp, qp->target->cq, &rq->retired, ar_rq_at(rq, rq->taken++)->wr_id,
                             IBV_WC_WR_FLUSH_ERR))
            ar_cq_commit(qp->target->cq, true);
}
