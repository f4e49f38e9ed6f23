/* Arguments, pinning, children and timing for the benchmark programs. */
#include "bench.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    WARMING_PASSES = 3,
    MOST_BUSY_LOOPS = 64,
};

uint64_t bench_duration_ns;
static cpu_set_t first_cpus;
static pid_t busy_loops[MOST_BUSY_LOOPS];
static size_t busy_loop_count;

void bench_fail(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: failed: %s (errno: %s)\n", file, line, condition, strerror(errno));
    exit(1);
}

int bench_main(int argc, char **argv, const struct bench_mode *modes)
{
    double seconds = argc > 2 ? strtod(argv[1], NULL) : 0;

    BENCH_CHECK(sched_getaffinity(0, sizeof(first_cpus), &first_cpus) == 0);
    for (const struct bench_mode *mode = modes; seconds > 0 && mode->name; mode++) {
        if (strcmp(mode->name, argv[2]) == 0 && argc == 3 + mode->argument_count) {
            bench_duration_ns = (uint64_t)(seconds * AR_SECOND);
            mode->run(argv + 3);
            return 0;
        }
    }
    fprintf(stderr, "Usage: %s SECONDS MODE ARGUMENT...\n", argv[0]);
    for (const struct bench_mode *mode = modes; mode->name; mode++)
        fprintf(stderr, "  %s, with %d arguments\n", mode->name, mode->argument_count);
    return 2;
}

size_t bench_number(const char *text)
{
    char *end;
    size_t number = strtoull(text, &end, 10);

    BENCH_CHECK(end != text && *end == '\0');
    return number;
}

void bench_pin(unsigned which)
{
    unsigned skip = which % (unsigned)CPU_COUNT(&first_cpus);
    cpu_set_t one;
    int cpu = 0;

    while (!CPU_ISSET(cpu, &first_cpus) || skip-- > 0)
        cpu++;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    BENCH_CHECK(sched_setaffinity(0, sizeof(one), &one) == 0);
}

void *bench_pages(size_t bytes, int sharing)
{
    void *pages =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

    BENCH_CHECK(pages != MAP_FAILED);
    return pages;
}

void bench_fill(void *data, size_t bytes)
{
    memset(data, 1, bytes);
}

void bench_consume(const void *data, size_t bytes)
{
    /* libc's vector loop, so that memory limits the speed and the compiler does not. */
    BENCH_CHECK(!memchr(data, 0, bytes));
}

pid_t bench_fork(void)
{
    pid_t parent = getpid();
    pid_t child = fork();

    BENCH_CHECK(child >= 0);
    if (child == 0)
        BENCH_CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent);
    return child;
}

void bench_kill(pid_t child)
{
    BENCH_CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
}

void bench_start_busy_loops(size_t count)
{
    BENCH_CHECK(count <= MOST_BUSY_LOOPS);
    while (busy_loop_count < count) {
        const pid_t child = bench_fork();

        if (child == 0) {
            bench_pin((unsigned)busy_loop_count);
            for (;;)
                continue;
        }
        busy_loops[busy_loop_count++] = child;
    }
}

void bench_stop_busy_loops(void)
{
    while (busy_loop_count > 0)
        bench_kill(busy_loops[--busy_loop_count]);
}

void bench_warm_pool(size_t buffers, void (*step)(void *), void *argument)
{
    for (size_t i = 0; i < WARMING_PASSES * buffers; i++)
        step(argument);
}

static double repeat(uint64_t duration_ns, void (*step)(void *), void *argument)
{
    uint64_t start = ar_now_ns(), steps = 0, elapsed;

    /* Batches grow, so that reading the clock costs nothing to speak of. */
    do {
        uint64_t batch = steps / 16 + 1;

        for (uint64_t i = 0; i < batch; i++)
            step(argument);
        steps += batch;
        elapsed = ar_now_ns() - start;
    } while (elapsed < duration_ns);
    return (double)elapsed / (double)steps / AR_US;
}

double bench_time_us(uint64_t duration_ns, void (*step)(void *), void *argument)
{
    repeat(duration_ns / 20, step, argument);
    return repeat(duration_ns, step, argument);
}

double bench_resident_kib(void)
{
    /* Unlike statm, this is exact. */
    FILE *file = fopen("/proc/self/smaps_rollup", "re");
    char line[200] = "";

    BENCH_CHECK(file);
    while (strncmp(line, "Rss:", 4) != 0)
        BENCH_CHECK(fgets(line, sizeof(line), file));
    BENCH_CHECK(fclose(file) == 0);
    return strtod(line + 4, NULL);
}

static double cpu_ms(void)
{
    return (double)ar_clock_ns(CLOCK_PROCESS_CPUTIME_ID) / AR_MS;
}

/* Reading the memory takes time, which is left out. */
struct bench_cost bench_cost_so_far(void)
{
    const double resident_kib = bench_resident_kib();

    return (struct bench_cost){cpu_ms(), resident_kib};
}

struct bench_cost bench_cost_since(struct bench_cost start)
{
    const double used_ms = cpu_ms() - start.cpu_ms;

    return (struct bench_cost){used_ms, bench_resident_kib() - start.resident_kib};
}

void bench_print_message(double message_us, size_t bytes)
{
    printf("{\"latency_us\": %g, \"million_per_s\": %g, \"gb_per_s\": %g}\n", message_us,
           1 / message_us, (double)bytes / message_us / 1000);
}

void bench_print_requests(double interval_us, size_t under_way)
{
    printf("{\"round_trip_us\": %g, \"thousand_per_s\": %g}\n", interval_us * (double)under_way,
           1000 / interval_us);
}
