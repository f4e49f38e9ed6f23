#include "base/maps.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/compiler.h"
#include "base/sys.h"

/* /proc/self shows no memory and no descriptors once the main thread has ended. */
#define MAPS_PATH "/proc/thread-self/maps"

bool ar_lines_walk(const char *path, bool (*visit)(char *line, void *argument), void *argument)
{
    char text[PATH_MAX + 512];
    size_t held = 0;
    bool more = true;
    const int fd = ar_sys_open(path, O_RDONLY);

    if (fd < 0)
        return false;
    while (more) {
        const ssize_t got = ar_sys_read(fd, text + held, sizeof(text) - held);
        if (got <= 0)
            break;
        char *line = text;
        char *const end = text + held + got;
        for (char *newline; more && (newline = memchr(line, '\n', (size_t)(end - line)));) {
            *newline = '\0';
            more = visit(line, argument);
            line = newline + 1;
        }
        held = (size_t)(end - line) % sizeof(text); /* a line that fills it all is dropped */
        memmove(text, line, held);
    }
    ar_sys_close(fd);
    return true;
}

struct maps_walk {
    bool (*visit)(const struct ar_mapping *mapping, void *argument);
    void *argument;
    uintptr_t from;
};

/* START-END PERMISSIONS OFFSET DEVICE INODE NAME */
static bool parse_mapping(char *line, void *argument)
{
    const struct maps_walk *walk = argument;
    struct ar_mapping mapping = {.start = strtoull(line, &line, 16)};

    if (*line != '-')
        return true;
    mapping.end = strtoull(line + 1, &line, 16);
    if (mapping.end <= walk->from || strnlen(line, 6) < 6)
        return true;
    mapping.protection = (line[1] == 'r' ? PROT_READ : 0) | (line[2] == 'w' ? PROT_WRITE : 0) |
                         (line[3] == 'x' ? PROT_EXEC : 0);
    mapping.shared = line[4] == 's';
    mapping.offset = strtoull(line + 5, &line, 16);
    line += strspn(line, " ");
    mapping.inode = strtoull(line + strcspn(line, " "), &line, 10);
    mapping.name = line + strspn(line, " ");
    return walk->visit(&mapping, walk->argument);
}

bool ar_maps_walk(bool (*visit)(const struct ar_mapping *mapping, void *argument), void *argument)
{
    return ar_lines_walk(MAPS_PATH, parse_mapping, &(struct maps_walk){visit, argument, 0});
}

/* struct procmap_query and its flags, which are newer than the oldest headers that we build with.
 */
struct query {
    uint64_t size, flags, address;
    uint64_t start, end, permissions, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
};

enum {
    QUERY_READABLE = 1,
    QUERY_WRITABLE = 2,
    QUERY_EXECUTABLE = 4,
    QUERY_SHARED = 8,
    QUERY_COVERING_OR_NEXT = 16,
};

/* False if the kernel does not answer. The walk must then go on from `walk->from`. */
AR_NOINLINE static bool query_mappings(int fd, struct maps_walk *walk)
{
    char name[PATH_MAX];

    for (;;) {
        struct query query = {.size = sizeof(query),
                              .flags = QUERY_COVERING_OR_NEXT,
                              .address = walk->from,
                              .name_size = sizeof(name),
                              .name = (uintptr_t)name};

        name[0] = '\0';
        if (syscall(SYS_ioctl, fd, _IOWR('f', 17, struct query), &query))
            return errno == ENOENT;

        const struct ar_mapping mapping = {
            .start = query.start,
            .end = query.end,
            .offset = query.offset,
            .inode = query.inode,
            .protection = (query.permissions & QUERY_READABLE ? PROT_READ : 0) |
                          (query.permissions & QUERY_WRITABLE ? PROT_WRITE : 0) |
                          (query.permissions & QUERY_EXECUTABLE ? PROT_EXEC : 0),
            .shared = query.permissions & QUERY_SHARED,
            .name = name,
        };
        walk->from = mapping.end;
        if (!walk->visit(&mapping, walk->argument))
            return true;
    }
}

bool ar_maps_walk_from(uintptr_t start,
                       bool (*visit)(const struct ar_mapping *mapping, void *argument),
                       void *argument)
{
    struct maps_walk walk = {visit, argument, start};
    const int fd = ar_sys_open(MAPS_PATH, O_RDONLY);
    const bool is_done = fd >= 0 && query_mappings(fd, &walk);

    ar_sys_close(fd);
    return is_done || ar_lines_walk(MAPS_PATH, parse_mapping, &walk);
}

bool ar_is_segment_name(const char *name)
{
    const size_t prefix = strlen("/SYSV");
    const size_t key_digits = 8;

    return strncmp(name, "/SYSV", prefix) == 0 &&
           strspn(name + prefix, "0123456789abcdef") == key_digits &&
           strcmp(name + prefix + key_digits, " (deleted)") == 0;
}

struct coverage {
    uintptr_t next;
    uintptr_t end;
    int protection;
};

static bool extend_coverage(const struct ar_mapping *mapping, void *argument)
{
    struct coverage *coverage = argument;

    if (mapping->start > coverage->next ||
        (mapping->protection & coverage->protection) != coverage->protection)
        return false;
    coverage->next = mapping->end;
    return coverage->next < coverage->end;
}

bool ar_maps_allow(uintptr_t start, uint64_t length, int protection)
{
    struct coverage coverage = {start, start + length, protection};
    const uintptr_t first_page = ar_align_down(start, ar_page_size());

    if (ar_maps_walk_from(start, extend_coverage, &coverage))
        return coverage.next >= coverage.end;
    /* Without /proc, holes can still be found, though not a lack of permission. */
    return syscall(SYS_msync, first_page, coverage.end - first_page, MS_ASYNC) == 0;
}

int ar_maps_populate(uintptr_t start, uint64_t length, bool writable)
{
    const uintptr_t first_page = ar_align_down(start, ar_page_size());

    if (ar_sys_madvise(first_page, start + length - first_page,
                       writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0)
        return 0;
    if (errno == ENOMEM || errno == EFAULT)
        return EFAULT;
    /* A lack of permission, or a kernel before 5.14. */
    return ar_maps_allow(start, length, writable ? PROT_WRITE : PROT_READ) ? 0 : EFAULT;
}

static bool take_state(char *line, void *state)
{
    const char *name_end = strrchr(line, ')');

    if (name_end && name_end[1])
        *(char *)state = name_end[2];
    return false;
}

char ar_thread_state(pid_t pid, pid_t thread)
{
    char path[48];
    char state = 'X';

    snprintf(path, sizeof(path), "/proc/%d/task/%d/stat", pid, thread);
    if (!ar_lines_walk(path, take_state, &state) && errno != ENOENT)
        return '?';
    return state;
}

bool ar_folder_walk(const char *path, bool (*visit)(char *name, void *argument), void *argument)
{
    _Alignas(struct dirent64) char entries[2048];
    const int fd = ar_sys_open(path, O_RDONLY | O_DIRECTORY);
    bool goes_on = fd >= 0;
    long size = 0;

    while (goes_on && (size = syscall(SYS_getdents64, fd, entries, sizeof(entries))) > 0) {
        for (long at = 0; goes_on && at < size;) {
            struct dirent64 *entry = (struct dirent64 *)(entries + at);

            at += entry->d_reclen;
            goes_on = entry->d_name[0] == '.' || visit(entry->d_name, argument);
        }
    }
    /* A folder that has been removed is at its end. */
    goes_on = goes_on && (size == 0 || errno == ENOENT);
    ar_sys_close(fd);
    return goes_on;
}

struct status_query {
    const char *name;
    long value;
};

static bool match_field(char *line, void *argument)
{
    struct status_query *query = argument;
    const size_t length = strlen(query->name);

    if (strncmp(line, query->name, length) != 0 || line[length] != ':')
        return true;
    query->value = strtol(line + length + 1, NULL, 10);
    return false;
}

static long read_field(const char *path, const char *name)
{
    struct status_query query = {name, -1};

    ar_lines_walk(path, match_field, &query);
    return query.value;
}

long ar_status_field(const char *name)
{
    return read_field("/proc/self/status", name);
}

pid_t ar_parent_of(pid_t pid)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/status", pid);
    return (pid_t)read_field(path, "PPid");
}
