/* What becomes of the requests that went through a lane. */
#include "base/log.h"
#include "link/local/connection.h"

/* After a receiver could not reach our memory, this many sends carry their data. */
enum {
    BY_VALUE_SENDS = 32
};

uint32_t ar_flight_bytes(const struct ar_channel *channel)
{
    const struct ar_qp *qp = channel->first_flight == channel->end_flight
                                 ? NULL
                                 : channel->flights[channel->first_flight % AR_LANE_LINES].qp;

    return qp ? ar_sq_at(&qp->sq, qp->sq.completed)->length : 0;
}

/* Room in the lane stands for room among the flights, and later ones have not been retired yet. */
AR_NOINLINE static void transmit_amid_flights(struct ar_channel *channel, struct ar_flight flight,
                                              uint32_t head)
{
    channel->requests_out.head = flight.end;
    ar_sq_transmit(flight.qp);
    ar_lane_release(&channel->requests_out, head);
}

AR_INLINE bool acknowledge(struct ar_channel *channel, uint32_t head)
{
    if (!ar_lane_release(&channel->requests_out, head))
        return false;
    channel->waited_polls = 0;
    while (channel->first_flight != channel->end_flight) {
        const struct ar_flight flight = channel->flights[channel->first_flight % AR_LANE_LINES];

        if (ar_position_before(head, flight.end))
            break;
        channel->first_flight++;
        if (ar_unlikely(!flight.qp))
            continue;

        struct ar_connection *connection = ar_connection_of(flight.qp);
        connection->rnr_count = 0;
        connection->troubled_since_ns = 0;
        ar_sq_complete(flight.qp);
        /* A fence, a local operation or a faulty request may have waited for this. */
        if (ar_unlikely(flight.qp->sq.next != flight.qp->sq.posted) &&
            ar_sq_is_caught_up(&flight.qp->sq))
            transmit_amid_flights(channel, flight, head);
    }
    return true;
}

AR_NOINLINE static void resume_waiting(struct ar_channel *channel)
{
    struct ar_list waiting = AR_LIST_INIT(waiting);

    channel->starved = false;
    channel->stalled = false;
    if (!channel->watched)
        channel->mine->starved = false;
    ar_list_splice(&waiting, &channel->waiting);
    /* Whoever was first goes last the next time, so that one QP cannot keep the lane to itself. */
    if (!ar_list_empty(&waiting)) {
        struct ar_list *first = waiting.next;
        ar_list_remove(first);
        ar_list_append(&waiting, first);
    }
    while (!ar_list_empty(&waiting)) {
        struct ar_connection *connection =
            ar_list_first(&waiting, struct ar_connection, waiting_node);

        ar_list_remove(&connection->waiting_node);
        ar_timer_cancel(&connection->timer);
        ar_sq_transmit(connection->qp);
    }
    /* The flag also stood for a request of theirs that waits for room to be answered. */
    if (!channel->parked_until_ns && ar_lane_peek(&channel->requests_in))
        ar_channel_starve(channel);
}

static void take_verdict(struct ar_connection *connection, const struct ar_header *response)
{
    struct ar_qp *qp = connection->qp;
    const char *name = ar_opcodes[ar_sq_at(&qp->sq, qp->sq.completed)->opcode].name;

    connection->troubled_since_ns = 0;
    if (response->detail != AR_NOT_READY) {
        static const char *const reasons[] = {"is invalid for it", "is not allowed by its key",
                                              "met a faulty receive"};
        const enum ar_verdict verdict =
            (enum ar_verdict)ar_min(response->detail, AR_OPERATION_ERROR);

        ar_explain("QP %#x: QP %#x of process %d refused the %s, which %s", qp->number,
                   qp->attr.dest_qp_num, connection->channel->peer->pid, name,
                   reasons[ar_max(verdict, AR_INVALID_REQUEST) - AR_INVALID_REQUEST]);
        ar_sq_fail(qp, ar_verdict_status(verdict));
    } else if (qp->attr.rnr_retry != 7 && connection->rnr_count++ >= qp->attr.rnr_retry) {
        ar_explain("QP %#x: QP %#x had no receive posted for the %s, and rnr_retry is %u",
                   qp->number, qp->attr.dest_qp_num, name, qp->attr.rnr_retry);
        ar_sq_fail(qp, IBV_WC_RNR_RETRY_EXC_ERR);
    } else {
        ar_engine_count(ar_qp_engine(qp), AR_COUNT_RNR_RETRIES, 1);
        ar_connection_retry(connection, ar_rnr_delay_ns((uint8_t)response->remaining));
    }
}

/* A response's `ack` is the position of its request. */
static void take_response(struct ar_channel *channel, const struct ar_header *response,
                          const void *data)
{
    acknowledge(channel, response->ack);

    struct ar_qp *qp = ar_qp_find(ar_channel_engine(channel), response->dest_qpn);
    struct ar_connection *connection = qp ? ar_connection_of(qp) : NULL;
    if (!connection || connection->channel != channel || !ar_qp_is_reliable(qp) ||
        (ar_sq_is_caught_up(&qp->sq) && !connection->offset))
        return;
    const struct ar_wqe *wqe = ar_sq_at(&qp->sq, qp->sq.completed);
    if (ar_position_before(response->ack, (uint32_t)wqe->link_scratch[0]))
        return; /* about a request that has been sent again since */

    if (response->opcode == AR_RESPONSE_DATA && (ar_wqe_traits(wqe) & AR_OP_FETCHES)) {
        const enum ibv_wc_status status = ar_sq_place_response(
            qp, wqe, (uint64_t)wqe->length - response->remaining, data, response->length);
        if (status)
            ar_sq_fail(qp, status);
        acknowledge(channel, response->ack + 1);
    } else if (response->opcode == AR_RESPONSE_VERDICT) {
        take_verdict(connection, response);
    } else if (response->opcode == AR_RESPONSE_ABSENT) {
        ar_connection_retry_absent(connection);
    } else {
        if (response->opcode == AR_RESPONSE_SEND_THE_DATA)
            channel->by_value = BY_VALUE_SENDS + (qp->sq.next - qp->sq.completed);
        ar_connection_retry(connection, 0);
    }
}

/* A lane holds a limited number, so this ends even if the peer keeps writing. */
AR_NOINLINE static bool take_responses(struct ar_channel *channel)
{
    struct ar_consumer *lane = &channel->responses_in;
    const uint32_t start = lane->head;
    const struct ar_record *record;
    struct ar_header response;

    while (lane->head - start < AR_LANE_LINES && (record = ar_lane_peek(lane))) {
        if (!ar_record_read_header(record, &response)) {
            channel->broken = true;
            return false;
        }
        take_response(channel, &response, record->body);
        lane->head += ar_record_lines(response.length);
        ar_store_release(&channel->mine->response_head, lane->head);
    }
    ar_channel_notify(channel, true);
    return true;
}

bool ar_requester_catch_up(struct ar_channel *channel, uint32_t head)
{
    /* Every response to a request before `head` was written before that head, so none is missed. */
    bool moved = ar_lane_peek(&channel->responses_in) && take_responses(channel);

    if (ar_unlikely(channel->broken))
        return false;
    moved |= acknowledge(channel, head);
    if (moved && ar_unlikely(channel->starved))
        resume_waiting(channel);
    return moved;
}
