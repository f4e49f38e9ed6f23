#include "link/local/remote_mrs.h"

#include <stdlib.h>

#include "base/allocate.h"
#include "base/options.h"
#include "base/sys.h"
#include "core/memory/region.h"
#include "link/local/pair_table.h"
#include "link/local/turn.h"

static struct ar_peer_mapping *find_mapping(struct ar_remote_mrs *remote_mrs, uint32_t key,
                                            uint32_t version)
{
    for (uint32_t i = 0; i < remote_mrs->mapping_count; i++)
        if (remote_mrs->mappings[i].key == key && remote_mrs->mappings[i].version == version)
            return &remote_mrs->mappings[i];
    return NULL;
}

static void forget(struct ar_remote_mr *remote_mr)
{
    remote_mr->tag = 0;
    memset(remote_mr->mapped_tags, 0, sizeof(remote_mr->mapped_tags));
}

static void unmap(struct ar_remote_mrs *remote_mrs, struct ar_peer_mapping *mapping)
{
    ar_peer_pages_unmap(&mapping->pages);
    forget(ar_remote_mr_slot(remote_mrs, mapping->key));
    *mapping = remote_mrs->mappings[--remote_mrs->mapping_count];
}

/* A mapping would keep the file of a region alive that the peer has deregistered. */
static void drop_stale_mappings(struct ar_ring_pair *pair)
{
    struct ar_remote_mrs *remote_mrs = pair->remote_mrs;

    for (uint32_t i = remote_mrs ? remote_mrs->mapping_count : 0; i--;) {
        struct ar_peer_mapping *mapping = &remote_mrs->mappings[i];

        if (ar_key_record(&pair->peer->key_view, mapping->key)->version != mapping->version)
            unmap(remote_mrs, mapping);
    }
}

bool ar_remote_mrs_allocate(struct ar_ring_pair *pair)
{
    if (!pair->remote_mrs)
        pair->remote_mrs = ar_allocate_object(sizeof(*pair->remote_mrs));
    return pair->remote_mrs;
}

static bool map_keys(struct ar_peer *peer, struct ar_message *unused)
{
    (void)unused;
    ar_peer_map_keys(peer);
    return true;
}

/* Not on this thread: the mapping might lie where the buffer of its request was freed. */
static void follow_key_table(struct ar_peer *peer)
{
    const uint32_t growths = ar_load_relaxed(&peer->directory->key_growths);

    if (growths != ar_load_relaxed(&peer->wanted_key_growths) &&
        atomic_exchange(&peer->wanted_key_growths, growths) != growths)
        ar_errand_add(peer, map_keys, &(struct ar_message){0});
}

struct ar_remote_mr *ar_remote_mr_refresh(struct ar_ring_pair *pair, uint32_t key)
{
    struct ar_peer *peer = pair->peer;
    struct ar_mkey mkey;

    follow_key_table(peer);
    ar_key_mark_seen(peer->doorbell, ar_key_slot(&peer->key_view, key));
    if (!ar_remote_mrs_allocate(pair) || !ar_key_read(&peer->key_view, key, &mkey) ||
        (mkey.flags & (AR_KEY_WINDOW | AR_KEY_NULL | AR_KEY_REMAPPED | AR_KEY_WATCHED)))
        return NULL;

    const struct ar_peer_mapping *mapping =
        mkey.flags & AR_KEY_MAPPABLE ? find_mapping(pair->remote_mrs, key, mkey.version) : NULL;
    struct ar_remote_mr *remote_mr = ar_remote_mr_slot(pair->remote_mrs, key);
    *remote_mr = (struct ar_remote_mr){
        .tag = ar_key_tag(key, mkey.pd_id),
        .record = ar_key_record(&peer->key_view, key),
        .busy = (union ar_busy){.way = AR_WAY_MAPPED, .key = key}.word,
        .mkey = mkey,
        .needs_fence = peer->needs_fence || !(mkey.flags & AR_KEY_MAPPABLE),
    };
    if (mapping) {
        /* A corrupt key record must not make us write to a read-only mapping. */
        if (mapping->pages.mapped == mapping->pages.wanted.length &&
            (mapping->pages.writable || !(mkey.flags & AR_ACCESS_NEEDING_LOCAL_WRITE)))
            remote_mr->pages = mapping->pages.wanted;
        remote_mr->uses = AR_USES_BEFORE_ASKING;
    } else if (peer->is_self && !(mkey.flags & IBV_ACCESS_ON_DEMAND) &&
               ar_options()->zerocopy != AR_OFF) {
        remote_mr->pages = (struct ar_pages){(char *)(uintptr_t)mkey.va, mkey.va, mkey.length};
    }
    remote_mr->pages_iova = mkey.iova + (remote_mr->pages.va - mkey.va);
    for (uint32_t access = IBV_ACCESS_REMOTE_WRITE; access & AR_ACCESS_REMOTE; access *= 2)
        if (remote_mr->pages.length && (mkey.flags & access))
            remote_mr->mapped_tags[ar_mapped_tag_of(access)] = remote_mr->tag;
    remote_mr->suits_ring = !(mkey.flags & AR_KEY_MAPPABLE) && !remote_mr->pages.length &&
                            ar_options()->process_vm != AR_ALWAYS;
    return remote_mr;
}

static bool ask_for_next_piece(const struct ar_ring_pair *pair,
                               const struct ar_peer_mapping *mapping)
{
    struct ar_message message = {
        .type = AR_MESSAGE_ASK,
        .pages = {.pair = pair->serial,
                  .key = mapping->key,
                  .version = mapping->version,
                  .piece.va = mapping->pages.wanted.va + mapping->pages.mapped}};

    return ar_peer_send(pair->peer, &message);
}

void ar_remote_mr_want_pages(struct ar_ring_pair *pair, struct ar_remote_mr *remote_mr)
{
    struct ar_remote_mrs *remote_mrs = pair->remote_mrs;
    const struct ar_remote_mr wanted = *remote_mr;

    if (!(remote_mr->mkey.flags & AR_KEY_MAPPABLE) || remote_mr->uses >= AR_USES_BEFORE_ASKING ||
        (++remote_mr->uses < AR_USES_BEFORE_ASKING && !(remote_mr->mkey.flags & AR_KEY_ADOPTED)) ||
        ar_options()->zerocopy == AR_OFF)
        return;
    drop_stale_mappings(pair);
    if (remote_mrs->mapping_count == AR_MAPPINGS)
        unmap(remote_mrs, &remote_mrs->mappings[remote_mrs->next_victim++ % AR_MAPPINGS]);
    /* unmap() may have invalidated this cache entry, which the caller still uses. */
    *remote_mr = wanted;

    const struct ar_mkey *mkey = &remote_mr->mkey;
    const uint64_t start = ar_align_up(mkey->va, ar_page_size());
    const uint64_t end = ar_align_down(mkey->va + mkey->length, ar_page_size());
    struct ar_peer_mapping *mapping = &remote_mrs->mappings[remote_mrs->mapping_count];
    *mapping =
        (struct ar_peer_mapping){.key = mkey->key,
                                 .version = mkey->version,
                                 .pages = {.wanted = {.va = start, .length = end - start},
                                           .writable = mkey->flags & IBV_ACCESS_LOCAL_WRITE}};
    if (start >= end || !ask_for_next_piece(pair, mapping))
        return;
    remote_mr->uses = AR_USES_BEFORE_ASKING;
    remote_mrs->mapping_count++;
}

void ar_remote_mrs_free(struct ar_ring_pair *pair)
{
    while (pair->remote_mrs && pair->remote_mrs->mapping_count)
        unmap(pair->remote_mrs, &pair->remote_mrs->mappings[0]);
    free(pair->remote_mrs);
    pair->remote_mrs = NULL;
}

static void map_piece(struct ar_ring_pair *pair, const struct ar_message *reply, int fd)
{
    struct ar_remote_mrs *remote_mrs = pair->remote_mrs;
    struct ar_peer_mapping *mapping =
        remote_mrs ? find_mapping(remote_mrs, reply->pages.key, reply->pages.version) : NULL;
    struct ar_mkey mkey;

    if (!mapping || mapping->pages.mapped == mapping->pages.wanted.length ||
        !ar_key_read(&pair->peer->key_view, mapping->key, &mkey) ||
        mkey.version != mapping->version)
        return;
    /* Adopted pages are all present, and mapping them at once spares a fault for each. */
    if (!ar_peer_pages_add(&mapping->pages, &reply->pages.piece, fd, mkey.flags & AR_KEY_ADOPTED))
        ar_peer_pages_unmap(&mapping->pages);
    else if (mapping->pages.mapped == mapping->pages.wanted.length)
        forget(ar_remote_mr_slot(remote_mrs, mapping->key));
    else if (!ask_for_next_piece(pair, mapping))
        unmap(remote_mrs, mapping);
}

void ar_remote_mrs_drop_withdrawn(struct ar_peer *peer)
{
    const uint32_t withdrawals = peer->directory->withdrawals;

    if (withdrawals != peer->withdrawals_seen)
        ar_pair_table_visit(peer, drop_stale_mappings);
    peer->withdrawals_seen = withdrawals;
}

void ar_remote_mrs_take_pages(const struct ar_peer *peer, const struct ar_message *reply, int fd)
{
    struct ar_ring_pair *pair = ar_pair_table_enter(peer, reply->pages.pair);

    if (pair) {
        map_piece(pair, reply, fd);
        ar_pair_table_leave(pair);
    }
}
