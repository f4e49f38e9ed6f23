/* A device's open ring pairs, for code that runs outside their engines. */
#pragma once

#include "link/local/ring_pair.h"

void ar_pair_table_add(struct ar_ring_pair *pair);
void ar_pair_table_remove(struct ar_ring_pair *pair);

/* Whether a peer reaches into our memory by any of them. Neither of these allocates. */
bool ar_pair_table_has_direct(const struct ar_device *device);
/* The first of those with a `direct_serial` above `after` that matches, with a reference; or NULL.
 */
struct ar_ring_pair *ar_pair_table_find_direct(const struct ar_device *device, uint64_t after,
                                               bool (*matches)(const struct ar_ring_pair *,
                                                               const void *),
                                               const void *argument);

/* On the progress thread: visits each open ring pair with the peer, inside its engine. */
void ar_pair_table_visit(struct ar_peer *peer, void (*visit)(struct ar_ring_pair *));

void ar_ring_pair_release(struct ar_ring_pair *pair);
/* The same without a call of free() or munmap(), for use inside an allocator's madvise. */
void ar_ring_pair_release_later(struct ar_ring_pair *pair);

/* From outside: enters the engine of that ring pair with the peer. NULL if it is closed. */
struct ar_ring_pair *ar_pair_table_enter(const struct ar_peer *peer, uint64_t serial);
void ar_pair_table_leave(struct ar_ring_pair *pair);

/* From inside the engine: whether any of its ring pairs with one of these bell bits matches. */
bool ar_engine_has_pair(const struct ar_engine *engine, uint64_t bits,
                        bool (*matches)(const struct ar_ring_pair *, const void *),
                        const void *argument);
