#include "core/queue/sq.h"

#include <inttypes.h>

#include "base/tuning.h"
#include "core/queue/bind.h"
#include "core/queue/paging.h"
#include "core/queue/qp_state.h"
#include "core/queue/sq_complete.h"

void ar_sq_fail(struct ar_qp *qp, enum ibv_wc_status status)
{
    ar_engine_count(ar_qp_engine(qp), AR_COUNT_ERROR_COMPLETIONS, 1);
    ar_sq_settle_held(qp);
    ar_sq_complete_in_error(qp, status);
    if (ar_qp_is_reliable(qp)) {
        ar_qp_enter_error(qp);
        return;
    }
    qp->state = IBV_QPS_SQE;
    qp->sq.notices &= (uint8_t)~AR_SQ_DRAINING;
    ar_qp_choose_path(qp);
    ar_sq_flush(qp);
}

void ar_sq_note_rnr_retry(struct ar_qp *qp)
{
    const struct ar_wqe *wqe = ar_sq_at(&qp->sq, qp->sq.completed);
    const uint64_t now_ns = ar_now_ns();

    ar_engine_count(ar_qp_engine(qp), AR_COUNT_RNR_RETRIES, 1);
    if (qp->rnr_request != qp->sq.completed || !qp->rnr_since_ns) {
        qp->rnr_request = qp->sq.completed;
        qp->rnr_since_ns = now_ns;
    } else if (qp->attr.rnr_retry == AR_RNR_RETRY_FOREVER &&
               qp->rnr_since_ns < now_ns - AR_HANG_NS) {
        qp->rnr_since_ns = AR_NEVER;
        ar_log(AR_LOG_WARNING,
               "QP %#x: %s %#" PRIx64 " has waited for %d s, since QP %#x at %s has no receive "
               "posted (RNR); with rnr_retry 7 it waits for ever",
               qp->number, ar_opcodes[wqe->opcode].name, wqe->wr_id, (int)(AR_HANG_NS / AR_SECOND),
               qp->attr.dest_qp_num, ar_gid_text(&qp->address.dgid).text);
    }
}

static uint32_t paging_operation(const struct ar_wqe *wqe)
{
    const uint8_t traits = ar_wqe_traits(wqe);

    return traits & AR_OP_WRITES   ? IBV_ODP_SUPPORT_WRITE
           : traits & AR_OP_READS  ? IBV_ODP_SUPPORT_READ
           : traits & AR_OP_ATOMIC ? IBV_ODP_SUPPORT_ATOMIC
                                   : IBV_ODP_SUPPORT_SEND;
}

AR_INLINE bool cannot_page(const struct ar_qp *qp, const struct ar_wqe *wqe,
                           const struct ar_buffer *buffer)
{
    return ar_unlikely(buffer->special & IBV_ACCESS_ON_DEMAND) &&
           !ar_qp_pages_for(qp, paging_operation(wqe));
}

AR_INLINE enum ibv_wc_status resolve(struct ar_qp *qp, const struct ar_wqe *wqe,
                                     struct ar_buffer *buffer)
{
    if (ar_unlikely(wqe->length > qp->max_message))
        return IBV_WC_LOC_LEN_ERR;
    char *data = (char *)wqe->sges;
    if ((wqe->flags & IBV_SEND_INLINE) ||
        (wqe->sge_count == 1 && wqe->sges->length == wqe->length &&
         ar_sge_locate(&qp->key_hints, wqe->sges, qp->pd_id, ar_wqe_local_access(wqe), &data)))
        ar_buffer_set(buffer, (struct ar_span){data, wqe->length, 0});
    else if (ar_buffer_resolve(qp->device, buffer, wqe->sges, wqe->sge_count, qp->pd_id,
                               ar_wqe_local_access(wqe)) ||
             cannot_page(qp, wqe, buffer))
        return IBV_WC_LOC_PROT_ERR;
    return ar_unlikely(buffer->length < wqe->length) ? IBV_WC_LOC_LEN_ERR : IBV_WC_SUCCESS;
}

AR_COLD static void explain_buffer(const struct ar_qp *qp, const struct ar_wqe *wqe,
                                   enum ibv_wc_status status)
{
    const char *name = ar_opcodes[wqe->opcode].name;
    struct ar_buffer buffer;

    if (status == IBV_WC_LOC_LEN_ERR) {
        if (wqe->length > qp->max_message)
            ar_explain("QP %#x: the %s of %u bytes is above the limit, %u", qp->number, name,
                       wqe->length, qp->max_message);
        else
            ar_explain("QP %#x: the %s needs a buffer of 8 bytes", qp->number, name);
        return;
    }
    const struct ibv_sge *bad = ar_buffer_resolve(qp->device, &buffer, wqe->sges, wqe->sge_count,
                                                  qp->pd_id, ar_wqe_local_access(wqe));
    if (bad)
        ar_key_explain(qp->device, qp->number, "lkey", bad->lkey, qp->pd_id,
                       ar_wqe_local_access(wqe), bad->addr, bad->length);
    else if (cannot_page(qp, wqe, &buffer))
        ar_qp_explain_paging(qp, paging_operation(wqe));
    else
        ar_explain("QP %#x: the buffer of %s %#" PRIx64 " " AR_UNREACHABLE, qp->number, name,
                   wqe->wr_id);
}

enum ibv_wc_status ar_sq_place_response(struct ar_qp *qp, const struct ar_wqe *wqe, uint64_t offset,
                                        const void *data, size_t length)
{
    struct ar_buffer buffer;

    if (ar_unlikely(!ar_range_within(offset, length, 0, wqe->length))) {
        ar_explain("QP %#x: a response is longer than its request", qp->number);
        return IBV_WC_BAD_RESP_ERR;
    }
    enum ibv_wc_status status = resolve(qp, wqe, &buffer);
    if (status == IBV_WC_SUCCESS && !ar_buffer_scatter(&buffer, offset, data, length))
        status = IBV_WC_LOC_PROT_ERR;
    if (ar_unlikely(status != IBV_WC_SUCCESS))
        explain_buffer(qp, wqe, status);
    return status;
}

AR_COLD static enum ibv_wc_status run_locally(const struct ar_qp *qp, const struct ar_wqe *wqe)
{
    if (wqe->opcode == IBV_WR_BIND_MW)
        return ar_mw_bind(qp, &wqe->bind, wqe->rkey) ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
    return ar_mw_invalidate(qp, wqe->imm, false) ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
}

/* Where sending must stop in a state other than RTS. */
AR_COLD static uint32_t unusual_end(struct ar_qp *qp)
{
    if (qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE)
        ar_sq_flush(qp);
    if (qp->sq.notices & AR_SQ_DRAINING)
        ar_sq_check_drained(qp);
    return qp->state == IBV_QPS_SQD ? qp->sq.drain_end : qp->sq.next;
}

AR_INLINE void end_burst(const struct ar_link *link, struct ar_qp *qp)
{
    if (link && link->end_burst)
        link->end_burst(qp);
}

/*
 * An adapter looks at the lkeys of a read or an atomic only when the response comes. So the request
 * takes effect at its target, and an error there wins. Meanwhile its buffer fails every copy.
 */
AR_COLD static enum ibv_wc_status defer_fault(const struct ar_wqe *wqe, struct ar_buffer *buffer,
                                              enum ibv_wc_status status)
{
    if (status != IBV_WC_LOC_PROT_ERR || !(ar_wqe_traits(wqe) & AR_OP_RD_ATOMIC))
        return status;
    ar_buffer_set(buffer, (struct ar_span){NULL, wqe->length, AR_KEY_REMAPPED});
    return IBV_WC_SUCCESS;
}

/* For a request that may have to wait for those before it, or that has yet to be counted. */
AR_NOINLINE static bool may_start(struct ar_qp *qp, struct ar_wqe *wqe)
{
    if (((ar_wqe_traits(wqe) & AR_OP_LOCAL) || (wqe->flags & IBV_SEND_FENCE)) &&
        !ar_sq_is_caught_up(&qp->sq))
        return false;
    ar_sq_count_inline(qp, wqe);
    return true;
}

/* Unless a fence holds the request back. A failure is left in `status`. */
AR_INLINE enum ar_send_result send_one(struct ar_qp *qp, struct ar_wqe *wqe,
                                       const struct ar_link **used, enum ibv_wc_status *status)
{
    const bool local = ar_wqe_traits(wqe) & AR_OP_LOCAL;
    struct ar_buffer buffer;

    if (ar_unlikely(local || (wqe->flags & (IBV_SEND_FENCE | AR_SEND_UNCOUNTED))) &&
        !may_start(qp, wqe))
        return AR_SEND_BLOCKED;
    *status = ar_unlikely(local) ? run_locally(qp, wqe) : resolve(qp, wqe, &buffer);
    if (ar_unlikely(*status != IBV_WC_SUCCESS) && (*status = defer_fault(wqe, &buffer, *status)))
        return AR_SEND_FAULT;
    if (ar_unlikely(local)) {
        qp->sq.psn_offset--;
        return AR_SEND_COMPLETE;
    }

    const struct ar_link *link =
        qp->link ? qp->link : ar_device_link(qp->device, wqe->address.link);
    if (*used && *used != link)
        end_burst(*used, qp);
    *used = link;
    const enum ar_send_result result = link->send(qp, wqe, &buffer);
    if (ar_unlikely(result == AR_SEND_FAULT))
        *status = IBV_WC_LOC_PROT_ERR;
    return result;
}

uint32_t ar_sq_next_psn(const struct ar_qp *qp)
{
    uint32_t psn = qp->sq.completed + qp->sq.psn_offset;

    for (uint32_t at = qp->sq.completed; at != qp->sq.next; at++)
        psn += ar_qp_count_packets(qp, ar_sq_at(&qp->sq, at)->length);
    return psn;
}

void ar_sq_fault(struct ar_qp *qp, enum ibv_wc_status status)
{
    /* Completions come in order, so a faulty request waits for those before it. */
    if (!ar_sq_is_caught_up(&qp->sq) || qp->sq.held)
        return;
    if (status != IBV_WC_MW_BIND_ERR)
        explain_buffer(qp, ar_sq_at(&qp->sq, qp->sq.next), status);
    ar_sq_fail(qp, status);
}

void ar_sq_transmit(struct ar_qp *qp)
{
    struct ar_sq *sq = &qp->sq;
    const uint32_t end = ar_likely(qp->state == IBV_QPS_RTS) ? sq->posted : unusual_end(qp);
    const struct ar_link *used = NULL;
    enum ibv_wc_status status = IBV_WC_SUCCESS;

    while (sq->next != end) {
        struct ar_wqe *wqe = ar_sq_at(sq, sq->next);
        const enum ar_send_result result = send_one(qp, wqe, &used, &status);

        if (result > AR_SEND_IN_FLIGHT)
            break;
        sq->next++;
        if (result == AR_SEND_COMPLETE)
            ar_sq_complete(qp);
    }
    end_burst(used, qp);
    if (sq->next != end && qp->link && qp->link->await_completions)
        qp->link->await_completions(qp);
    if (ar_unlikely(status != IBV_WC_SUCCESS))
        ar_sq_fault(qp, status);
}
