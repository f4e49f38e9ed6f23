/*
 * The supervisor of a soak, which stops, kills and replaces workers at random. Worker 0 is never
 * killed. After each round it is left alone, and then neither it nor the proxy may have grown.
 */
#pragma once

#include "case.h"

#define WORKERS 4

/* What a worker does. Each call soon returns. */
struct job {
    void (*start)(void);
    void (*step)(int other);
    void (*rest)(void); /* lets go of all that it holds for the others, who are dead */
    const char *unit;   /* what count_work() counts */
    uint64_t quota;     /* of that, for each worker after the disturbances of a round */
};

/* In a worker: who it is, and the state of its random choices. */
extern int me;
extern uint32_t my_life;
extern uint64_t dice;

/* Zeroed memory that the workers will share. */
void *common_memory(size_t size);
/* Runs rounds for VERBS_TEST_SECONDS, and at least two. Prints the figures. */
void supervise_workers(const struct job *job);

/* Never 0. It changes just before the worker is killed. */
uint32_t life_of(int worker);
/* Whether that life or the caller's own is ending, which alone excuses a failure. */
bool is_cut_off(int worker, uint32_t life);
void count_work(void);
