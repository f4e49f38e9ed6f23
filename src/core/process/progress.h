/*
 * The progress thread does what a passive or sleeping process owes its peers. It waits for
 * descriptors and deadlines, and runs callbacks one at a time, inside no engine. They must not
 * block.
 */
#pragma once

#include "core/process/process.h"

/* A robust futex: the kernel sets FUTEX_OWNER_DIED in it as the process ends or execs. */
struct ar_life {
    struct robust_list entry;
    _Atomic uint32_t futex;
};

/* These four under ar_process.starting. */
int ar_progress_start(void);
/* Applies --affinity. `interface` is the one to be near. */
void ar_progress_place(const char *interface);
void ar_progress_add_source(struct ar_work_source *source);
void ar_progress_tie_life(struct ar_life *life);

void ar_progress_wake(void);

/* Keeps the thread from touching any memory. Call it holding no other lock. */
void ar_progress_pause(void);
void ar_progress_resume(void);

/*
 * On the thread itself: moves it to another CPU that it may use, once it is outside the engine.
 * Linux often wakes it on the waker's CPU although another is idle, above all in a virtual machine.
 */
void ar_progress_change_cpu(void);

/* Adds a watch, or changes its level-triggered events. Returns 0 or an errno value. */
int ar_progress_watch(struct ar_watch *watch, uint32_t epoll_events);

/*
 * The callback may still run once, for an event that was already fetched. Tasks run between
 * batches of events, so a task is the safe place to free the watch and close its descriptor.
 */
void ar_progress_unwatch(struct ar_watch *watch);

/* Runs the task once, at the deadline (0: at once) or at an earlier one that it already has. */
void ar_task_schedule(struct ar_task *task, uint64_t deadline_ns);
