/*
 * The progress thread serves peers while the program computes or sleeps. It waits for descriptors
 * and deadlines, and runs callbacks one at a time, outside any engine. A callback that blocks holds
 * up all the others.
 */
#pragma once

#include "core/process/process.h"

/* The kernel sets FUTEX_OWNER_DIED in it when the process ends or execs, and peers see that. */
struct ar_robust_futex {
    struct robust_list entry;
    _Atomic uint32_t futex;
};

/* These four under ar_process.starting. */
int ar_progress_start(void);
/* Applies --affinity. `interface` is the one to be near. */
void ar_progress_place(const char *interface);
void ar_progress_add_source(struct ar_work_source *source);
void ar_progress_add_robust_futex(struct ar_robust_futex *life);

void ar_progress_wake(void);

/* For a thread that may be keeping it from a CPU. A round does all the work that it finds. */
bool ar_progress_has_work(void);
uint32_t ar_progress_rounds(void);
void ar_progress_await_round(uint32_t rounds, uint64_t timeout_ns);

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
