#include "link/local/outcome.h"

#include "core/queue/responder.h"
#include "core/queue/sq.h"
#include "core/queue/sq_complete.h"
#include "link/local/bell.h"
#include "link/local/local_qp.h"

AR_INLINE bool acknowledge(struct ar_ring_pair *pair, uint32_t head)
{
    if (!ar_ring_release(&pair->requests_out, head))
        return false;
    while (pair->first_outstanding != pair->end_outstanding) {
        const struct ar_outstanding request =
            pair->outstanding[pair->first_outstanding % AR_RING_LINES];

        if (ar_position_before(head, request.end))
            break;
        pair->first_outstanding++;
        if (ar_unlikely(!request.qp))
            continue;

        ar_sq_complete(request.qp);
    }
    return true;
}

AR_NOINLINE static void resume_waiting(struct ar_ring_pair *pair)
{
    struct ar_list waiting = AR_LIST_INIT(waiting);

    pair->starved = false;
    pair->stalled = false;
    pair->full_since_ns = 0;
    if (!pair->watched)
        pair->mine->starved = false;
    ar_list_splice(&waiting, &pair->waiting);
    /* Whoever was first goes last the next time, so that one QP cannot keep the ring to itself. */
    if (!ar_list_empty(&waiting)) {
        struct ar_list *first = waiting.next;
        ar_list_remove(first);
        ar_list_append(&waiting, first);
    }
    while (!ar_list_empty(&waiting)) {
        struct ar_local_qp *local_qp = ar_list_first(&waiting, struct ar_local_qp, waiting_node);

        ar_list_remove(&local_qp->waiting_node);
        ar_timer_cancel(&local_qp->timer);
        ar_sq_transmit(local_qp->qp);
        /* The ring is full again, so the rest would only find that out. They stay first in line. */
        if (pair->starved && !ar_ring_has_room(&pair->requests_out, AR_FRAGMENT_BYTES)) {
            ar_list_splice(&waiting, &pair->waiting);
            ar_list_splice(&pair->waiting, &waiting);
        }
    }
    /* The peer no longer wakes us for each ACK. */
    if (!pair->watched && ar_ring_pair_awaits_head(pair))
        ar_ring_pair_set_backstop(pair);
    /* Stay starved if a request of the peer's still waits for room for its response. */
    if (!pair->parked_until_ns && ar_ring_peek(&pair->requests_in))
        ar_ring_pair_starve(pair);
}

static const struct nak {
    enum ibv_wc_status status;
    const char *reason;
} naks[] = {
    [AR_INVALID_REQUEST] = {IBV_WC_REM_INV_REQ_ERR, "is invalid for it"},
    [AR_ACCESS_ERROR] = {IBV_WC_REM_ACCESS_ERR, "is not allowed by its key"},
    [AR_OPERATION_ERROR] = {IBV_WC_REM_OP_ERR, "met a faulty receive"},
};

static void take_nak(struct ar_local_qp *local_qp, const struct ar_header *response)
{
    struct ar_qp *qp = local_qp->qp;
    const char *name = ar_opcodes[ar_sq_at(&qp->sq, qp->sq.completed)->opcode].name;

    ar_local_qp_begin_retry(local_qp);
    local_qp->retrying_since_ns = 0;
    if (response->detail != AR_RNR_NAK) {
        const struct nak *nak =
            &naks[ar_min(ar_max(response->detail, AR_INVALID_REQUEST), AR_OPERATION_ERROR)];

        ar_explain("QP %#x: QP %#x of process %d refused the %s, which %s", qp->number,
                   qp->attr.dest_qp_num, local_qp->pair->peer->pid, name, nak->reason);
        ar_sq_fail(qp, nak->status);
    } else if (qp->attr.rnr_retry != AR_RNR_RETRY_FOREVER &&
               local_qp->rnr_count++ >= qp->attr.rnr_retry) {
        ar_explain("QP %#x: QP %#x had no receive posted for the %s, and rnr_retry is %u",
                   qp->number, qp->attr.dest_qp_num, name, qp->attr.rnr_retry);
        ar_sq_fail(qp, IBV_WC_RNR_RETRY_EXC_ERR);
    } else {
        ar_sq_note_rnr_retry(qp);
        ar_local_qp_retry(local_qp, ar_rnr_delay_ns((uint8_t)response->remaining));
    }
}

static bool is_nak_lost(struct ar_qp *qp)
{
    return (qp->sq.notices & AR_SQ_HOLDING) && qp->link->loses_nak(qp);
}

/* A response's `ack` is the position of its request. */
static void take_response(struct ar_ring_pair *pair, const struct ar_header *response,
                          const void *data)
{
    acknowledge(pair, response->ack);

    struct ar_qp *qp = ar_qp_find(ar_ring_pair_engine(pair), response->dest_qpn);
    struct ar_local_qp *local_qp = qp ? ar_local_qp_of(qp) : NULL;
    if (!local_qp || local_qp->pair != pair || !ar_qp_is_reliable(qp) ||
        (ar_sq_is_caught_up(&qp->sq) && !local_qp->offset))
        return;
    const struct ar_wqe *wqe = ar_sq_at(&qp->sq, qp->sq.completed);
    if (ar_position_before(response->ack, (uint32_t)wqe->link_scratch[0]))
        return; /* about a request that has been sent again since */

    if (response->opcode == AR_RESPONSE_DATA && (ar_wqe_traits(wqe) & AR_OP_RD_ATOMIC)) {
        const enum ibv_wc_status status = ar_sq_place_response(
            qp, wqe, (uint64_t)wqe->length - response->remaining, data, response->length);
        if (status && is_nak_lost(qp)) {
            local_qp->result_lost = true;
            ar_local_qp_retry(local_qp, 0);
        } else if (status) {
            ar_sq_fail(qp, status);
        }
        acknowledge(pair, response->ack + 1);
    } else if (response->opcode == AR_RESPONSE_NAK) {
        if (is_nak_lost(qp))
            ar_local_qp_retry(local_qp, 0);
        else
            take_nak(local_qp, response);
    } else if (response->opcode == AR_RESPONSE_ABSENT) {
        ar_local_qp_retry_absent(local_qp);
    } else {
        if (response->opcode == AR_RESPONSE_SEND_THE_DATA)
            pair->by_value = AR_BY_VALUE_SENDS + (qp->sq.next - qp->sq.completed);
        ar_local_qp_retry(local_qp, 0);
    }
}

/* A ring holds a limited number, so this ends even if the peer keeps writing. */
AR_NOINLINE static bool take_responses(struct ar_ring_pair *pair)
{
    struct ar_consumer *ring = &pair->responses_in;
    const uint32_t start = ring->head;
    struct ar_header response;

    while (ring->head - start < AR_RING_LINES && ar_ring_peek(ring)) {
        const struct ar_record *record = ring->next;

        if (!ar_record_read_header(record, &response)) {
            ar_ring_pair_break(pair);
            return false;
        }
        take_response(pair, &response, record->body);
        ar_ring_consume(ring, response.length);
        ar_store_release(&pair->mine->response_head, ring->head);
    }
    ar_ring_pair_notify(pair, true);
    return true;
}

AR_NOINLINE static void catch_up_with_responses(struct ar_ring_pair *pair, uint32_t head)
{
    if (!take_responses(pair))
        return;
    acknowledge(pair, head);
    if (pair->starved)
        resume_waiting(pair);
}

void ar_requester_catch_up(struct ar_ring_pair *pair, uint32_t head)
{
    /* Every response to a request before `head` was written before that head, so none is missed. */
    if (ar_unlikely(ar_ring_peek(&pair->responses_in)))
        catch_up_with_responses(pair, head);
    else if (acknowledge(pair, head) && ar_unlikely(pair->starved))
        resume_waiting(pair);
}
