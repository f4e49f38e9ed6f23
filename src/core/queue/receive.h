/* Putting a message into the next receive of qp->target, and completing that receive. */
#pragma once

#include "core/queue/qp.h"

/* For a QP with its own receive queue or a basic SRQ. XRC and tag matching build on the parts. */
extern const struct ar_recv_ops ar_receive_ops;

/* Takes a receive into qp->incoming, or reuses that of a message which never ended. */
enum ar_syndrome ar_receive_begin(struct ar_qp *qp);
/* Checks that `length` more bytes fit, and the keys that they need. */
enum ar_syndrome ar_receive_open(struct ar_qp *qp, uint32_t length, struct ar_buffer *buffer);
/* Appends to an open message. */
enum ar_syndrome ar_receive_copy(struct ar_qp *qp, const struct ar_buffer *buffer, const void *data,
                                 uint32_t length);
/* Writes the completion, which the caller then commits. `*wc` is NULL if there is none. */
enum ar_syndrome ar_receive_end(struct ar_qp *qp, const struct ar_arrival *arrival,
                                struct ibv_wc **wc);
/* The same, committed. */
enum ar_syndrome ar_receive_deliver(struct ar_qp *qp, const struct ar_arrival *arrival);

AR_INLINE struct ibv_wc *ar_receive_fill(struct ibv_wc *wc, const struct ar_qp *qp, uint64_t wr_id,
                                         enum ibv_wc_status status)
{
    *wc = (struct ibv_wc){
        .wr_id = wr_id, .status = status, .opcode = IBV_WC_RECV, .qp_num = qp->number};
    return wc;
}

/* Starts a receive's completion. NULL if the CQ has overrun. */
AR_INLINE struct ibv_wc *ar_receive_report(const struct ar_qp *qp, const struct ar_target *target,
                                           bool has_slot, uint64_t wr_id, enum ibv_wc_status status)
{
    struct ar_cqe *entry = ar_cq_reserve(target->cq);

    if (ar_unlikely(!entry))
        return NULL;
    entry->retired = &target->rq->retired;
    entry->slots = has_slot ? target->slots : AR_SHARED_SLOTS;
    return ar_receive_fill(&entry->wc, qp, wr_id, status);
}

AR_INLINE void ar_receive_describe(const struct ar_qp *qp, struct ibv_wc *wc,
                                   const struct ar_arrival *arrival, uint32_t length)
{
    struct ar_engine *engine = ar_qp_engine(qp);

    if (arrival->opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
        wc->opcode = IBV_WC_RECV_RDMA_WITH_IMM;
        length = arrival->write_length;
    }
    if (arrival->opcode != IBV_WR_SEND) {
        wc->imm_data = arrival->imm;
        wc->wc_flags = arrival->opcode == IBV_WR_SEND_WITH_INV ? IBV_WC_WITH_INV : IBV_WC_WITH_IMM;
    }
    wc->byte_len = length;
    wc->src_qp = qp->attr.dest_qp_num;
    ar_engine_count(engine, AR_COUNT_RECEIVED_MESSAGES, 1);
    ar_engine_count(engine, AR_COUNT_RECEIVED_BYTES, length);
}

/*
 * All the steps, for a send in one piece while qp->incoming is idle. False, with no receive taken,
 * unless it goes into one SGE of ordinary memory and raises no event about the SRQ's limit.
 */
AR_INLINE bool ar_receive_at_once(struct ar_qp *qp, const struct ar_target *target,
                                  const struct ar_arrival *arrival, const void *data,
                                  uint32_t length)
{
    struct ar_rq *rq = target->rq;
    char *place;

    if (ar_unlikely(ar_rq_available(rq) <= rq->limit))
        return false;

    const struct ar_receive *receive = ar_rq_at(rq, rq->taken);
    if (ar_unlikely(receive->sge_count != 1 || length > receive->sges->length ||
                    !ar_sge_locate(&qp->key_hints, receive->sges, rq->pd_id, true, &place) ||
                    !ar_copy_in(place, data, length)))
        return false;
    const uint64_t wr_id = receive->wr_id;
    ar_rq_advance(rq, 1);
    if (ar_cq_has_sink(target->cq)) {
        struct ibv_wc *wc = ar_cq_sink(target->cq, &rq->retired, 1);

        ar_receive_describe(qp, ar_receive_fill(wc, qp, wr_id, IBV_WC_SUCCESS), arrival, length);
        return true;
    }

    struct ibv_wc *wc = ar_receive_report(qp, target, true, wr_id, IBV_WC_SUCCESS);
    if (ar_likely(wc)) {
        ar_receive_describe(qp, wc, arrival, length);
        ar_cq_commit(target->cq, arrival->solicited);
    }
    return true;
}

/* A message in one piece. The first tries ar_receive_at_once(), and falls back on the second. */
enum ar_syndrome ar_receive_whole(struct ar_qp *qp, const struct ar_arrival *arrival,
                                  const void *data, uint32_t length);
enum ar_syndrome ar_receive_in_steps(struct ar_qp *qp, const struct ar_arrival *arrival,
                                     const void *data, uint32_t length);

/* End the receive in qp->incoming: with an error completion, or silently if one is active. */
void ar_receive_fail(struct ar_qp *qp, enum ibv_wc_status status);
void ar_receive_abandon(struct ar_qp *qp);

/* Completes the QP's receives with IBV_WC_WR_FLUSH_ERR; of an SRQ, only the one in use. */
void ar_receive_flush(struct ar_qp *qp);
