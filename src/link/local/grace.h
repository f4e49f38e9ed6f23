/*
 * How long a UC or UD message that finds no receive may wait for one. A sender in shared memory
 * outruns its receiver's reposting as no network does, and dropping at once would lose what an
 * adapter delivers. But the wait must not pass a slow receiver's pace on to anybody else.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct ar_local_qp;
struct ar_qp;
struct ar_ring_pair;

struct ar_grace {
    uint32_t messages;   /* taken since the last wait */
    uint64_t since_ns;   /* when that wait began */
    uint64_t checked_ns; /* ... and was last asked about */
    uint64_t used_ns;    /* of AR_UNRELIABLE_GRACE_NS */
};

/* Whether the message may go on waiting. It is first in the ring of `pair`, unless that is NULL. */
bool ar_grace_lasts(struct ar_local_qp *local_qp, const struct ar_ring_pair *pair);

/* For a layer that looks whether a receive comes too late. They do nothing for a reliable QP. */

/* From now on even a first message waits. */
void ar_grace_grant(const struct ar_qp *qp);
bool ar_grace_is_in_use(const struct ar_qp *qp);
/* The message that waits is dropped when the engine is served next. */
void ar_grace_withdraw(const struct ar_qp *qp);
