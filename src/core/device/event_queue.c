#include "core/device/event_queue.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <sys/uio.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "base/tuning.h"

struct ar_queued_event {
    struct ar_list node;
    struct ar_event_source *source;
    struct ar_queued_event *next_of_source;
    struct ibv_async_event event;
};

/* The event must be the first of its source. */
static void drop(struct ar_event_queue *queue, struct ar_queued_event *queued)
{
    if (queued->source)
        queued->source->first = queued->next_of_source;
    ar_list_remove(&queued->node);
    queue->length--;
    free(queued);
}

int ar_event_queue_init(struct ar_event_queue *queue, void *owner)
{
    queue->fd = ar_own_public_fd(eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE));
    if (queue->fd < 0)
        return ar_refuse_for(errno, "cannot make a descriptor for events");
    pthread_mutex_init(&queue->lock, NULL);
    ar_list_init(&queue->events);
    queue->length = 0;
    queue->readers = 0;
    queue->holders = 1;
    queue->owner = owner;
    return 0;
}

void ar_event_queue_close(struct ar_event_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    ar_list_for_each(struct ar_queued_event, queued, &queue->events, node)
        drop(queue, queued);
    queue->is_closed = true;
    pthread_mutex_unlock(&queue->lock);
    ar_sys_close(queue->fd);
}

void ar_event_queue_hold(struct ar_event_queue *queue)
{
    queue->holders++;
}

void ar_event_queue_release(void *argument)
{
    struct ar_event_queue *queue = argument;
    const int saved_errno = errno;

    if (--queue->holders)
        return;
    pthread_mutex_destroy(&queue->lock);
    free(queue->owner);
    errno = saved_errno;
}

bool ar_event_queue_add(struct ar_event_queue *queue, struct ar_event_source *source,
                        struct ibv_async_event event)
{
    struct ar_queued_event *queued = malloc(sizeof(*queued));

    if (!queued) {
        ar_explain("an event was lost: %s", ar_shortage(ENOMEM).text);
        return false;
    }
    *queued = (struct ar_queued_event){.source = source, .event = event};
    if (source) {
        *(source->first ? &source->last->next_of_source : &source->first) = queued;
        source->last = queued;
    }
    ar_list_append(&queue->events, &queued->node);
    queue->length++;
    return true;
}

void ar_event_queue_push(struct ar_event_queue *queue, struct ar_event_source *source,
                         struct ibv_async_event event)
{
    const uint64_t one = 1;

    pthread_mutex_lock(&queue->lock);
    const bool added = ar_event_queue_add(queue, source, event);
    pthread_mutex_unlock(&queue->lock);
    /* After the unlock, or the thread that this wakes would first block on the lock. */
    if (added)
        ar_sys_write(queue->fd, &one, sizeof(one));
}

bool ar_event_queue_pop(struct ar_event_queue *queue, struct ibv_async_event *event)
{
    if (ar_list_empty(&queue->events))
        return false;

    struct ar_queued_event *queued = ar_list_first(&queue->events, struct ar_queued_event, node);
    if (queued->source)
        queued->source->delivered++;
    *event = queued->event;
    drop(queue, queued);
    return true;
}

static void forget_cancelled_reader(void *argument)
{
    struct ar_event_queue *queue = argument;

    pthread_mutex_lock(&queue->lock);
    queue->readers--;
    pthread_mutex_unlock(&queue->lock);
}

static bool read_count(struct ar_event_queue *queue)
{
    uint64_t one;
    volatile bool has_count;

    pthread_cleanup_push(forget_cancelled_reader, queue);
    has_count = read(queue->fd, &one, sizeof(one)) >= 0;
    pthread_cleanup_pop(false);
    return has_count;
}

bool ar_event_queue_wait(struct ar_event_queue *queue)
{
    if (!queue->is_closed) {
        queue->readers++;
        pthread_mutex_unlock(&queue->lock);
        const bool has_count = read_count(queue);
        pthread_mutex_lock(&queue->lock);
        queue->readers--;
        if (!has_count || !queue->is_closed)
            return has_count;
    }
    errno = EBADF;
    return false;
}

static bool wait_and_pop(struct ar_event_queue *queue, struct ibv_async_event *event)
{
    bool has_count;

    pthread_mutex_lock(&queue->lock);
    /* The eventfd can count an event that was dropped when its object was destroyed. */
    do
        has_count = ar_event_queue_wait(queue);
    while (has_count && !ar_event_queue_pop(queue, event));
    pthread_mutex_unlock(&queue->lock);
    return has_count;
}

int ar_event_queue_take(struct ar_event_queue *queue, struct ibv_async_event *event)
{
    volatile bool taken;

    ar_event_queue_hold(queue);
    pthread_cleanup_push(ar_event_queue_release, queue);
    taken = wait_and_pop(queue, event);
    pthread_cleanup_pop(true);
    return taken ? 0 : -1;
}

static bool read_without_waiting(int fd)
{
    uint64_t count;

    return syscall(SYS_preadv2, fd, &(struct iovec){&count, sizeof(count)}, 1L, -1L, -1L,
                   RWF_NOWAIT) >= 0;
}

/* gVisor takes RWF_NOWAIT, and then waits. Only a read that ends by itself can tell. */
static bool kernel_heeds_nowait(void)
{
    static _Atomic enum {
        UNKNOWN,
        HEEDS,
        IGNORES
    } kernel;

    if (kernel == UNKNOWN) {
        const int timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);

        if (timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 50 * AR_MS}, NULL) ==
            0)
            kernel = read_without_waiting(timer) ? IGNORES : HEEDS;
        ar_sys_close(timer);
    }
    return kernel == HEEDS;
}

bool ar_event_queue_withdraw(const struct ar_event_queue *queue)
{
    uint64_t one;

    /* A reader may take the count at any moment. If we cannot, it will. */
    if (queue->readers)
        return kernel_heeds_nowait() && read_without_waiting(queue->fd);
    return ar_sys_poll(queue->fd, POLLIN, 0) > 0 && ar_sys_read(queue->fd, &one, sizeof(one)) > 0;
}

void ar_event_queue_retire(struct ar_event_queue *queue, struct ar_event_source *source,
                           pthread_mutex_t *mutex, pthread_cond_t *condition,
                           const uint32_t *acknowledged, struct ar_event_calls calls)
{
    pthread_mutex_lock(&queue->lock);
    for (struct ar_queued_event *queued = source->first, *next; queued; queued = next) {
        next = queued->next_of_source;
        drop(queue, queued);
        ar_event_queue_withdraw(queue);
    }
    const uint32_t delivered = source->delivered;
    pthread_mutex_unlock(&queue->lock);

    const struct timespec limit = ar_to_timespec(ar_clock_ns(CLOCK_REALTIME) + AR_HANG_NS);
    pthread_mutex_lock(mutex);
    for (bool was_explained = false; !queue->closing && (int32_t)(delivered - *acknowledged) > 0;) {
        if (was_explained)
            pthread_cond_wait(condition, mutex);
        else if ((was_explained = pthread_cond_timedwait(condition, mutex, &limit) == ETIMEDOUT))
            ar_log(AR_LOG_WARNING, "%s waits for %u of its events to be acknowledged with %s",
                   calls.destroying, delivered - *acknowledged, calls.acknowledging);
    }
    pthread_mutex_unlock(mutex);
}
