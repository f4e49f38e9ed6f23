#include "link/local/channel_fds.h"

#include <sys/resource.h>

#include "base/sys.h"
#include "link/local/pair_table.h"
#include "link/local/state.h"
#include "link/local/turn.h"

static void forget(const struct ar_ring_pair *pair, struct ar_channel_fd *entry)
{
    if (!entry->is_used)
        return;
    ar_sys_close(entry->fd);
    entry->is_used = false;
    ar_local_link_of(pair->peer->device)->channel_fd_count--;
}

static void ask(const struct ar_ring_pair *pair, struct ar_channel_fd *entry, uint32_t bell,
                uint32_t id)
{
    struct ar_message message = {.type = AR_MESSAGE_ASK_CHANNEL,
                                 .channel = {pair->serial, bell, id}};
    const uint32_t count = ++ar_local_link_of(pair->peer->device)->channel_fd_count;
    struct rlimit limit;

    *entry = (struct ar_channel_fd){true, (uint16_t)bell, id, -1};
    if (count > AR_MOST_CHANNEL_FDS || getrlimit(RLIMIT_NOFILE, &limit) ||
        count > limit.rlim_cur / AR_CHANNEL_FD_SHARE || !ar_peer_send(pair->peer, &message))
        forget(pair, entry);
}

int ar_channel_fd_find(struct ar_ring_pair *pair, uint32_t bell, uint32_t id)
{
    struct ar_channel_fd *unused = NULL;

    for (size_t i = 0; i < ar_countof(pair->channel_fds); i++) {
        struct ar_channel_fd *entry = &pair->channel_fds[i];

        if (entry->is_used && entry->bell == bell && entry->id == id)
            return entry->fd;
        if (entry->is_used && pair->peer->directory->channels[entry->bell].id != entry->id)
            forget(pair, entry);
        if (!entry->is_used)
            unused = entry;
    }
    if (unused && (++pair->channel_misses > AR_MISSES_BEFORE_ASKING ||
                   ar_local_link_of(pair->peer->device)->channel_fd_count < AR_EAGER_CHANNEL_FDS))
        ask(pair, unused, bell, id);
    return -1;
}

void ar_channel_fds_close(struct ar_ring_pair *pair)
{
    for (size_t i = 0; i < ar_countof(pair->channel_fds); i++)
        forget(pair, &pair->channel_fds[i]);
}

bool ar_channel_fd_lend(struct ar_peer *peer, struct ar_message *message)
{
    struct ar_device *device = peer->device;
    const uint32_t bell = message->channel.bell % AR_CHANNEL_BELLS;
    struct ar_message reply = {.type = AR_MESSAGE_CHANNEL, .channel = message->channel};
    int error = 0;

    pthread_mutex_lock(&device->lock);
    if (device->channel_fds[bell] && device->directory->channels[bell].id == message->channel.id)
        error = ar_peer_lend(peer, &reply, (const int[]){device->channel_fds[bell] - 1, -1});
    pthread_mutex_unlock(&device->lock);
    return error != EAGAIN;
}

void ar_channel_fd_take(const struct ar_peer *peer, const struct ar_message *reply, int fd)
{
    struct ar_ring_pair *pair = ar_pair_table_enter(peer, reply->channel.pair);

    if (!pair)
        return;
    for (size_t i = 0; i < ar_countof(pair->channel_fds); i++) {
        struct ar_channel_fd *entry = &pair->channel_fds[i];

        if (entry->is_used && entry->fd < 0 && entry->bell == reply->channel.bell &&
            entry->id == reply->channel.id)
            entry->fd = ar_own_fd(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    }
    ar_pair_table_leave(pair);
}
