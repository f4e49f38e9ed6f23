#include "core/device/event_queue.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

#include "base/log.h"
#include "base/sys.h"

struct queued_event {
    struct ar_list node;
    struct ar_event_source *source;
    struct ibv_async_event event;
};

int ar_event_queue_init(struct ar_event_queue *queue)
{
    queue->fd = ar_own_public_fd(eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE));
    if (queue->fd < 0)
        return errno;
    pthread_mutex_init(&queue->lock, NULL);
    ar_list_init(&queue->events);
    queue->length = 0;
    queue->readers = 0;
    return 0;
}

void ar_event_queue_destroy(struct ar_event_queue *queue)
{
    ar_list_for_each(struct queued_event, queued, &queue->events, node)
        free(queued);
    pthread_mutex_destroy(&queue->lock);
    ar_sys_close(queue->fd);
}

bool ar_event_queue_add(struct ar_event_queue *queue, struct ar_event_source *source,
                        struct ibv_async_event event)
{
    struct queued_event *queued = malloc(sizeof(*queued));

    if (!queued) {
        ar_explain("out of memory: an event was lost");
        return false;
    }
    queued->source = source;
    queued->event = event;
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

    struct queued_event *queued = ar_list_first(&queue->events, struct queued_event, node);
    ar_list_remove(&queued->node);
    queue->length--;
    if (queued->source)
        queued->source->delivered++;
    *event = queued->event;
    free(queued);
    return true;
}

bool ar_event_queue_wait(struct ar_event_queue *queue)
{
    uint64_t one;

    queue->readers++;
    pthread_mutex_unlock(&queue->lock);
    const bool has_count = read(queue->fd, &one, sizeof(one)) >= 0;
    pthread_mutex_lock(&queue->lock);
    queue->readers--;
    return has_count;
}

int ar_event_queue_take(struct ar_event_queue *queue, struct ibv_async_event *event)
{
    bool has_count;

    pthread_mutex_lock(&queue->lock);
    /* The eventfd can count an event that was dropped when its object was destroyed. */
    do
        has_count = ar_event_queue_wait(queue);
    while (has_count && !ar_event_queue_pop(queue, event));
    pthread_mutex_unlock(&queue->lock);
    return has_count ? 0 : -1;
}

bool ar_event_queue_withdraw(const struct ar_event_queue *queue)
{
    uint64_t one;
    const struct iovec count = {&one, sizeof(one)};
    struct pollfd descriptor = {.fd = queue->fd, .events = POLLIN};
    struct timespec no_time = {0};

    if (syscall(SYS_preadv2, queue->fd, &count, 1L, -1L, -1L, RWF_NOWAIT) >= 0)
        return true;
    /* Older kernels and some sandboxes refuse that. A reader will take the count itself. */
    return errno != EAGAIN && !queue->readers &&
           syscall(SYS_ppoll, &descriptor, 1L, &no_time, NULL, 0L) > 0 &&
           ar_sys_read(queue->fd, &one, sizeof(one)) > 0;
}

void ar_event_queue_retire(struct ar_event_queue *queue, const struct ar_event_source *source,
                           pthread_mutex_t *mutex, pthread_cond_t *condition,
                           const uint32_t *acknowledged)
{
    pthread_mutex_lock(&queue->lock);
    ar_list_for_each(struct queued_event, queued, &queue->events, node) {
        if (queued->source == source) {
            ar_list_remove(&queued->node);
            free(queued);
            queue->length--;
            ar_event_queue_withdraw(queue);
        }
    }
    const uint32_t delivered = source->delivered;
    pthread_mutex_unlock(&queue->lock);

    pthread_mutex_lock(mutex);
    while (!queue->closing && (int32_t)(delivered - *acknowledged) > 0) {
        const struct timespec later = ar_to_timespec(ar_clock_ns(CLOCK_REALTIME) + 5 * AR_SECOND);

        if (pthread_cond_timedwait(condition, mutex, &later) == ETIMEDOUT)
            ar_log(AR_LOG_WARNING,
                   "destroying an object waits for %u of its events to be "
                   "acknowledged",
                   delivered - *acknowledged);
    }
    pthread_mutex_unlock(mutex);
}
