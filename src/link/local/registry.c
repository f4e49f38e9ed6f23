#include <stdlib.h>

#include "base/sys.h"
#include "link/local/channel.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ar_list channels = AR_LIST_INIT(channels); /* in order of their serials */
static uint64_t last_serial;
static _Atomic uint32_t count;

/* The lock is not held across a fork: an allocator's munmap may want it under a lock of its own. */
static void forget_channels(void)
{
    pthread_mutex_init(&lock, NULL);
    ar_list_init(&channels);
    count = 0;
}

void ar_registry_add(struct ar_channel *channel)
{
    static struct ar_fork_hook hook = {.rank = AR_FORK_LINK, .child = forget_channels};

    ar_fork_register(&hook);
    pthread_mutex_lock(&lock);
    channel->serial = ++last_serial;
    channel->references = 1;
    ar_list_append(&channels, &channel->registry_node);
    count++;
    pthread_mutex_unlock(&lock);
}

void ar_registry_remove(struct ar_channel *channel)
{
    pthread_mutex_lock(&lock);
    ar_list_remove(&channel->registry_node);
    count--;
    pthread_mutex_unlock(&lock);
    ar_channel_release(channel);
}

struct ar_channel *ar_registry_find(uint64_t after,
                                    bool (*matches)(const struct ar_channel *, const void *),
                                    const void *argument)
{
    struct ar_channel *found = NULL;

    if (!count)
        return NULL;
    pthread_mutex_lock(&lock);
    ar_list_for_each(struct ar_channel, channel, &channels, registry_node) {
        if (channel->serial > after && matches(channel, argument)) {
            found = channel;
            found->references++;
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

void ar_channel_memory_release(struct ar_channel_memory *memory, const struct ar_peer *peer)
{
    if (!peer->is_self || !atomic_exchange(&memory->has_two_users, false))
        munmap(memory, sizeof(*memory));
}

static void dispose(struct ar_task *task)
{
    struct ar_channel *channel = ar_container_of(task, struct ar_channel, disposal);

    ar_channel_memory_release(channel->memory, channel->peer);
    ar_peer_release(channel->peer);
    free(channel->bounce);
    free(channel);
}

void ar_channel_release(struct ar_channel *channel)
{
    if (--channel->references == 0)
        dispose(&channel->disposal);
}

void ar_channel_release_later(struct ar_channel *channel)
{
    if (--channel->references)
        return;
    channel->disposal.run = dispose;
    ar_task_schedule(&channel->disposal, 0);
}

struct ar_engine *ar_channel_enter(const struct ar_channel *channel)
{
    struct ar_engine *engine;

    while ((engine = channel->engine)) {
        ar_engine_enter_any(engine);
        if (channel->engine == engine)
            break;
        ar_engine_leave(engine);
    }
    return engine;
}
