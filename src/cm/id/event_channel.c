#include "cm/id/event_channel.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/log.h"
#include "base/shortage.h"
#include "base/sys.h"

/* A key is MARK (16) | generation (8) | serial (40), in nanoseconds. */
#define MARK UINT64_C(0x41ca)
#define MARK_SHIFT 48
#define SERIAL_BITS 40

/* <linux/timerfd.h> cannot stand beside <sys/timerfd.h>. */
#define SET_TICKS _IOW('T', 0, uint64_t)

static uint64_t own_prefix(void)
{
    return MARK << (MARK_SHIFT - SERIAL_BITS) | (uint8_t)ar_process.generation;
}

uint64_t ar_cm_channel_key(int fd)
{
    const int saved_errno = errno;
    struct itimerspec time = {0};

    timerfd_gettime(fd, &time);
    errno = saved_errno;

    const uint64_t key =
        (uint64_t)time.it_interval.tv_sec * AR_SECOND + (uint64_t)time.it_interval.tv_nsec;
    return key >> MARK_SHIFT == MARK ? key : 0;
}

bool ar_cm_channel_key_is_inherited(uint64_t key)
{
    return key >> SERIAL_BITS != own_prefix();
}

/* It never expires if `expiry_ns` is 0. */
static void set_timer(int fd, uint64_t key, uint64_t expiry_ns)
{
    const struct itimerspec time = {ar_to_timespec(key), ar_to_timespec(expiry_ns)};

    timerfd_settime(fd, TFD_TIMER_ABSTIME, &time, NULL);
}

int ar_cm_event_channel_open(struct ar_cma *cma, int flags)
{
    const int fd =
        timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | (flags & O_NONBLOCK ? TFD_NONBLOCK : 0));

    if (fd >= 0)
        set_timer(fd, own_prefix() << SERIAL_BITS | cma->channels_opened++, 0);
    return fd;
}

struct ar_cm_event_channel *ar_cm_event_channel_find(struct ar_cma *cma, uint64_t key)
{
    return ar_cm_table_owner(ar_cm_table_find(&cma->channels_by_key, key),
                             offsetof(struct ar_cm_event_channel, by_key));
}

struct ar_cm_event_channel *ar_cm_event_channel_create(struct ar_cma *cma, int fd, uint64_t key)
{
    struct ar_cm_event_channel *channel = calloc(1, sizeof(*channel));

    if (!channel)
        return NULL;
    channel->cma = cma;
    channel->fd = fd;
    ar_list_init(&channel->ids);
    ar_list_init(&channel->events);
    ar_list_append(&cma->channels, &channel->node);
    ar_cm_table_add(&cma->channels_by_key, &channel->by_key, key);
    return channel;
}

void ar_cm_event_channel_destroy(struct ar_cm_event_channel *channel)
{
    ar_cm_table_remove(&channel->by_key);
    ar_list_remove(&channel->node);
    free(channel);
}

struct search {
    uint64_t key;
    unsigned int first;
    unsigned int last;
};

static bool is_duplicate(int fd, const void *argument)
{
    const struct search *search = argument;

    return ((unsigned int)fd < search->first || (unsigned int)fd > search->last) &&
           ar_cm_channel_key(fd) == search->key;
}

bool ar_cm_event_channel_avoid(struct ar_cm_event_channel *channel, unsigned int first,
                               unsigned int last)
{
    channel->fd =
        ar_descriptor_find(is_duplicate, &(struct search){channel->by_key.key, first, last});
    return channel->fd >= 0;
}

static bool is_late(const struct ar_cm_event_channel *channel)
{
    return channel->late_until_ns && ar_now_ns() < channel->late_until_ns;
}

/* Makes the descriptor readable if there are events, and else not. */
static void show_events(struct ar_cm_event_channel *channel)
{
    const bool has_events = !ar_list_empty(&channel->events);
    const uint64_t key = channel->by_key.key;
    const uint64_t one = 1;

    /* The program may have closed it by a raw system call, and another file may have its number. */
    if (channel->fd < 0 ||
        (ar_cm_channel_key(channel->fd) != key &&
         !ar_cm_event_channel_avoid(channel, (unsigned int)channel->fd, (unsigned int)channel->fd)))
        return;
    /* Not every kernel has the ioctl. A timer does the same, but some microseconds later. */
    if (has_events && is_late(channel))
        set_timer(channel->fd, key, channel->late_until_ns);
    else if (!has_events || syscall(SYS_ioctl, channel->fd, SET_TICKS, &one))
        set_timer(channel->fd, key, has_events);
}

struct ar_cm_event *ar_cm_event_create(struct ar_cm_id *id, enum ar_cm_event_type type, int status)
{
    struct ar_cm_event *event = calloc(1, sizeof(*event));

    if (!event) {
        ar_explain("rdma_cm: cannot make an event: %s", ar_shortage(ENOMEM).text);
        return NULL;
    }
    event->id = id;
    event->response.uid = id->uid;
    event->response.id = ar_cm_id_handle(id);
    event->response.event = type;
    event->response.status = (uint32_t)status;
    return event;
}

void ar_cm_event_channel_push(struct ar_cm_event_channel *channel, struct ar_cm_event *event)
{
    const struct ar_cm_hooks *hooks = &channel->cma->agent->hooks;
    const uint64_t delay_ns =
        hooks->event_delay_ns ? hooks->event_delay_ns(event->response.event) : 0;

    if (ar_list_empty(&channel->events))
        channel->late_until_ns = delay_ns ? ar_now_ns() + delay_ns : 0;
    ar_list_append(&channel->events, &event->node);
    ar_list_append(&event->id->events, &event->id_node);
    show_events(channel);
}

static void unlink_event(struct ar_cm_event *event)
{
    ar_list_remove(&event->node);
    ar_list_remove(&event->id_node);
}

struct ar_cm_event *ar_cm_event_channel_pop(struct ar_cm_event_channel *channel)
{
    if (ar_list_empty(&channel->events) || is_late(channel))
        return NULL;

    struct ar_cm_event *event = ar_list_first(&channel->events, struct ar_cm_event, node);
    unlink_event(event);
    show_events(channel);
    return event;
}

void ar_cm_event_channel_withdraw(struct ar_cm_event_channel *channel, struct ar_cm_id *id,
                                  const struct ar_cm_group *group, struct ar_list *events)
{
    if (ar_list_empty(&id->events))
        return;
    ar_list_for_each(struct ar_cm_event, event, &id->events, id_node) {
        if (!group || event->group == group) {
            unlink_event(event);
            ar_list_append(events, &event->node);
        }
    }
    if (ar_list_empty(&channel->events))
        show_events(channel);
}
