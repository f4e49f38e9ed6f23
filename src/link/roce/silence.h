/*
 * Decides whether a time-out uses up a retry. An adapter answers at once and has room for every
 * packet, but a process may be off its CPU, and its socket may overflow. So a time-out counts only
 * once we have read all that has come, and only if neither end has lost packets at its own port.
 *
 * A remote on this host is asked (inquiry.h), and waited for as long as it lives. A far one reports
 * its overflows by CNPs, and nothing tells its pause from its death.
 */
#pragma once

#include "link/roce/remote.h"

enum ar_verdict {
    AR_VERDICT_COUNTS,
    AR_VERDICT_EXCUSED, /* send again, with all retries restored */
    AR_VERDICT_OPEN,    /* judge again in a while */
};

/* An attempt was made at `sent_ns`, and its time ran out at `due_ns`. `excuses` is in a row. */
enum ar_verdict ar_silence_judge(struct ar_share *share, uint64_t sent_ns, uint64_t due_ns,
                                 uint32_t excuses, uint64_t now_ns);

/* With the lock: whether the remote has had its chance at all that was sent before `sent_ns`. */
bool ar_silence_is_confirmed(struct ar_remote *remote, uint64_t sent_ns, uint64_t now_ns);

/* The answer to the inquiry of `asked_ns`. The remote last lost packets `calm_ns` before it. */
void ar_silence_take_answer(struct ar_remotes *table, const struct ar_remote_key *key,
                            uint64_t asked_ns, uint64_t calm_ns, uint64_t now_ns);

/* The process that has `block` on this host answers no inquiries. */
void ar_silence_take_refusal(struct ar_remotes *table, uint32_t block, uint64_t now_ns);

/* A CNP came. */
void ar_silence_note_congestion(struct ar_share *share, uint64_t now_ns);

/* Our own port has lost packets. */
void ar_silence_note_drops(struct ar_remotes *table, uint64_t now_ns);

/* Has ar_silence_note_catch_up() called soon. */
void ar_silence_want_catch_up(struct ar_remotes *table);

/* Every packet that had come by `start_ns` has reached its QP. */
void ar_silence_note_catch_up(struct ar_remotes *table, uint64_t start_ns);

/* Returns the time of the last catch-up, and sets that of the last drops, or 0. */
uint64_t ar_silence_own_state(struct ar_remotes *table, uint64_t *dropped_ns);
