/* A queue of events behind a descriptor that is readable while the queue is not empty. */
#pragma once

#include <infiniband/verbs.h>
#include <pthread.h>

#include "base/list.h"

struct ar_queued_event;

/* The part of a CQ, QP or SRQ that knows its events in one queue. Zero-initialise it. */
struct ar_event_source {
    uint32_t delivered;            /* those that the program has taken */
    struct ar_queued_event *first; /* of those that wait; NULL if none does */
    struct ar_queued_event *last;
};

struct ar_event_queue {
    int fd;
    pthread_mutex_t lock;
    struct ar_list events;
    _Atomic uint32_t length;
    uint32_t readers; /* threads that may be about to read `fd` */
    bool closing;     /* with its context: nobody will acknowledge anything any more */
    bool is_closed;
    _Atomic uint32_t holders;
    void *owner;
};

/*
 * With an adapter, a thread that waits for an event is inside read(2), and does not mind if the
 * context or channel is destroyed meanwhile. So a waiter holds the queue, as its creator does, and
 * the last to release it frees `owner`, the allocation that it lies in.
 */
int ar_event_queue_init(struct ar_event_queue *queue, void *owner);
void ar_event_queue_close(struct ar_event_queue *queue);
void ar_event_queue_hold(struct ar_event_queue *queue);
/* Takes a struct ar_event_queue, as a handler for pthread_cleanup_push(). Keeps errno. */
void ar_event_queue_release(void *queue);

/* `source` is NULL for an event that is about no object. */
void ar_event_queue_push(struct ar_event_queue *queue, struct ar_event_source *source,
                         struct ibv_async_event event);

/* Parts of pushing and taking, for a queue that peers signal too. These three with the lock. */
bool ar_event_queue_add(struct ar_event_queue *queue, struct ar_event_source *source,
                        struct ibv_async_event event);
bool ar_event_queue_pop(struct ar_event_queue *queue, struct ibv_async_event *event);
/* Takes one from the descriptor's count, without waiting. False if it cannot. */
bool ar_event_queue_withdraw(const struct ar_event_queue *queue);
/* The same as read(2) would, with the lock let go meanwhile. */
bool ar_event_queue_wait(struct ar_event_queue *queue);

/* Waits as read(2) on the descriptor would. Returns 0, or -1 and errno. */
int ar_event_queue_take(struct ar_event_queue *queue, struct ibv_async_event *event);

/* For the explanation of a long wait. */
struct ar_event_calls {
    const char *destroying;
    const char *acknowledging;
};
#define AR_ASYNC_CALLS(destroying) ((struct ar_event_calls){destroying, "ibv_ack_async_event"})

/* Drops the source's queued events, and waits until `*acknowledged` covers the delivered ones. */
void ar_event_queue_retire(struct ar_event_queue *queue, struct ar_event_source *source,
                           pthread_mutex_t *mutex, pthread_cond_t *condition,
                           const uint32_t *acknowledged, struct ar_event_calls calls);
