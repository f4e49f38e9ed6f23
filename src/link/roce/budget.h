/*
 * Limits what a device's reliable QPs have under way, together, to what a socket can hold: the
 * receiver's for requests, and our own for responses. The remotes that are busy get equal parts of
 * that, or less by a window that shrinks when one overflows. So a remote that is stopped or dead
 * ties up only its own part. Within a remote, QPs take turns. A QP that is alone has no limit but
 * its window.
 *
 * What stays unanswered lapses after a while, so that a QP whose other end is gone does not hold up
 * the rest. And when a remote answers nothing at all, each waiting QP gets a forced turn, since
 * only its own packets can tell whether it has to fail.
 */
#pragma once

#include "link/roce/remote.h"

/* These run inside the QP's engine. */

/* Gets at least `needed` bytes of credit. If not, the QP waits for ar_budget_next_turn(). */
bool ar_budget_take(struct ar_share *share, uint32_t needed, uint32_t wanted, bool awaits_answer,
                    uint64_t now_ns);

static inline void ar_budget_spend(struct ar_share *share, uint32_t bytes, uint32_t packets)
{
    share->credit_bytes -= ar_min(share->credit_bytes, bytes);
    share->spent_bytes += bytes;
    share->spent_packets += packets;
    share->is_open = share->remote;
}

/* After a burst, if `is_open`: gives back the credit, and all but the unanswered packets. */
void ar_budget_report(struct ar_share *share, uint32_t unanswered, uint64_t active_ns,
                      uint64_t round_trip_ns);

/* Makes a turn into credit. False if the QP has none. */
bool ar_budget_begin_turn(struct ar_share *share);

/* The remote, or the way to it, is overloaded. */
void ar_budget_slow_down(struct ar_share *share, uint64_t now_ns);

/* Whether QPs wait for a remote that has answered nothing since then. */
bool ar_budget_is_stalled(const struct ar_share *share, uint64_t since_ns);

void ar_budget_give_up(struct ar_share *share);

/* These run outside any engine. */

/* The number of the QP that must now call ar_budget_begin_turn(), or 0. */
uint32_t ar_budget_next_turn(struct ar_remotes *table, uint64_t now_ns);

/* Lets the unanswered lapse. Each AR_BUDGET_REVIEW_NS while QPs wait, after a catch-up. */
void ar_budget_review(struct ar_remotes *table, uint64_t now_ns);
