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

void ar_event_queue_push(struct ar_event_queue *queue, struct ar_event_source *source,
                         struct ibv_async_event event)
{
    struct queued_event *queued = malloc(sizeof(*queued));
    const uint64_t one = 1;

    if (!queued) {
        ar_explain("out of memory: an event was lost");
        return;
    }
    queued->source = source;
    queued->event = event;
    pthread_mutex_lock(&queue->lock);
    ar_list_append(&queue->events, &queued->node);
    queue->length++;
    pthread_mutex_unlock(&queue->lock);
    /* After the unlock, or the thread that this wakes would first block on the lock. */
    ar_sys_write(queue->fd, &one, sizeof(one));
}

int ar_event_queue_take(struct ar_event_queue *queue, struct ibv_async_event *event)
{
    struct queued_event *queued = NULL;

    /* The eventfd can count an event that was dropped when its object was destroyed. */
    while (!queued) {
        uint64_t one;

        pthread_mutex_lock(&queue->lock);
        queue->readers++;
        pthread_mutex_unlock(&queue->lock);
        const bool has_count = read(queue->fd, &one, sizeof(one)) >= 0;
        pthread_mutex_lock(&queue->lock);
        queue->readers--;
        if (has_count && !ar_list_empty(&queue->events)) {
            queued = ar_list_first(&queue->events, struct queued_event, node);
            ar_list_remove(&queued->node);
            queue->length--;
            if (queued->source)
                queued->source->delivered++;
        }
        pthread_mutex_unlock(&queue->lock);
        if (!has_count)
            return -1;
    }
    *event = queued->event;
    free(queued);
    return 0;
}

/* Decrements the eventfd, with the lock. A reader may have done so already, so never block. */
static void withdraw_count(const struct ar_event_queue *queue)
{
    uint64_t one;
    const struct iovec count = {&one, sizeof(one)};
    struct pollfd descriptor = {.fd = queue->fd, .events = POLLIN};
    struct timespec no_time = {0};

    if (syscall(SYS_preadv2, queue->fd, &count, 1L, -1L, -1L, RWF_NOWAIT) >= 0 || errno == EAGAIN)
        return;
    /* Older kernels and some sandboxes refuse that. A reader will take the count itself. */
    if (!queue->readers && syscall(SYS_ppoll, &descriptor, 1L, &no_time, NULL, 0L) > 0)
        ar_sys_read(queue->fd, &one, sizeof(one));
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
            withdraw_count(queue);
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
