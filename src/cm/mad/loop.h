/*
 * The lock, descriptors and timers of one connection manager, and its only use of the progress
 * thread. The one lock guards every layer: callbacks run with it, and functions under cm/ expect it
 * held unless they say otherwise.
 */
#pragma once

#include <pthread.h>

#include "core/process/process.h"

#define AR_CM_RETRY_LOCK_NS (10 * AR_MS)

struct ar_cm_loop {
    pthread_mutex_t lock;
};

typedef void ar_cm_fd_handler(void *context, uint32_t epoll_events);

struct ar_cm_fd {
    struct ar_watch watch;
    struct ar_task release;
    bool is_closed;
    struct ar_cm_loop *loop;
    ar_cm_fd_handler *ready;
    void *context;
};

struct ar_cm_timer {
    struct ar_task task;
    struct ar_cm_loop *loop;
    void (*expired)(void *context);
    void *context;
};

/*
 * For callbacks. A program's call may hold the lock while it waits for its host, as for a proxy
 * that is stopped. So this gives up after a moment, and the callback comes back later.
 */
bool ar_cm_loop_try_lock(struct ar_cm_loop *loop);

/* Takes over an owned descriptor, even on failure: then NULL and errno. -1 passes through. */
struct ar_cm_fd *ar_cm_fd_open(struct ar_cm_loop *loop, int number, uint32_t epoll_events,
                               ar_cm_fd_handler *ready, void *context);

/* Changes the events; 0 for none. Returns 0 or an errno value. */
int ar_cm_fd_watch(struct ar_cm_fd *fd, uint32_t epoll_events);

/* The handler does not run again, so its context may be freed at once. */
void ar_cm_fd_close(struct ar_cm_fd *fd);

/* Fires once, at the deadline (0: at once) or at an earlier one that it already has. */
void ar_cm_timer_start(struct ar_cm_timer *timer, uint64_t deadline_ns);
