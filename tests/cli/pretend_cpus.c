/* Preloaded, it makes the kernel seem to allow the CPUs whose mask, in hex, is $PRETEND_CPUS. */
#include <sched.h>
#include <stdlib.h>

__attribute__((visibility("default"))) int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set)
{
    const char *text = getenv("PRETEND_CPUS");
    const unsigned long long mask = text ? strtoull(text, NULL, 16) : 0;

    (void)pid;
    CPU_ZERO_S(size, set);
    for (int cpu = 0; cpu < 64; cpu++)
        if (mask >> cpu & 1)
            CPU_SET_S(cpu, size, set);
    return 0;
}
