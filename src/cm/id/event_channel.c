#include "cm/id/event_channel.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/sys.h"

uint64_t ar_cm_pipe_key(int fd)
{
    struct stat status;

    if (syscall(SYS_fstat, fd, &status) != 0 || !S_ISFIFO(status.st_mode))
        return 0;
    return status.st_ino ^ (uint64_t)status.st_dev << 32;
}

struct ar_cm_event_channel *ar_cm_event_channel_find(struct ar_cma *cma, uint64_t pipe_key)
{
    return ar_cm_table_owner(ar_cm_table_find(&cma->channels_by_pipe, pipe_key),
                             offsetof(struct ar_cm_event_channel, by_pipe));
}

struct ar_cm_event_channel *ar_cm_event_channel_create(struct ar_cma *cma, int flags,
                                                       ar_cm_fd_handler *closed, int *fd)
{
    struct ar_cm_event_channel *channel = calloc(1, sizeof(*channel));
    int ends[2] = {-1, -1};
    const int write_end = channel ? ar_own_fd(pipe2(ends, O_CLOEXEC | O_NONBLOCK) ?: ends[1]) : -1;

    if (write_end < 0 || !(channel->write_end = ar_cm_fd_open(&cma->agent->loop, write_end,
                                                              EPOLLERR, closed, channel))) {
        ar_sys_close(ends[0]);
        free(channel);
        return NULL;
    }
    syscall(SYS_fcntl, ends[0], F_SETFL, flags & O_NONBLOCK);
    channel->cma = cma;
    ar_list_init(&channel->ids);
    ar_list_init(&channel->events);
    ar_list_append(&cma->channels, &channel->node);
    ar_cm_table_add(&cma->channels_by_pipe, &channel->by_pipe, ar_cm_pipe_key(ends[0]));
    *fd = ends[0];
    return channel;
}

struct ar_cm_event *ar_cm_event_create(struct ar_cm_id *id, enum ar_cm_event_type type, int status)
{
    struct ar_cm_event *event = calloc(1, sizeof(*event));

    if (!event) {
        ar_explain("rdma_cm: no memory for an event");
        return NULL;
    }
    event->id = id;
    event->response.uid = id->uid;
    event->response.id = ar_cm_id_handle(id);
    event->response.event = type;
    event->response.status = (uint32_t)status;
    return event;
}

/*
 * A full pipe is topped up as events are taken. The program may have closed its end, and a MAD can
 * bring one of its own threads here from ibv_poll_cq(). A pipe has no MSG_NOSIGNAL, so block
 * SIGPIPE, and discard the one that we raise unless the program had its own pending.
 */
static void add_tokens(struct ar_cm_event_channel *channel)
{
    const uint64_t sigpipe = UINT64_C(1) << (SIGPIPE - 1);
    uint64_t mask = 0;
    uint64_t pending = 0;

    if (channel->tokens >= channel->event_count)
        return;
    ar_sys_sigmask(SIG_BLOCK, &sigpipe, &mask);
    if (mask & sigpipe)
        syscall(SYS_rt_sigpending, &pending, sizeof(pending));
    while (channel->tokens < channel->event_count &&
           ar_sys_write(channel->write_end->watch.fd, "", 1) == 1)
        channel->tokens++;
    if (channel->tokens < channel->event_count && errno == EPIPE && !(pending & sigpipe))
        syscall(SYS_rt_sigtimedwait, &sigpipe, NULL, &(struct timespec){0}, sizeof(sigpipe));
    if (!(mask & sigpipe))
        ar_sys_sigmask(SIG_UNBLOCK, &sigpipe, NULL);
}

/* The program's read end may be a blocking one, so this opens another. */
static void remove_tokens(struct ar_cm_event_channel *channel)
{
    char buffer[256];

    if (channel->tokens <= channel->event_count || !channel->write_end)
        return;
    snprintf(buffer, sizeof(buffer), "/proc/thread-self/fd/%d", channel->write_end->watch.fd);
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

void ar_cm_event_channel_push(struct ar_cm_event_channel *channel, struct ar_cm_event *event)
{
    ar_list_append(&channel->events, &event->node);
    channel->event_count++;
    event->id->events_queued++;
    add_tokens(channel);
}

static void unlink_event(struct ar_cm_event_channel *channel, struct ar_cm_event *event)
{
    ar_list_remove(&event->node);
    channel->event_count--;
    event->id->events_queued--;
}

struct ar_cm_event *ar_cm_event_channel_pop(struct ar_cm_event_channel *channel)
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

void ar_cm_event_channel_withdraw(struct ar_cm_event_channel *channel, const struct ar_cm_id *id,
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
