/* A channel's cache of the peer's keys, and of the pages that the peer has let it map. */
#include <stdlib.h>

#include "base/options.h"
#include "base/sys.h"
#include "core/memory.h"
#include "link/local/direct.h"

/* Finding out whether memory is shared costs the owner more than a few copies do. */
enum {
    USES_BEFORE_ASKING = 4
};

/* The progress thread has a descriptor of some region's file open. */
static _Atomic bool answering;

static struct ar_peer_mapping *find_mapping(struct ar_views *views, uint32_t key, uint32_t version)
{
    for (uint32_t i = 0; i < views->mapping_count; i++)
        if (views->mappings[i].key == key && views->mappings[i].version == version)
            return &views->mappings[i];
    return NULL;
}

static void unmap(struct ar_views *views, struct ar_peer_mapping *mapping)
{
    ar_peer_pages_unmap(&mapping->pages);
    views->by_key[(mapping->key >> 8) % AR_VIEWS].record = NULL;
    *mapping = views->mappings[--views->mapping_count];
}

/* A mapping would keep the file of a region alive that the peer has deregistered. */
static void drop_stale_mappings(const struct ar_channel *channel)
{
    struct ar_views *views = channel->views;

    for (uint32_t i = views->mapping_count; i--;) {
        struct ar_peer_mapping *mapping = &views->mappings[i];

        if (ar_key_record(channel->peer->directory, mapping->key)->version != mapping->version)
            unmap(views, mapping);
    }
}

struct ar_view *ar_view_refresh(struct ar_channel *channel, uint32_t key)
{
    const struct ar_peer *peer = channel->peer;
    struct ar_grant grant;

    if (!channel->views)
        channel->views = calloc(1, sizeof(*channel->views));
    if (!channel->views || !ar_key_read(peer->directory, key, &grant) ||
        (grant.flags & (AR_KEY_WINDOW | AR_KEY_NULL | AR_KEY_REMAPPED)))
        return NULL;

    const struct ar_peer_mapping *mapping =
        grant.flags & AR_KEY_MAPPABLE ? find_mapping(channel->views, key, grant.version) : NULL;
    struct ar_view *view = &channel->views->by_key[(key >> 8) % AR_VIEWS];
    *view = (struct ar_view){.grant = grant, .record = ar_key_record(peer->directory, key)};
    if (mapping) {
        /* Only a corrupt record lets us write what it had us map read-only. */
        if (mapping->pages.mapped == mapping->pages.wanted.length &&
            (mapping->pages.writable || !(grant.flags & AR_ACCESS_NEEDING_LOCAL_WRITE)))
            view->pages = mapping->pages.wanted;
        view->uses = USES_BEFORE_ASKING;
    } else if (peer->is_self && !(grant.flags & IBV_ACCESS_ON_DEMAND) &&
               ar_options()->zerocopy != AR_OFF) {
        view->pages = (struct ar_pages){(char *)(uintptr_t)grant.host, grant.host, grant.length};
    }
    return view;
}

static bool ask_for_next_piece(const struct ar_channel *channel,
                               const struct ar_peer_mapping *mapping)
{
    struct ar_message question = {
        .type = AR_MESSAGE_ASK,
        .pages = {.channel = channel->serial,
                  .key = mapping->key,
                  .version = mapping->version,
                  .piece.host = mapping->pages.wanted.host + mapping->pages.mapped}};

    return ar_peer_send(channel->peer, &question, -1);
}

void ar_view_want_pages(struct ar_channel *channel, struct ar_view *view)
{
    struct ar_views *views = channel->views;
    const struct ar_view wanted = *view;

    if (!(view->grant.flags & AR_KEY_MAPPABLE) || view->uses >= USES_BEFORE_ASKING ||
        (++view->uses < USES_BEFORE_ASKING && !(view->grant.flags & AR_KEY_ADOPTED)) ||
        ar_options()->zerocopy == AR_OFF)
        return;
    drop_stale_mappings(channel);
    if (views->mapping_count == AR_MAPPINGS)
        unmap(views, &views->mappings[views->next_victim++ % AR_MAPPINGS]);
    /* Unmapping may have emptied this very place, which the caller still uses. */
    *view = wanted;

    const struct ar_grant *grant = &view->grant;
    const uint64_t start = ar_align_up(grant->host, ar_page_size());
    const uint64_t end = ar_align_down(grant->host + grant->length, ar_page_size());
    struct ar_peer_mapping *mapping = &views->mappings[views->mapping_count];
    *mapping =
        (struct ar_peer_mapping){.key = grant->key,
                                 .version = grant->version,
                                 .pages = {.wanted = {.host = start, .length = end - start},
                                           .writable = grant->flags & IBV_ACCESS_LOCAL_WRITE}};
    if (start >= end || !ask_for_next_piece(channel, mapping))
        return;
    view->uses = USES_BEFORE_ASKING;
    views->mapping_count++;
}

void ar_views_free(struct ar_channel *channel)
{
    while (channel->views && channel->views->mapping_count)
        unmap(channel->views, &channel->views->mappings[0]);
    free(channel->views);
    channel->views = NULL;
}

/* False if the key has changed since `region` was read. */
static bool record_answer(struct ar_peer *peer, const struct ar_grant *region, bool granted)
{
    ar_keys_lock();
    const bool current =
        ar_key_record(ar_published.directory, region->key)->version == region->version;
    if (current && granted) {
        ar_region_of_key(region->key)->granted = true;
        peer->has_our_pages = true;
    } else if (current) {
        /* Private memory stays private, so nobody need ask again. */
        ar_key_change_flags(region->key, AR_KEY_MAPPABLE, 0);
    }
    ar_keys_unlock();
    return current;
}

void ar_direct_answer(struct ar_peer *peer, struct ar_message *question)
{
    struct ar_grant region;
    int fd;

    if (!ar_key_read_own(question->pages.key, &region) ||
        region.version != question->pages.version ||
        (region.flags & (AR_KEY_MAPPABLE | AR_KEY_REMAPPED)) != AR_KEY_MAPPABLE)
        return;
    answering = true;
    const bool found =
        ar_share_find(&region, question->pages.piece.host, &question->pages.piece, &fd);
    question->type = AR_MESSAGE_GRANT;
    if (record_answer(peer, &region, found) && found)
        ar_peer_send(peer, question, fd);
    ar_sys_close(fd);
    answering = false;
}

void ar_direct_withdraw_pages(void)
{
    for (uint32_t round = 0; answering;)
        ar_backoff(&round);
    ar_peers_withdraw_pages();
}

static void map_piece(struct ar_channel *channel, const struct ar_message *answer, int fd)
{
    struct ar_views *views = channel->views;
    struct ar_peer_mapping *mapping =
        views ? find_mapping(views, answer->pages.key, answer->pages.version) : NULL;
    struct ar_grant grant;

    if (!mapping || mapping->pages.mapped == mapping->pages.wanted.length ||
        !ar_key_read(channel->peer->directory, mapping->key, &grant) ||
        grant.version != mapping->version)
        return;
    /* Adopted pages are all present, and mapping them at once spares a fault for each. */
    if (!ar_peer_pages_add(&mapping->pages, &answer->pages.piece, fd, grant.flags & AR_KEY_ADOPTED))
        ar_peer_pages_unmap(&mapping->pages);
    else if (mapping->pages.mapped == mapping->pages.wanted.length)
        views->by_key[(mapping->key >> 8) % AR_VIEWS].record = NULL;
    else if (!ask_for_next_piece(channel, mapping))
        unmap(views, mapping);
}

void ar_views_drop_withdrawn(struct ar_peer *peer)
{
    const uint32_t withdrawals = peer->directory->withdrawals;
    struct ar_channel *channel;

    if (withdrawals == peer->withdrawals_seen)
        return;
    peer->withdrawals_seen = withdrawals;
    for (uint64_t after = 0; (channel = ar_registry_find(after, ar_channel_is_with, peer));) {
        struct ar_engine *engine = ar_channel_enter(channel);

        if (engine && channel->views)
            drop_stale_mappings(channel);
        if (engine)
            ar_engine_leave(engine);
        after = channel->serial;
        ar_channel_release(channel);
    }
}

static bool is_any(const struct ar_channel *channel, const void *unused)
{
    (void)channel;
    (void)unused;
    return true;
}

void ar_direct_take_pages(const struct ar_peer *peer, const struct ar_message *answer, int fd)
{
    struct ar_channel *channel = ar_registry_find(answer->pages.channel - 1, is_any, NULL);

    if (!channel)
        return;
    struct ar_engine *engine = channel->serial == answer->pages.channel && channel->peer == peer
                                   ? ar_channel_enter(channel)
                                   : NULL;
    if (engine) {
        map_piece(channel, answer, fd);
        ar_engine_leave(engine);
    }
    ar_channel_release(channel);
}
