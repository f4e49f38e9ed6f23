/*
 * Keeps modules consistent across fork. A child cannot use what its parent built (threads are
 * gone, shared memory is the parent's), so each module drops its state there and starts afresh.
 */
#pragma once

#include <pthread.h>
#include <stdint.h>

/* The order in which locks nest, outermost first. `prepare` runs in this order. */
enum ar_fork_rank {
    AR_FORK_PRELOAD,
    AR_FORK_PROGRESS,
    AR_FORK_PROBE,
    AR_FORK_CM,
    AR_FORK_DEVICE,
    AR_FORK_MEMORY,
    AR_FORK_LINK,
    AR_FORK_LEAF,
};

struct ar_fork_hook {
    enum ar_fork_rank rank;
    pthread_mutex_t *lock; /* held across the fork, if not NULL */
    void (*prepare)(void); /* runs with the lock held; may be NULL */
    void (*parent)(void);  /* runs after the fork, before the locks are released; may be NULL */
    void (*child)(void);   /* runs once every lock is free again, innermost rank first */
    struct ar_fork_hook *next;
};

/* Registers a hook of static lifetime. A second call with the same hook does nothing. */
void ar_fork_register(struct ar_fork_hook *hook);

/* Differs between a process and its forked child: an object stamped with another is inherited. */
extern uint32_t ar_fork_generation;
