#include "cm/channel.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/sys.h"
#include "cm/cm.h"
#include "cm/id.h"
#include "cm/lock.h"

static struct ar_list channels = AR_LIST_INIT(channels);
static struct ar_cm_table by_pipe;
static AR_THREAD_LOCAL uint64_t last_opened;

uint64_t ar_cm_pipe_key(int fd)
{
    struct stat status;

    if (syscall(SYS_fstat, fd, &status) != 0 || !S_ISFIFO(status.st_mode))
        return 0;
    return status.st_ino ^ (uint64_t)status.st_dev << 32;
}

bool ar_cm_just_opened(int fd)
{
    return last_opened && ar_cm_pipe_key(fd) == last_opened;
}

struct ar_cm_channel *ar_cm_channel_find(uint64_t pipe_key)
{
    struct ar_cm_entry *entry = ar_cm_table_find(&by_pipe, pipe_key);

    return entry ? ar_container_of(entry, struct ar_cm_channel, by_pipe) : NULL;
}

static void release_channel(struct ar_task *task)
{
    free(ar_container_of(task, struct ar_cm_channel, release));
}

static void destroy_channel(struct ar_cm_channel *channel)
{
    ar_progress_unwatch(&channel->watch);
    ar_sys_close(channel->watch.fd);
    channel->watch.fd = -1;
    ar_list_for_each(struct ar_cm_id, id, &channel->ids, node)
        ar_cm_id_destroy(id);
    ar_cm_table_remove(&channel->by_pipe);
    ar_list_remove(&channel->node);
    ar_task_schedule(&channel->release, 0);
}

static void notice_close(struct ar_watch *watch, uint32_t events)
{
    (void)events;
    ar_cm_lock();
    if (watch->fd >= 0)
        destroy_channel(ar_container_of(watch, struct ar_cm_channel, watch));
    ar_cm_unlock();
}

void ar_cm_channels_reap(void)
{
    ar_list_for_each(struct ar_cm_channel, channel, &channels, node) {
        struct pollfd end = {.fd = channel->watch.fd};

        if (syscall(SYS_ppoll, &end, 1, &(struct timespec){0}, NULL, 0) == 1)
            destroy_channel(channel);
    }
}

static int open_pipe(int ends[2])
{
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) == 0)
        return 0;
    ar_cm_channels_reap();
    return pipe2(ends, O_CLOEXEC | O_NONBLOCK) == 0 ? 0 : errno;
}

int ar_cm_channel_create(int flags, int *fd)
{
    int ends[2] = {-1, -1};
    struct ar_cm_channel *channel = calloc(1, sizeof(*channel));
    int error = channel ? open_pipe(ends) : ENOMEM;

    if (!error) {
        ends[1] = ar_keep_fd(ends[1]);
        channel->watch = (struct ar_watch){.fd = ends[1], .ready = notice_close};
        error = ar_progress_watch(&channel->watch, EPOLLERR);
    }
    if (error) {
        ar_sys_close(ends[0]);
        ar_sys_close(ends[1]);
        free(channel);
        return ar_refuse(error,
                         "rdma_cm: cannot make an event channel, which takes two "
                         "descriptors: %s",
                         strerror(error));
    }
    syscall(SYS_fcntl, ends[0], F_SETFL, flags & O_NONBLOCK);
    channel->release.run = release_channel;
    ar_list_init(&channel->ids);
    ar_list_init(&channel->events);
    ar_list_append(&channels, &channel->node);
    last_opened = ar_cm_pipe_key(ends[0]);
    ar_cm_table_add(&by_pipe, &channel->by_pipe, last_opened);
    *fd = ends[0];
    return 0;
}

/*
 * A full pipe is topped up as events are taken. No SIGPIPE can reach the program: its own threads
 * queue events only on the channel that they are using, and any other thread blocks the signal.
 */
static void add_tokens(struct ar_cm_channel *channel)
{
    while (channel->tokens < channel->event_count && ar_sys_write(channel->watch.fd, "", 1) == 1)
        channel->tokens++;
}

/* The program's end may block, so this reads through one of its own. */
static void remove_tokens(struct ar_cm_channel *channel)
{
    char buffer[256];

    if (channel->tokens <= channel->event_count || channel->watch.fd < 0)
        return;
    snprintf(buffer, sizeof(buffer), "/proc/thread-self/fd/%d", channel->watch.fd);
    const int fd = ar_sys_open(buffer, O_RDONLY | O_NONBLOCK);
    while (fd >= 0 && channel->tokens > channel->event_count) {
        const ssize_t taken =
            ar_sys_read(fd, buffer, ar_min(sizeof(buffer), channel->tokens - channel->event_count));

        if (taken <= 0)
            break;
        channel->tokens -= (uint32_t)taken;
    }
    ar_sys_close(fd);
}

void ar_cm_channel_push(struct ar_cm_channel *channel, struct ar_cm_event *event)
{
    ar_list_append(&channel->events, &event->node);
    channel->event_count++;
    event->id->events_queued++;
    add_tokens(channel);
}

static void unlink_event(struct ar_cm_channel *channel, struct ar_cm_event *event)
{
    ar_list_remove(&event->node);
    channel->event_count--;
    event->id->events_queued--;
}

struct ar_cm_event *ar_cm_channel_pop(struct ar_cm_channel *channel)
{
    if (channel->tokens)
        channel->tokens--;
    if (!channel->event_count)
        return NULL;

    struct ar_cm_event *event = ar_list_first(&channel->events, struct ar_cm_event, node);
    unlink_event(channel, event);
    add_tokens(channel);
    return event;
}

void ar_cm_channel_withdraw(struct ar_cm_channel *channel, const struct ar_cm_id *id,
                            const struct ar_cm_group *group, struct ar_list *events)
{
    ar_list_for_each(struct ar_cm_event, event, &channel->events, node) {
        if (!id->events_queued)
            break;
        if (event->id == id && (!group || event->group == group)) {
            unlink_event(channel, event);
            ar_list_append(events, &event->node);
        }
    }
    remove_tokens(channel);
}

/* They stay in the table, so that their use in the child gets an explanation. */
void ar_cm_channels_forget(void)
{
    ar_list_for_each(struct ar_cm_channel, channel, &channels, node) {
        ar_sys_close(channel->watch.fd);
        channel->watch.fd = -1;
    }
    ar_list_init(&channels);
}
