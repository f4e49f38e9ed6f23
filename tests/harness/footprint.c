#include "footprint.h"

#include <malloc.h>
#include <sys/stat.h>

#include "harness.h"

/* The slack is for what is made at its first use, and for rings and tables as they are touched. */
static const struct {
    const char *name;
    uint64_t slack;
} measures[MEASURE_COUNT] = {
    [MEASURE_DESCRIPTORS] = {"descriptors", 2},
    [MEASURE_MAPPINGS] = {"mappings", 8},
    [MEASURE_HEAP] = {"KiB of heap", 256},
    [MEASURE_PRIVATE] = {"KiB private", 2 * KIB},
    [MEASURE_SHARED] = {"KiB shared", 6 * KIB},
    [MEASURE_MEMORY_FILES] = {"KiB in memory files", 6 * KIB},
};

static struct watched *measured;

static const char *proc_path(const char *name)
{
    static char path[64];

    snprintf(path, sizeof(path), "/proc/%d/%s", measured->pid, name);
    return path;
}

static void add_memory_file(int fd)
{
    static const char prefix[] = "/memfd:";
    char target[sizeof(prefix)] = "";
    char path[64];
    struct stat status;

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", measured->pid, fd);
    if (readlink(path, target, sizeof(target) - 1) > 0 && strcmp(target, prefix) == 0 &&
        stat(path, &status) == 0)
        measured->last[MEASURE_MEMORY_FILES] += (uint64_t)status.st_blocks / 2;
}

static uint64_t count_lines(const char *path)
{
    FILE *file = fopen(path, "re");
    uint64_t lines = 0;

    CHECK(file);
    for (int letter = 0; (letter = getc(file)) != EOF;)
        lines += letter == '\n';
    fclose(file);
    return lines;
}

static void measure(struct watched *process)
{
    uint64_t *last = process->last;

    measured = process;
    last[MEASURE_MEMORY_FILES] = 0;
    last[MEASURE_DESCRIPTORS] = proc_entries(proc_path("fd"), add_memory_file);
    CHECK(last[MEASURE_DESCRIPTORS]);
    if (SANITIZED)
        return;
    last[MEASURE_MAPPINGS] = count_lines(proc_path("maps"));
    last[MEASURE_HEAP] = process->heap_kib ? *process->heap_kib : 0;
    last[MEASURE_PRIVATE] = proc_field(proc_path("status"), "RssAnon:", 10);
    last[MEASURE_SHARED] = proc_field(proc_path("status"), "RssShmem:", 10);
}

uint64_t own_heap_kib(void)
{
    malloc_trim(0);

    const struct mallinfo2 heap = mallinfo2();
    return (heap.uordblks + heap.hblkhd) / KIB;
}

void take_first_footprint(struct watched *process)
{
    do {
        memcpy(process->first, process->last, sizeof(process->first));
        sleep_us(50000);
        measure(process);
    } while (memcmp(process->first, process->last, sizeof(process->first)) != 0);
}

static bool has_grown(struct watched *process)
{
    measure(process);
    for (enum measure i = 0; i < MEASURE_COUNT; i++) {
        if (process->last[i] > process->first[i] + measures[i].slack) {
            note("%s went from %ju to %ju %s", process->name, (uintmax_t)process->first[i],
                 (uintmax_t)process->last[i], measures[i].name);
            return true;
        }
    }
    note("%s", "");
    return false;
}

void expect_no_growth(struct watched *process)
{
    UNTIL(!has_grown(process))
        sleep_us(5000);
}

void print_footprints(const struct watched *process)
{
    printf("  %s, after the first round -> the last", process->name);
    for (enum measure i = 0; i < MEASURE_COUNT; i++) {
        if (process->first[i] || process->last[i])
            printf("%s %ju -> %ju %s", i ? "," : ":", (uintmax_t)process->first[i],
                   (uintmax_t)process->last[i], measures[i].name);
    }
    putchar('\n');
}
