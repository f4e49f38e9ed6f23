#include "link/local/backstop.h"

#include "core/queue/sq_complete.h"
#include "link/local/bell.h"
#include "link/local/outcome.h"

void ar_backstop_hurry(struct ar_ring_pair *pair)
{
    const uint64_t lines = pair->requests_out.tail - pair->requests_out.head;
    const struct ar_qp *qp = pair->first_outstanding == pair->end_outstanding
                                 ? NULL
                                 : pair->outstanding[pair->first_outstanding % AR_RING_LINES].qp;
    const uint32_t oldest_bytes = qp ? ar_sq_at(&qp->sq, qp->sq.completed)->length : 0;
    const bool must_wake_up = pair->left_to_program && !ar_ring_pair_is_served(pair);

    pair->is_impatient = true;
    pair->backstop_head = pair->requests_out.head;
    ar_timer_set(ar_ring_pair_engine(pair), &pair->backstop,
                 ar_now_ns() + (must_wake_up ? AR_WAKING_PATIENCE_NS : AR_PATIENCE_NS) +
                     lines * AR_PATIENCE_NS_PER_LINE + oldest_bytes / AR_PATIENCE_BYTES_PER_NS);
}

/* The time grows while the peer fails us again soon after each. */
static void avoid_ring(struct ar_ring_pair *pair)
{
    const uint64_t now_ns = ar_now_ns();
    const bool recurs = now_ns - pair->stalled_ns < pair->passive_ns + AR_RELAPSE_NS;

    pair->passive_ns = recurs ? ar_min(4 * pair->passive_ns, AR_LONGEST_PASSIVE_NS) : AR_PASSIVE_NS;
    pair->stalled_ns = now_ns;
    pair->passive_until_ns = now_ns + pair->passive_ns;
}

void ar_backstop_fire(struct ar_timer *timer)
{
    struct ar_ring_pair *pair = ar_container_of(timer, struct ar_ring_pair, backstop);
    const uint32_t head_before = pair->backstop_head;
    const bool was_impatient = pair->is_impatient;
    const uint32_t bell = pair->theirs->bell;

    ar_requester_catch_up(pair, ar_load_acquire(&pair->theirs->request_head));
    ar_ring_pair_publish_seen(pair);
    if (pair->requests_out.head == pair->requests_out.tail)
        return;
    if (pair->requests_out.head != head_before) {
        ar_ring_pair_set_backstop(pair);
        return;
    }
    if (was_impatient)
        avoid_ring(pair);
    if (bell)
        ar_ring_pair_wake_thread(pair, bell);
    /* The peer may be stopped for any time, so from now on it wakes us, or our polls look. */
    if (!pair->watched && ar_ring_pair_awaits_head(pair))
        ar_ring_pair_starve(pair);
    else if (!pair->answer_by_ns)
        pair->signalled_end = pair->requests_out.tail;
}
