/* What the benchmark programs share. Each is called as PROGRAM SECONDS ARGUMENT..., on two CPUs,
 * prints its figures as one line of JSON, and exits with status 1 if anything fails. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/clock.h"

/* Not assert(): the condition is evaluated in every build. */
#define BENCH_CHECK(condition) ((condition) ? (void)0 : bench_fail(#condition, __FILE__, __LINE__))

_Noreturn void bench_fail(const char *condition, const char *file, int line);

struct bench_mode {
    const char *name;
    int argument_count;
    void (*run)(char **arguments);
};

/* Reads SECONDS, and runs the mode that the next argument names. The table ends with zeroes. */
int bench_main(int argc, char **argv, const struct bench_mode *modes);

/* How long a measurement lasts. */
extern uint64_t bench_duration_ns;

size_t bench_number(const char *text);

/* Keeps the calling thread on the first (0) or second (1) of the CPUs that it started with. */
void bench_pin(unsigned which);

/* Zeroed pages that are already in memory. `sharing` is MAP_PRIVATE or MAP_SHARED. */
void *bench_pages(size_t bytes, int sharing);

/* Makes the data that bench_consume() expects. */
void bench_fill(void *data, size_t bytes);
/* Reads every byte, and fails on one that no message has ever reached. */
void bench_consume(const void *data, size_t bytes);

/* A child that dies with its parent. */
pid_t bench_fork(void);
void bench_kill(pid_t child);

/* Children that spin, half of them on each CPU. Start them before opening the device. */
void bench_start_busy_loops(size_t count);
void bench_stop_busy_loops(void);

/* Goes over a whole pool a few times, so that no buffer's first use is timed. A step uses one. */
void bench_warm_pool(size_t buffers, void (*step)(void *), void *argument);

/* Repeats a step for the time given, after a warm-up. Returns its mean time in microseconds. */
double bench_time_us(uint64_t duration_ns, void (*step)(void *), void *argument);

double bench_resident_kib(void);

/* Of the whole process. */
struct bench_cost {
    double cpu_ms;
    double resident_kib;
};
struct bench_cost bench_cost_so_far(void);
struct bench_cost bench_cost_since(struct bench_cost start);

/* Prints the figures for messages of `bytes` that take `message_us` each. */
void bench_print_message(double message_us, size_t bytes);
/* The same for requests of which one ends every `interval_us`, while some are always under way. */
void bench_print_requests(double interval_us, size_t under_way);
