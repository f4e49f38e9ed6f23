#include "link/local/local_qp.h"

#include <stdlib.h>

#include "base/allocate.h"
#include "core/device/numbers.h"
#include "core/queue/sq.h"
#include "link/local/bell.h"
#include "link/local/meeting.h"
#include "link/local/revoke.h"
#include "link/local/turn.h"

/* A QP timeout of 0 means wait for ever, but a process that is known to be gone gets this long. */
#define DEAD_PEER_NS AR_SECOND

static void forget_outstanding(const struct ar_local_qp *local_qp)
{
    struct ar_ring_pair *pair = local_qp->pair;

    if (!pair)
        return;
    for (uint32_t at = pair->first_outstanding; at != pair->end_outstanding; at++)
        if (pair->outstanding[at % AR_RING_LINES].qp == local_qp->qp)
            pair->outstanding[at % AR_RING_LINES].qp = NULL;
}

void ar_local_qp_unbind(struct ar_local_qp *local_qp)
{
    if (!ar_sq_is_caught_up(&local_qp->qp->sq))
        forget_outstanding(local_qp);
    ar_list_remove(&local_qp->pair_node);
    ar_list_remove(&local_qp->waiting_node);
    local_qp->pair = local_qp->open_pair = NULL;
    local_qp->grant.access = 0;
}

static uint64_t retry_budget_ns(const struct ar_qp *qp)
{
    if (qp->attr.timeout)
        return ar_ack_timeout_ns(qp->attr.timeout) * (qp->attr.retry_cnt + 1U);

    struct ar_peer *peer = ar_peer_find(qp->device, ar_number_block(qp->attr.dest_qp_num));
    ar_peer_release(peer);
    return peer ? AR_NEVER : DEAD_PEER_NS;
}

static const char *describe_absence(const struct ar_qp *qp)
{
    const uint32_t number = qp->attr.dest_qp_num;

    if (ar_port_is_down(qp->device))
        return "our port is down";

    struct ar_peer *peer = ar_peer_find(qp->device, ar_number_block(number));
    if (!peer)
        return "no process of this user has that number, or it has ended";
    const struct ar_number_record *record = peer->ready ? ar_peer_record(peer, number) : NULL;
    const bool exists = record && record->number == number;
    const union ar_qp_access qp_access = {exists ? record->qp_access : 0};
    const bool is_elsewhere = exists && ar_directory_disowns(peer->directory, &qp->address);
    ar_peer_release(peer);
    if (!exists)
        return "its process has no such QP";
    if (is_elsewhere && qp_access.word)
        return "it is on another device than the one with that address";
    if (!qp_access.word)
        return "it is in RESET, INIT or ERR, or its port is down";
    if (qp_access.dest_qpn != qp->number)
        return "it is connected to another QP";
    return "it is of another type, or the link to its process broke";
}

static void resume(struct ar_timer *timer)
{
    struct ar_local_qp *local_qp = ar_container_of(timer, struct ar_local_qp, timer);
    struct ar_qp *qp = local_qp->qp;

    if (local_qp->giving_up) {
        ar_explain("QP %#x at %s: retries exceeded: QP %#x at %s does not answer: %s", qp->number,
                   ar_gid_text(&qp->address.sgid).text, qp->attr.dest_qp_num,
                   ar_gid_text(&qp->address.dgid).text, describe_absence(qp));
        ar_sq_fail(qp, IBV_WC_RETRY_EXC_ERR);
        return;
    }
    if (!ar_list_empty(&local_qp->waiting_node)) {
        struct ar_ring_pair *pair = local_qp->pair;

        ar_list_remove(&local_qp->waiting_node);
        pair->stalled = ar_peer_is_stalled(pair->peer, ar_now_ns() - pair->full_since_ns);
    }
    local_qp->paused = false;
    ar_sq_transmit(qp);
}

static void void_requests(const struct ar_producer *requests, uint32_t qpn)
{
    for (uint32_t at = requests->head; ar_position_before(at, requests->tail);) {
        struct ar_header *header = &ar_ring_at(requests->ring, at)->header;

        if (header->source_qpn == qpn && (header->flags & AR_RECORD_RELIABLE))
            header->dest_qpn = AR_MULTICAST_QPN; /* which no QP has */
        at += ar_record_lines(header->length);
    }
}

/* Cancels requests left in the rings from before a reset. On a network, PSNs would reject them. */
static void void_earlier_requests(const struct ar_qp *qp)
{
    const struct ar_local_poll_set *poll_set =
        !ar_qp_is_shadow(qp) && ar_own_record(qp->device, qp->number)->resets
            ? ar_local_poll_set_of(ar_qp_engine(qp))
            : NULL;

    for (uint32_t bit = 0; poll_set && bit < AR_BELL_BITS; bit++)
        ar_list_for_each(struct ar_ring_pair, pair, &poll_set->pairs[bit], bit_node)
            void_requests(&pair->requests_out, qp->number);
}

int ar_local_qp_attach(struct ar_qp *qp)
{
    struct ar_local_qp *local_qp = ar_allocate_object(sizeof(*local_qp));

    if (!local_qp)
        return ENOMEM;
    local_qp->qp = qp;
    local_qp->qpns = ar_record_qpns(qp->attr.dest_qp_num, qp->number);
    local_qp->busy_qpn = (union ar_busy){.qpn = qp->attr.dest_qp_num & AR_MULTICAST_QPN}.word;
    /* Unreliable messages leave room for a reliable one, which a receiver that waits must see. */
    local_qp->ring_lines = AR_RING_LINES - (ar_qp_is_reliable(qp) ? 0 : AR_MAX_RECORD_LINES);
    local_qp->timer.fire = resume;
    ar_list_init(&local_qp->pair_node);
    ar_list_init(&local_qp->waiting_node);
    ar_list_init(&local_qp->spools);
    qp->link_state[AR_LINK_LOCAL] = local_qp;
    void_earlier_requests(qp);
    qp->received_packets = 0;
    if (!ar_qp_is_shadow(qp)) {
        ar_local_qp_bypassed(qp)->packets = 0;
        ar_local_qp_bypassed(qp)->bytes = 0;
    }
    return 0;
}

void ar_local_qp_detach(struct ar_qp *qp)
{
    struct ar_local_qp *local_qp = ar_local_qp_of(qp);

    forget_outstanding(local_qp);
    ar_ring_pair_dismiss(local_qp->admitted_by);
    ar_local_qp_unbind(local_qp);
    ar_timer_cancel(&local_qp->timer);
    free(local_qp);
    if (qp->established && (qp->type == IBV_QPT_RC || qp->type == IBV_QPT_UC))
        qp->is_revoking = !ar_try_revoke_qp(qp);
    if (!ar_qp_is_shadow(qp))
        qp->served_bytes += ar_local_qp_bypassed(qp)->bytes;
}

void ar_local_qp_pause(struct ar_local_qp *local_qp, uint64_t delay_ns)
{
    local_qp->paused = true;
    local_qp->open_pair = NULL;
    ar_list_remove(&local_qp->waiting_node);
    ar_timer_set(ar_qp_engine(local_qp->qp), &local_qp->timer, ar_now_ns() + delay_ns);
}

void ar_local_qp_retry(struct ar_local_qp *local_qp, uint64_t delay_ns)
{
    forget_outstanding(local_qp);
    ar_sq_rewind(local_qp->qp);
    local_qp->open_pair = NULL;
    local_qp->offset = 0;
    local_qp->flags |= AR_RECORD_RESUME;
    if (delay_ns)
        ar_local_qp_pause(local_qp, delay_ns);
    else
        ar_sq_transmit(local_qp->qp);
}

/* Starts the clock if it is 0. */
static uint64_t elapsed_since(uint64_t *start_ns)
{
    const uint64_t now_ns = ar_now_ns();

    *start_ns = *start_ns ?: now_ns;
    return now_ns - *start_ns;
}

static uint64_t backoff_ns(uint64_t elapsed_ns)
{
    return ar_min(AR_FIRST_RETRY_NS + elapsed_ns / 4, AR_LONGEST_RETRY_NS);
}

void ar_local_qp_retry_absent(struct ar_local_qp *local_qp)
{
    ar_local_qp_begin_retry(local_qp);

    const uint64_t elapsed_ns = elapsed_since(&local_qp->retrying_since_ns);
    const uint64_t budget_ns = retry_budget_ns(local_qp->qp);

    /* Only a try that began after the time was up counts: this process may have been stopped. */
    local_qp->giving_up = elapsed_ns >= budget_ns && local_qp->is_last_try;
    local_qp->is_last_try = elapsed_ns >= budget_ns;
    ar_local_qp_retry(local_qp, local_qp->is_last_try
                                    ? 1
                                    : ar_min(backoff_ns(elapsed_ns), budget_ns - elapsed_ns));
    ar_local_qp_unbind(local_qp);
}

void ar_local_qp_give_up(struct ar_local_qp *local_qp)
{
    local_qp->giving_up = true;
    ar_local_qp_retry(local_qp, 1);
}

void ar_local_qp_lose_pair(struct ar_local_qp *local_qp)
{
    const struct ar_qp *qp = local_qp->qp;
    const struct ar_ring_pair *pair = local_qp->pair;
    const bool outstanding = !ar_sq_is_caught_up(&qp->sq) || local_qp->offset;

    if (outstanding && ar_qp_is_reliable(qp) &&
        (pair->broken || (pair->lost_contact && pair->theirs->bell)))
        ar_local_qp_give_up(local_qp);
    else if (qp->sq.completed != qp->sq.posted && ar_qp_is_reliable(qp))
        ar_local_qp_retry_absent(local_qp);
    else if (qp->sq.completed != qp->sq.posted)
        ar_local_qp_pause(local_qp, 1);
    ar_local_qp_unbind(local_qp);
}

void ar_local_qp_await_peer(struct ar_local_qp *local_qp)
{
    ar_local_qp_pause(local_qp, backoff_ns(elapsed_since(&local_qp->awaited_since_ns)));
}

static bool resume_for_offer(struct ar_peer *peer, struct ar_message *message)
{
    if (!peer->hung_up && !ar_turn_is_open(peer))
        return false;

    struct ar_qp *qp = ar_qp_enter_number(peer->device, message->offer.number);
    if (!qp)
        return true;

    struct ar_engine *engine = ar_qp_engine(qp);
    struct ar_local_qp *local_qp = ar_local_qp_of(qp);
    if (local_qp && local_qp->paused && !ar_timer_pending(&local_qp->timer)) {
        local_qp->paused = false;
        ar_sq_transmit(qp);
    }
    ar_engine_leave(engine);
    return true;
}

void ar_local_qp_await_turn(struct ar_local_qp *local_qp, struct ar_peer *peer)
{
    local_qp->paused = true;
    local_qp->open_pair = NULL;
    ar_list_remove(&local_qp->waiting_node);
    if (!ar_errand_add(peer, resume_for_offer,
                       &(struct ar_message){.offer.number = local_qp->qp->number}))
        ar_local_qp_await_peer(local_qp);
}

enum ar_send_result ar_local_qp_wait(struct ar_local_qp *local_qp)
{
    struct ar_ring_pair *pair = local_qp->pair;
    const bool reliable = local_qp->flags & AR_RECORD_RELIABLE;

    ar_ring_pair_starve(pair);
    if (!ar_list_empty(&local_qp->waiting_node) || (!reliable && pair->stalled))
        return AR_SEND_BLOCKED;
    ar_list_append(&pair->waiting, &local_qp->waiting_node);
    if (!reliable) {
        const uint64_t waited_ns = elapsed_since(&pair->full_since_ns);

        ar_timer_set(ar_ring_pair_engine(pair), &local_qp->timer,
                     pair->full_since_ns + waited_ns + AR_STOP_CHECK_NS);
    }
    return AR_SEND_BLOCKED;
}

void ar_local_qp_open_path(struct ar_qp *qp)
{
    struct ar_local_qp *local_qp = ar_local_qp_of(qp);
    /* The path does not check the length of what fits into one packet. */
    const bool is_idle = qp->max_message >= AR_PACKET_BYTES && qp->sq.next == qp->sq.posted &&
                         !local_qp->paused && !local_qp->offset && !local_qp->result_lost &&
                         ar_list_empty(&local_qp->spools) && !ar_port_is_down(qp->device);

    local_qp->open_pair = is_idle ? local_qp->pair : NULL;
    local_qp->handed_over &= !is_idle;
}

void ar_local_qp_await_completions(struct ar_qp *qp)
{
    struct ar_local_qp *local_qp = ar_local_qp_of(qp);

    local_qp->open_pair = NULL;
    if (local_qp->pair && !local_qp->paused && !ar_sq_is_caught_up(&qp->sq))
        ar_local_qp_wait(local_qp);
}

uint32_t ar_local_qp_expected_psn(const struct ar_qp *qp)
{
    return qp->attr.rq_psn + qp->received_packets + ar_local_qp_bypassed(qp)->packets;
}

void ar_local_qp_port_disabled(struct ar_qp *qp)
{
    ar_ring_pair_dismiss(ar_local_qp_of(qp)->admitted_by);
    ar_local_qp_of(qp)->inbound = 0;
    ar_local_qp_of(qp)->open_pair = NULL;
}
