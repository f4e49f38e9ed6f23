/* What a ring's writer could not put in it, kept in order and in private until there is room. */
#pragma once

#include "base/list.h"
#include "proxy/packet_ring.h"

struct ar_backlog {
    struct ar_list records;
    uint32_t count;
    size_t bytes;
};

static inline void ar_backlog_init(struct ar_backlog *backlog)
{
    *backlog = (struct ar_backlog){.records = AR_LIST_INIT(backlog->records)};
}

/* False if there is no memory, or the payload faults. */
bool ar_backlog_add(struct ar_backlog *backlog, enum ar_proxy_record_kind kind,
                    const struct ar_address *address, const struct ar_frame *frame);

/* Moves all that fits into the ring, unpublished. If some is left, the reader will ring its bell.
 */
void ar_backlog_move(struct ar_backlog *backlog, struct ar_packet_ring *ring);

/* The same, and keeps `has_backlog` true meanwhile, for threads that look without the lock. */
static inline void ar_backlog_flush(struct ar_backlog *backlog, struct ar_packet_ring *ring,
                                    _Atomic bool *has_backlog)
{
    if (ar_likely(!backlog->count))
        return;
    /* Set before we ask for room, since whoever hears the bell looks at it. */
    *has_backlog = true;
    ar_backlog_move(backlog, ring);
    if (!backlog->count)
        *has_backlog = false;
}

void ar_backlog_clear(struct ar_backlog *backlog);
