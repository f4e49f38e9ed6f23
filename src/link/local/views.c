/* A channel's cache of the peer's keys, and of the pages that the peer has let it map. */
#include <stdlib.h>
#include <sys/stat.h>

#include "base/options.h"
#include "base/sys.h"
#include "core/share.h"
#include "link/local/direct.h"

/* Finding out whether memory is shared costs the owner more than a few copies do. */
enum {
    USES_BEFORE_ASKING = 4
};

static struct ar_peer_mapping *find_mapping(struct ar_views *views, uint32_t key, uint32_t version)
{
    for (uint32_t i = 0; i < views->mapping_count; i++)
        if (views->mappings[i].key == key && views->mappings[i].version == version)
            return &views->mappings[i];
    return NULL;
}

static void unmap(struct ar_views *views, struct ar_peer_mapping *mapping)
{
    if (mapping->pages.length)
        munmap(mapping->pages.local, mapping->pages.length);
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
        (grant.flags & (AR_KEY_WINDOW | AR_KEY_NULL)))
        return NULL;

    const struct ar_peer_mapping *mapping =
        grant.flags & AR_KEY_MAPPABLE ? find_mapping(channel->views, key, grant.version) : NULL;
    struct ar_view *view = &channel->views->by_key[(key >> 8) % AR_VIEWS];
    *view = (struct ar_view){.grant = grant, .record = ar_key_record(peer->directory, key)};
    if (mapping) {
        /* Only a corrupt record lets us write what it had us map read-only. */
        if (mapping->writable ||
            !(grant.flags & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)))
            view->pages = mapping->pages;
        view->uses = USES_BEFORE_ASKING;
    } else if (peer->is_self && !(grant.flags & IBV_ACCESS_ON_DEMAND) &&
               ar_options()->zerocopy != AR_OFF) {
        view->pages = (struct ar_pages){(char *)(uintptr_t)grant.host, grant.host, grant.length};
    }
    return view;
}

void ar_view_want_pages(struct ar_channel *channel, struct ar_view *view)
{
    struct ar_views *views = channel->views;
    const struct ar_view wanted = *view;
    struct ar_message question = {.type = AR_MESSAGE_ASK,
                                  .pages = {.channel = channel->serial,
                                            .key = view->grant.key,
                                            .version = view->grant.version}};

    if (!(view->grant.flags & AR_KEY_MAPPABLE) || view->uses >= USES_BEFORE_ASKING ||
        (++view->uses < USES_BEFORE_ASKING && !(view->grant.flags & AR_KEY_ADOPTED)) ||
        ar_options()->zerocopy == AR_OFF)
        return;
    drop_stale_mappings(channel);
    if (views->mapping_count == AR_MAPPINGS)
        unmap(views, &views->mappings[views->next_victim++ % AR_MAPPINGS]);
    /* Unmapping may have emptied this very place, which the caller still uses. */
    *view = wanted;
    if (!ar_peer_send(channel->peer, &question, -1))
        return;
    view->uses = USES_BEFORE_ASKING;
    views->mappings[views->mapping_count++] =
        (struct ar_peer_mapping){.key = view->grant.key, .version = view->grant.version};
}

void ar_views_free(struct ar_channel *channel)
{
    while (channel->views && channel->views->mapping_count)
        unmap(channel->views, &channel->views->mappings[0]);
    free(channel->views);
    channel->views = NULL;
}

/* Private memory stays private, so nobody need ask again. */
static void mark_unmappable(const struct ar_grant *region)
{
    ar_keys_lock();
    if (ar_key_record(ar_published.directory, region->key)->version == region->version)
        ar_key_clear_flags(region->key, AR_KEY_MAPPABLE);
    ar_keys_unlock();
}

void ar_direct_answer(const struct ar_peer *peer, struct ar_message *question)
{
    struct ar_grant region;
    struct ar_share share = {.fd = -1};

    if (!ar_key_read_own(question->pages.key, &region) || region.version != question->pages.version)
        return;
    if (!ar_share_find(&region, &share)) {
        if (!share.inode)
            mark_unmappable(&region);
        return;
    }
    question->type = AR_MESSAGE_GRANT;
    question->pages.inode = share.inode;
    question->pages.offset = share.offset;
    question->pages.host = share.host;
    question->pages.length = share.length;
    ar_peer_send(peer, question, share.fd);
    if (!share.borrowed)
        ar_sys_close(share.fd);
}

static void map_pages(struct ar_channel *channel, const struct ar_message *answer, int fd)
{
    struct ar_peer_mapping *mapping =
        channel->views ? find_mapping(channel->views, answer->pages.key, answer->pages.version)
                       : NULL;
    struct ar_grant grant;
    struct stat status;

    if (!mapping || mapping->pages.length ||
        !ar_key_read(channel->peer->directory, mapping->key, &grant) || fstat(fd, &status) ||
        status.st_ino != answer->pages.inode ||
        !ar_range_within(answer->pages.offset, answer->pages.length, 0,
                         ar_align_up((uint64_t)status.st_size, ar_page_size())))
        return;

    /* Adopted pages are all present, and mapping them at once spares a fault for each. */
    const int flags = MAP_SHARED | (grant.flags & AR_KEY_ADOPTED ? MAP_POPULATE : 0);
    const int protection = PROT_READ | (grant.flags & IBV_ACCESS_LOCAL_WRITE ? PROT_WRITE : 0);
    char *local =
        mmap(NULL, answer->pages.length, protection, flags, fd, (off_t)answer->pages.offset);
    if (local == MAP_FAILED)
        return;
    ar_sys_madvise((uintptr_t)local, answer->pages.length, MADV_DONTFORK);
    mapping->writable = protection & PROT_WRITE;
    mapping->pages = (struct ar_pages){local, answer->pages.host, answer->pages.length};
    channel->views->by_key[(mapping->key >> 8) % AR_VIEWS].record = NULL;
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
        map_pages(channel, answer, fd);
        ar_engine_leave(engine);
    }
    ar_channel_release(channel);
}
