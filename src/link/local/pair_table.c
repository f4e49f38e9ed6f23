#include "link/local/pair_table.h"

#include <stdlib.h>

#include "link/local/ring_area.h"
#include "link/local/state.h"

void ar_pair_table_add(struct ar_ring_pair *pair)
{
    struct ar_local_link *link = ar_local_link_of(pair->peer->device);

    pthread_mutex_lock(&link->pairs_lock);
    pair->serial = ++link->last_serial;
    pair->references = 1;
    pair->peer->pair_count++;
    ar_list_append(&link->pairs_by_serial[pair->serial % AR_PAIR_BUCKETS], &pair->serial_node);
    ar_list_append(&pair->peer->pairs, &pair->peer_node);
    ar_list_append(&link->indirect_pairs, &pair->direct_node);
    pthread_mutex_unlock(&link->pairs_lock);
}

void ar_pair_table_remove(struct ar_ring_pair *pair)
{
    struct ar_local_link *link = ar_local_link_of(pair->peer->device);

    pthread_mutex_lock(&link->pairs_lock);
    pair->peer->pair_count--;
    ar_list_remove(&pair->serial_node);
    ar_list_remove(&pair->peer_node);
    ar_list_remove(&pair->direct_node);
    link->direct_count -= pair->direct_serial != 0;
    pthread_mutex_unlock(&link->pairs_lock);
    ar_ring_pair_release(pair);
}

bool ar_pair_table_has_direct(const struct ar_device *device)
{
    struct ar_local_link *link = ar_local_link_of(device);

    if (link->direct_changes == device->doorbell->direct_changes)
        return link->direct_count;
    pthread_mutex_lock(&link->pairs_lock);
    const uint32_t changes = device->doorbell->direct_changes;
    ar_list_for_each(struct ar_ring_pair, pair, &link->indirect_pairs, direct_node) {
        if (!pair->theirs->goes_direct)
            continue;
        pair->direct_serial = ++link->last_direct_serial;
        ar_list_remove(&pair->direct_node);
        ar_list_append(&link->direct_pairs, &pair->direct_node);
        link->direct_count++;
    }
    link->direct_changes = changes;
    pthread_mutex_unlock(&link->pairs_lock);
    return link->direct_count;
}

struct ar_ring_pair *ar_pair_table_find_direct(const struct ar_device *device, uint64_t after,
                                               bool (*matches)(const struct ar_ring_pair *,
                                                               const void *),
                                               const void *argument)
{
    struct ar_local_link *link = ar_local_link_of(device);
    struct ar_ring_pair *found = NULL;

    if (!ar_pair_table_has_direct(device))
        return NULL;
    pthread_mutex_lock(&link->pairs_lock);
    ar_list_for_each(struct ar_ring_pair, pair, &link->direct_pairs, direct_node) {
        if (pair->direct_serial > after && matches(pair, argument)) {
            found = pair;
            found->references++;
            break;
        }
    }
    pthread_mutex_unlock(&link->pairs_lock);
    return found;
}

static void dispose(struct ar_task *task)
{
    struct ar_ring_pair *pair = ar_container_of(task, struct ar_ring_pair, disposal);

    /* A poller may still be looking at it from outside the engine. */
    if (ar_guard_is_hazard(pair)) {
        ar_task_schedule(task, ar_now_ns() + AR_TICK_NS);
        return;
    }
    ar_ring_area_leave(pair->area, pair->memory);
    ar_ring_area_release(pair->area);
    ar_peer_release(pair->peer);
    free(pair->bounce);
    free(pair);
}

void ar_ring_pair_release(struct ar_ring_pair *pair)
{
    if (--pair->references)
        return;
    pair->disposal.run = dispose;
    dispose(&pair->disposal);
}

void ar_ring_pair_release_later(struct ar_ring_pair *pair)
{
    if (--pair->references)
        return;
    pair->disposal.run = dispose;
    ar_task_schedule(&pair->disposal, 0);
}

/* NULL once it is closed. */
static struct ar_engine *enter(const struct ar_ring_pair *pair)
{
    struct ar_engine *engine;

    while ((engine = pair->engine)) {
        ar_engine_enter_any(engine);
        if (pair->engine == engine)
            break;
        ar_engine_leave(engine);
    }
    return engine;
}

void ar_pair_table_visit(struct ar_peer *peer, void (*visit)(struct ar_ring_pair *))
{
    struct ar_local_link *link = ar_local_link_of(peer->device);
    struct ar_list left = AR_LIST_INIT(left);

    pthread_mutex_lock(&link->pairs_lock);
    ar_list_splice(&left, &peer->pairs);
    while (!ar_list_empty(&left)) {
        struct ar_ring_pair *pair = ar_list_first(&left, struct ar_ring_pair, peer_node);

        ar_list_remove(&pair->peer_node);
        ar_list_append(&peer->pairs, &pair->peer_node);
        pair->references++;
        pthread_mutex_unlock(&link->pairs_lock);

        struct ar_engine *engine = enter(pair);
        if (engine) {
            visit(pair);
            ar_engine_leave(engine);
        }
        ar_ring_pair_release(pair);
        pthread_mutex_lock(&link->pairs_lock);
    }
    pthread_mutex_unlock(&link->pairs_lock);
}

struct ar_ring_pair *ar_pair_table_enter(const struct ar_peer *peer, uint64_t serial)
{
    struct ar_local_link *link = ar_local_link_of(peer->device);
    struct ar_ring_pair *found = NULL;

    pthread_mutex_lock(&link->pairs_lock);
    ar_list_for_each(struct ar_ring_pair, pair, &link->pairs_by_serial[serial % AR_PAIR_BUCKETS],
                     serial_node)
        if (pair->serial == serial && pair->peer == peer)
            found = pair;
    if (found)
        found->references++;
    pthread_mutex_unlock(&link->pairs_lock);
    if (!found || enter(found))
        return found;
    ar_ring_pair_release(found);
    return NULL;
}

void ar_pair_table_leave(struct ar_ring_pair *pair)
{
    ar_engine_leave(ar_ring_pair_engine(pair));
    ar_ring_pair_release(pair);
}

bool ar_engine_has_pair(const struct ar_engine *engine, uint64_t bits,
                        bool (*matches)(const struct ar_ring_pair *, const void *),
                        const void *argument)
{
    const struct ar_local_poll_set *poll_set = ar_local_poll_set_of(engine);

    for (; poll_set && bits; bits &= bits - 1)
        ar_list_for_each(struct ar_ring_pair, pair, &poll_set->pairs[__builtin_ctzll(bits)],
                         bit_node)
            if (matches(pair, argument))
                return true;
    return false;
}
