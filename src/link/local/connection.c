/* Finding a QP's destination, and trying again when it is not there. */
#include "link/local/connection.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "link/local/direct.h"

/* How long an unreliable message waits for a peer that does not move. */
#define STALL_NS AR_SECOND
/* A timeout of 0 means for ever, but not for a process that is known to be gone. */
#define DEAD_PEER_NS AR_SECOND
#define FIRST_RETRY_NS (20 * AR_US)
#define LONGEST_RETRY_NS (10 * AR_MS)

static void forget_flights(const struct ar_connection *connection)
{
    struct ar_channel *channel = connection->channel;

    for (uint32_t at = channel->first_flight; at != channel->end_flight; at++)
        if (channel->flights[at % AR_LANE_LINES].qp == connection->qp)
            channel->flights[at % AR_LANE_LINES].qp = NULL;
}

static void unbind(struct ar_connection *connection)
{
    if (connection->channel && !ar_sq_is_caught_up(&connection->qp->sq))
        forget_flights(connection);
    ar_list_remove(&connection->channel_node);
    ar_list_remove(&connection->waiting_node);
    connection->channel = NULL;
    connection->precedent.view = NULL;
}

static uint64_t retry_budget_ns(const struct ar_qp *qp)
{
    if (qp->attr.timeout)
        return ar_ack_timeout_ns(qp->attr.timeout) * (qp->attr.retry_cnt + 1U);

    struct ar_peer *peer = ar_peer_find(ar_number_block(qp->attr.dest_qp_num));
    if (!peer)
        return DEAD_PEER_NS;
    ar_peer_release(peer);
    return AR_NEVER;
}

static const char *describe_absence(const struct ar_qp *qp)
{
    const uint32_t number = qp->attr.dest_qp_num;
    struct ar_peer *peer = ar_peer_find(ar_number_block(number));

    if (!peer)
        return "no process of this user has that number, or it has ended";
    const struct ar_number_record *record = peer->ready ? ar_peer_record(peer, number) : NULL;
    const bool exists = record && record->number == number;
    const union ar_gate gate = {exists ? record->gate : 0};
    ar_peer_release(peer);
    if (!exists)
        return "its process has no such QP";
    if (!gate.word)
        return "it is in RESET, INIT or ERR, or its port is down";
    if (gate.dest_qpn != qp->number)
        return "it is connected to another QP";
    return "it is of another type, or the link to its process broke";
}

static void resume(struct ar_timer *timer)
{
    struct ar_connection *connection = ar_container_of(timer, struct ar_connection, timer);
    struct ar_qp *qp = connection->qp;

    if (connection->giving_up) {
        ar_explain("QP %#x at %s: retries exceeded: QP %#x at %s does not answer: %s", qp->number,
                   ar_gid_text(&qp->address.sgid).text, qp->attr.dest_qp_num,
                   ar_gid_text(&qp->address.dgid).text, describe_absence(qp));
        ar_sq_fail(qp, IBV_WC_RETRY_EXC_ERR);
        return;
    }
    if (!ar_list_empty(&connection->waiting_node)) {
        ar_list_remove(&connection->waiting_node);
        connection->channel->stalled = true;
    }
    connection->paused = false;
    ar_sq_transmit(qp);
}

static void void_requests(const struct ar_producer *requests, uint32_t qpn)
{
    for (uint32_t at = requests->head; ar_position_before(at, requests->tail);) {
        struct ar_header *header = &ar_lane_at(requests->lane, at)->header;

        if (header->source_qpn == qpn && (header->flags & AR_RECORD_RELIABLE))
            header->dest_qpn = AR_MULTICAST_QPN; /* which no QP has */
        at += ar_record_lines(header->length);
    }
}

/* On a network, PSNs keep what was sent before a reset out of the next connection. */
static void void_earlier_requests(const struct ar_qp *qp)
{
    const struct ar_switchboard *board = qp->number && ar_own_record(qp->number)->resets
                                             ? ar_switchboard_of(ar_qp_engine(qp))
                                             : NULL;

    for (uint32_t bit = 0; board && bit < AR_BELL_BITS; bit++)
        ar_list_for_each(struct ar_channel, channel, &board->channels[bit], bit_node)
            void_requests(&channel->requests_out, qp->number);
}

int ar_connection_attach(struct ar_qp *qp)
{
    struct ar_connection *connection = ar_allocate_object(sizeof(*connection));

    if (!connection)
        return ENOMEM;
    connection->qp = qp;
    connection->timer.fire = resume;
    ar_list_init(&connection->timer.node);
    ar_list_init(&connection->channel_node);
    ar_list_init(&connection->waiting_node);
    ar_list_init(&connection->copies);
    qp->link_state[AR_LINK_LOCAL] = connection;
    void_earlier_requests(qp);

    /* The greeting takes a while, so start it before the first request. */
    struct ar_peer *peer = ar_peer_find(ar_number_block(qp->attr.dest_qp_num));
    if (peer)
        ar_peer_release(peer);
    return 0;
}

void ar_connection_detach(struct ar_qp *qp)
{
    struct ar_connection *connection = ar_connection_of(qp);

    if (connection->channel)
        forget_flights(connection);
    unbind(connection);
    ar_timer_cancel(&connection->timer);
    ar_copies_free(connection);
    free(connection);
    if (qp->established && (qp->type == IBV_QPT_RC || qp->type == IBV_QPT_UC))
        ar_revoke_qp(qp->number);
}

static void pause_for(struct ar_connection *connection, uint64_t delay_ns)
{
    connection->paused = true;
    ar_list_remove(&connection->waiting_node);
    ar_timer_set(ar_qp_engine(connection->qp), &connection->timer, ar_now_ns() + delay_ns);
}

void ar_connection_retry(struct ar_connection *connection, uint64_t delay_ns)
{
    if (connection->channel)
        forget_flights(connection);
    ar_sq_rewind(connection->qp);
    connection->offset = 0;
    connection->flags |= AR_RECORD_RESUME;
    if (delay_ns)
        pause_for(connection, delay_ns);
    else
        ar_sq_transmit(connection->qp);
}

static uint64_t time_in_trouble(struct ar_connection *connection)
{
    const uint64_t now_ns = ar_now_ns();

    if (!connection->troubled_since_ns)
        connection->troubled_since_ns = now_ns;
    return now_ns - connection->troubled_since_ns;
}

/* Looking again is cheap, so it happens far more often than an adapter would resend. */
static uint64_t backoff_ns(uint64_t elapsed_ns)
{
    return ar_min(FIRST_RETRY_NS + elapsed_ns / 4, LONGEST_RETRY_NS);
}

void ar_connection_retry_absent(struct ar_connection *connection)
{
    const uint64_t elapsed_ns = time_in_trouble(connection);
    const uint64_t budget_ns = retry_budget_ns(connection->qp);

    connection->giving_up = elapsed_ns >= budget_ns;
    ar_connection_retry(connection, connection->giving_up
                                        ? 1
                                        : ar_min(backoff_ns(elapsed_ns), budget_ns - elapsed_ns));
    unbind(connection);
}

void ar_connection_give_up(struct ar_connection *connection)
{
    connection->giving_up = true;
    ar_connection_retry(connection, 1);
}

void ar_connection_lose_channel(struct ar_connection *connection)
{
    const struct ar_qp *qp = connection->qp;
    const struct ar_channel *channel = connection->channel;
    const bool in_flight = !ar_sq_is_caught_up(&qp->sq) || connection->offset;

    if (in_flight && ar_qp_is_reliable(qp) &&
        (channel->broken || (channel->severed && channel->theirs->bell))) {
        ar_connection_give_up(connection);
    } else if (qp->sq.completed != qp->sq.posted && ar_qp_is_reliable(qp)) {
        ar_connection_retry_absent(connection);
    } else if (qp->sq.completed != qp->sq.posted) {
        pause_for(connection, 1);
    }
    unbind(connection);
}

static enum ar_send_result await_greeting(struct ar_connection *connection)
{
    const uint64_t now_ns = ar_now_ns();

    if (!connection->greeting_since_ns)
        connection->greeting_since_ns = now_ns;
    const uint64_t elapsed_ns = now_ns - connection->greeting_since_ns;
    if (!ar_qp_is_reliable(connection->qp) && elapsed_ns > STALL_NS)
        return AR_SEND_COMPLETE;
    pause_for(connection, backoff_ns(elapsed_ns));
    return AR_SEND_BLOCKED;
}

bool ar_connection_makes_contact(const struct ar_qp *qp)
{
    const struct ar_connection *connection = ar_connection_of(qp);

    return !ar_qp_is_reliable(qp) && connection->paused && connection->greeting_since_ns;
}

static uint8_t standing_flags(const struct ar_qp *qp)
{
    if (!ar_qp_is_reliable(qp))
        return qp->type == IBV_QPT_UD ? AR_RECORD_DATAGRAM : 0;
    return AR_RECORD_RELIABLE | (qp->type == IBV_QPT_XRC_SEND ? AR_RECORD_XRC : 0) |
           (qp->attr.rnr_retry == 7 ? AR_RECORD_PATIENT : 0);
}

enum ar_send_result ar_connection_route(struct ar_connection *connection, uint32_t target)
{
    struct ar_qp *qp = connection->qp;
    struct ar_channel *channel;
    const uint32_t changes = ar_load_relaxed(&ar_backing_changes);
    enum ar_route route = ar_channel_route(ar_qp_engine(qp), target, &channel);

    /* It is for the receive QP to refuse a request for an SRQ that does not exist. */
    if (route == AR_ROUTE_ABSENT && qp->type == IBV_QPT_XRC_SEND)
        route = ar_channel_route(ar_qp_engine(qp), qp->attr.dest_qp_num, &channel);
    /* Requests stay in order only within one channel. */
    if ((route != AR_ROUTE_READY || channel != connection->channel) && !ar_sq_is_caught_up(&qp->sq))
        return AR_SEND_BLOCKED;
    /* A new channel's memory may lie where the request's own buffer was freed: check it again. */
    if (ar_unlikely(changes != ar_load_relaxed(&ar_backing_changes))) {
        pause_for(connection, 1);
        return AR_SEND_BLOCKED;
    }
    if (route == AR_ROUTE_PENDING)
        return await_greeting(connection);
    connection->greeting_since_ns = 0;
    if (route == AR_ROUTE_ABSENT) {
        if (!ar_qp_is_reliable(qp))
            return AR_SEND_COMPLETE;
        ar_connection_retry_absent(connection);
        return AR_SEND_BLOCKED;
    }
    connection->target = target;
    if (channel != connection->channel) {
        unbind(connection);
        connection->channel = channel;
        connection->flags = standing_flags(qp) | AR_RECORD_RESUME;
        connection->last_end = channel->requests_out.head;
        ar_list_append(&channel->connections, &connection->channel_node);
    }
    return AR_SEND_IN_FLIGHT;
}

enum ar_send_result ar_connection_wait(struct ar_connection *connection)
{
    struct ar_channel *channel = connection->channel;
    const bool reliable = connection->flags & AR_RECORD_RELIABLE;

    ar_channel_starve(channel);
    if (!reliable && channel->stalled)
        return AR_SEND_COMPLETE;
    if (ar_list_empty(&connection->waiting_node)) {
        ar_list_append(&channel->waiting, &connection->waiting_node);
        if (!reliable)
            ar_timer_set(ar_channel_engine(channel), &connection->timer, ar_now_ns() + STALL_NS);
    }
    return AR_SEND_BLOCKED;
}
