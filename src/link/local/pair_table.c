#include "link/local/pair_table.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "link/local/state.h"

void ar_pair_table_add(struct ar_ring_pair *pair)
{
    struct ar_local_link *link = ar_local_link_of(pair->peer->device);

    pthread_mutex_lock(&link->pairs_lock);
    pair->serial = ++link->last_serial;
    pair->references = 1;
    ar_list_append(&link->pairs, &pair->table_node);
    link->pair_count++;
    pthread_mutex_unlock(&link->pairs_lock);
}

void ar_pair_table_remove(struct ar_ring_pair *pair)
{
    struct ar_local_link *link = ar_local_link_of(pair->peer->device);

    pthread_mutex_lock(&link->pairs_lock);
    ar_list_remove(&pair->table_node);
    link->pair_count--;
    pthread_mutex_unlock(&link->pairs_lock);
    ar_ring_pair_release(pair);
}

struct ar_ring_pair *ar_pair_table_find(const struct ar_device *device, uint64_t after,
                                        bool (*matches)(const struct ar_ring_pair *, const void *),
                                        const void *argument)
{
    struct ar_local_link *link = ar_local_link_of(device);
    struct ar_ring_pair *found = NULL;

    if (!link->pair_count)
        return NULL;
    pthread_mutex_lock(&link->pairs_lock);
    ar_list_for_each(struct ar_ring_pair, pair, &link->pairs, table_node) {
        if (pair->serial > after && matches(pair, argument)) {
            found = pair;
            found->references++;
            break;
        }
    }
    pthread_mutex_unlock(&link->pairs_lock);
    return found;
}

void ar_ring_pair_memory_release(struct ar_ring_pair_memory *memory, const struct ar_peer *peer)
{
    if (!peer->is_self || !atomic_exchange(&memory->has_two_users, false))
        munmap(memory, sizeof(*memory));
}

static void dispose(struct ar_task *task)
{
    struct ar_ring_pair *pair = ar_container_of(task, struct ar_ring_pair, disposal);

    /* A poller may still be looking at it from outside the engine. */
    if (ar_guard_is_hazard(pair)) {
        ar_task_schedule(task, ar_now_ns() + AR_TICK_NS);
        return;
    }
    ar_ring_pair_memory_release(pair->memory, pair->peer);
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

static bool is_with(const struct ar_ring_pair *pair, const void *peer)
{
    return pair->peer == peer;
}

void ar_pair_table_visit(const struct ar_peer *peer, void (*visit)(struct ar_ring_pair *))
{
    struct ar_ring_pair *pair;

    for (uint64_t after = 0; (pair = ar_pair_table_find(peer->device, after, is_with, peer));) {
        struct ar_engine *engine = enter(pair);

        if (engine) {
            visit(pair);
            ar_engine_leave(engine);
        }
        after = pair->serial;
        ar_ring_pair_release(pair);
    }
}

struct ar_ring_pair *ar_pair_table_enter(const struct ar_peer *peer, uint64_t serial)
{
    struct ar_ring_pair *pair = ar_pair_table_find(peer->device, serial - 1, is_with, peer);

    if (!pair || (pair->serial == serial && enter(pair)))
        return pair;
    ar_ring_pair_release(pair);
    return NULL;
}

void ar_pair_table_leave(struct ar_ring_pair *pair)
{
    ar_engine_leave(ar_ring_pair_engine(pair));
    ar_ring_pair_release(pair);
}
