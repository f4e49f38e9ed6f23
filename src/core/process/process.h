/*
 * The process: what its devices have in common, which is the address space and the progress
 * thread. It is the one root of the library's state, for the hooks of libc, which have no context.
 */
#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <sys/types.h>

#include "base/heap.h"
#include "base/intervals.h"
#include "base/list.h"
#include "base/options.h"

struct ar_backing;
struct ar_device;
struct ar_mcast_attachment;

enum {
    AR_MAX_ADOPTIONS = 64,
    AR_NEW_REGIONS = 16,
    AR_HUGE_PAGE_TALLIES = 4096, /* each for 2 MiB, so a working set of 8 GiB fits */
};

/* A descriptor that the progress thread waits for. */
struct ar_watch {
    int fd;
    void (*ready)(struct ar_watch *watch, uint32_t epoll_events);
};

/* A job for the progress thread. Zero-initialise it, and set `run`. */
struct ar_task {
    void (*run)(struct ar_task *task);
    struct ar_heap_node node; /* its key is the deadline */
};

/* Work that peers announce in shared memory. They wake the thread only if it sleeps. */
struct ar_work_source {
    bool (*serve)(struct ar_work_source *source); /* true if there was any */
    const _Atomic uint64_t *pending;
    _Atomic uint32_t *sleep_epoch; /* odd while the thread sleeps, and different for each sleep */
    struct ar_work_source *next;
};

/* progress.c */
struct ar_progress {
    _Atomic bool running;
    _Atomic pid_t thread_id; /* set once it has left the start-up code of libc and any sanitizer */
    pthread_t thread;
    int epoll_fd;
    struct ar_watch wake;
    struct ar_watch timer;   /* a timerfd, so that setting a deadline wakes nobody before it */
    pthread_mutex_t working; /* held by the thread except while it waits */
    _Atomic uint32_t pausers;
    _Atomic uint32_t watch_changes; /* publishes a watch to the thread so that sanitizers see it */
    pthread_mutex_t task_lock;
    struct ar_heap tasks;
    uint64_t sleeps_until_ns; /* 0 while the thread will look at the tasks before it sleeps */
    uint64_t timer_ns;        /* what the timer was last set to */
    _Atomic uint32_t sleep_epoch;
    _Atomic uint32_t rounds; /* a futex, for the threads that make way */
    _Atomic bool is_awaited;
    struct ar_work_source *_Atomic sources;
    struct robust_list_head robust_futexes;
    struct ar_task change_cpu;
    uint64_t changed_cpu_ns;
};

/* memory/backing.c: the regions of all devices, by address. */
struct ar_region_index {
    pthread_mutex_t lock;
    uint64_t saved_sigmask; /* the signals that the lock's holder had blocked before */
    struct ar_interval *regions;
    struct ar_interval *pins;
    /* Added to `regions` at the next locking, so a short-lived region costs no system call. */
    struct ar_backing *_Atomic new_regions[AR_NEW_REGIONS];
    _Atomic uint64_t last_serial;
    _Atomic pid_t owner;       /* a child of vfork or of a raw clone must leave the keys alone */
    _Atomic uint32_t draining; /* threads that still wait for the copies to some range */
    _Atomic uint32_t pin_count;
    _Atomic uint32_t count;          /* the hooks have nothing to do while it is 0 */
    _Atomic uint32_t remapped_count; /* while 0, accesses to windows skip the lookup */
    _Atomic uint32_t changes;        /* times that any region was pinned or lost pages */
};

/* memory/adopt.c. The hooks read the atomic fields without the lock. */
struct ar_adoptions {
    pthread_mutex_t lock;
    struct ar_adoption {
        _Atomic uint32_t key; /* 0 while the slot is free */
        int fd;
        struct ar_device *_Atomic device;
        uint64_t inode;
        _Atomic uintptr_t va;
        _Atomic size_t length;
    } slots[AR_MAX_ADOPTIONS];
    _Atomic uint32_t live_count;
    _Atomic pid_t owner; /* a child can call the hooks before it has been reset */
};

/* huge_pages.c */
struct ar_huge_pages {
    _Atomic uint64_t tallies[AR_HUGE_PAGE_TALLIES];
    _Atomic bool unavailable;
    _Atomic uint64_t rests_until_ns;
    size_t cursor;
    struct ar_task collapse;
};

struct ar_process {
    uint32_t generation; /* counts forks: an object that is stamped with another is inherited */
    struct ar_device *_Atomic devices;
    struct ar_interval *bufs;
    void *_Atomic allocations;        /* from ar_process_allocate() */
    _Atomic bool has_adopted;         /* until then the hooks need not look for adopted pages */
    _Atomic bool adoption_left_bytes; /* an undone adoption's file may hold more than zeros */

    /* A forked child starts with zeros from here on. */
    pthread_mutex_t starting;
    pthread_mutex_t bufs_lock;
    pthread_mutex_t keys_lock;
    struct ar_progress progress;
    _Atomic uint32_t polled_engines; /* of all devices: each has a tick to run */
    struct ar_task last_thread_check;
    _Atomic uint64_t last_thread_pause_ns;
    struct ar_region_index region_index;
    struct ar_adoptions adoptions;
    struct ar_huge_pages huge_pages;
    _Atomic uint32_t responder_resources[AR_MAX_DEVICES]; /* that QPs hold, by device */
    pthread_mutex_t attachments_lock;
    struct ar_mcast_attachment *attachments; /* of all devices */
};

extern struct ar_process ar_process;

/*
 * Zeroed memory that starts at a cache line and is never freed, not even by a forked child, whose
 * inherited objects still point into it. Pages that are not touched cost nothing. NULL on failure.
 */
void *ar_process_allocate(size_t size);
