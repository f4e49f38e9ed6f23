#include "link/roce/remote.h"

#include <stdlib.h>

#include "base/tuning.h"

void ar_remotes_init(struct ar_remotes *table, uint32_t buffer_bytes)
{
    /* The rest is for tail probes, acknowledgements and datagrams. */
    table->limit_bytes = (buffer_bytes ?: AR_USUAL_SOCKET_BYTES) / 4 * 3;
    pthread_mutex_init(&table->lock, NULL);
    ar_list_init(&table->all);
    ar_list_init(&table->unasked);
    ar_list_init(&table->busy);
    ar_list_init(&table->turns);
    ar_list_init(&table->large_turns);
}

/* Where the remote is in its bucket, or would be added. */
static struct ar_remote **place_of(struct ar_remotes *table, const struct ar_remote_key *key)
{
    uint32_t hash = key->block;

    for (size_t i = 0; i < sizeof(key->gid.raw); i++)
        hash = hash * 31 + key->gid.raw[i];

    struct ar_remote **place = &table->buckets[hash % AR_REMOTE_BUCKETS];
    while (*place &&
           !((*place)->key.block == key->block && (*place)->key.own_block == key->own_block &&
             ar_gid_equal(&(*place)->key.gid, &key->gid) &&
             ar_gid_equal(&(*place)->key.own_gid, &key->own_gid)))
        place = &(*place)->next_in_bucket;
    return place;
}

struct ar_remote *ar_remotes_find(struct ar_remotes *table, const struct ar_remote_key *key)
{
    return *place_of(table, key);
}

static struct ar_remote *create(struct ar_remotes *table, const struct ar_remote_key *key,
                                bool is_here)
{
    struct ar_remote *remote = malloc(sizeof(*remote));

    if (!remote)
        return NULL;
    *remote = (struct ar_remote){
        .key = *key,
        .table = table,
        .is_here = is_here,
        .window_bytes = AR_BUDGET_INITIAL_BYTES,
        .threshold_bytes = UINT32_MAX,
    };
    ar_list_init(&remote->shares);
    ar_list_init(&remote->unasked_node);
    ar_list_init(&remote->busy_node);
    ar_list_init(&remote->turn_node);
    ar_list_init(&remote->holders);
    ar_list_init(&remote->waiters);
    ar_list_append(&table->all, &remote->node);
    table->count++;
    return remote;
}

bool ar_share_join(struct ar_share *share, struct ar_remotes *table,
                   const struct ar_remote_key *key, bool is_here, uint32_t qpn)
{
    share->qpn = qpn;
    ar_list_init(&share->holder_node);
    ar_list_init(&share->waiter_node);
    pthread_mutex_lock(&table->lock);

    struct ar_remote **place = place_of(table, key);
    share->remote = *place = *place ?: create(table, key, is_here);
    if (share->remote) {
        ar_list_append(&share->remote->shares, &share->node);
        table->share_count++;
    }
    ar_remotes_unlock(table);
    return share->remote;
}

void ar_share_leave(struct ar_share *share)
{
    struct ar_remote *remote = share->remote;
    struct ar_remotes *table = ar_share_lock(share);

    share->remote = NULL;
    ar_list_remove(&share->node);
    table->share_count--;
    if (ar_list_empty(&remote->shares)) {
        *place_of(table, &remote->key) = remote->next_in_bucket;
        ar_list_remove(&remote->node);
        ar_list_remove(&remote->unasked_node);
        table->count--;
        free(remote);
    }
    ar_remotes_unlock(table);
}

/* Returns the node that was first. */
static struct ar_list *rotate(struct ar_list *list)
{
    struct ar_list *first = list->next;

    ar_list_remove(first);
    ar_list_append(list, first);
    return first;
}

size_t ar_remotes_pick_far(struct ar_remotes *table, uint32_t *qpns, size_t most)
{
    size_t count = 0;

    pthread_mutex_lock(&table->lock);
    /* A QP that is alone learns of its losses by NAKs, and has a window for them. */
    for (size_t left = table->share_count > 1 ? table->count : 0; left && count < most; left--) {
        struct ar_remote *remote = ar_container_of(rotate(&table->all), struct ar_remote, node);

        /* Another QP each time, since the other end of any may be gone. */
        if (!remote->is_here)
            qpns[count++] = ar_container_of(rotate(&remote->shares), struct ar_share, node)->qpn;
    }
    ar_remotes_unlock(table);
    return count;
}
