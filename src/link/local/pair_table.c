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

    ar_ring_pair_memory_release(pair->memory, pair->peer);
    ar_peer_release(pair->peer);
    free(pair->bounce);
    free(pair);
}

void ar_ring_pair_release(struct ar_ring_pair *pair)
{
    if (--pair->references == 0)
        dispose(&pair->disposal);
}

void ar_ring_pair_release_later(struct ar_ring_pair *pair)
{
    if (--pair->references)
        return;
    pair->disposal.run = dispose;
    ar_task_schedule(&pair->disposal, 0);
}

struct ar_engine *ar_ring_pair_enter(const struct ar_ring_pair *pair)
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

bool ar_ring_pair_is_with(const struct ar_ring_pair *pair, const void *peer)
{
    return pair->peer == peer;
}

void ar_pair_table_visit(const struct ar_peer *peer, void (*visit)(struct ar_ring_pair *))
{
    struct ar_ring_pair *pair;

    for (uint64_t after = 0;
         (pair = ar_pair_table_find(peer->device, after, ar_ring_pair_is_with, peer));) {
        struct ar_engine *engine = ar_ring_pair_enter(pair);

        if (engine) {
            visit(pair);
            ar_engine_leave(engine);
        }
        after = pair->serial;
        ar_ring_pair_release(pair);
    }
}
