/* Reads this process's mappings and status from /proc, without allocating. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct ar_mapping {
    uintptr_t start;
    uintptr_t end;
    uint64_t offset;
    uint64_t inode;
    int protection; /* PROT_* */
    bool shared;
    const char *name; /* valid during the visit */
};

/* Visits mappings in order of address until `visit` returns false. False if /proc is missing. */
bool ar_maps_walk(bool (*visit)(const struct ar_mapping *mapping, void *argument), void *argument);

/* The same for those that end after `start`. From Linux 6.11 on, the others cost nothing. */
bool ar_maps_walk_from(uintptr_t start,
                       bool (*visit)(const struct ar_mapping *mapping, void *argument),
                       void *argument);

/* Whether a mapping's name is that of a System V segment. Its inode is then the segment's id. */
bool ar_is_segment_name(const char *name);

/* Whether every byte of the range is mapped with at least this protection. */
bool ar_maps_allow(uintptr_t start, uint64_t length, int protection);

/* Makes the range's pages present, as an access would. 0 or an errno value. */
int ar_maps_populate(uintptr_t start, uint64_t length, bool writable);

/* Calls `visit` for each line of a file until it returns false. False if it cannot be opened. */
bool ar_lines_walk(const char *path, bool (*visit)(char *line, void *argument), void *argument);

/*
 * Calls `visit` for each name in a folder that does not start with a dot. False if that stops the
 * walk by returning false, or if the folder cannot be read. Unlike opendir, it does not allocate.
 */
bool ar_folder_walk(const char *path, bool (*visit)(char *name, void *argument), void *argument);

/* A thread's state as ps shows it: 'X' if it has ended, and '?' if /proc does not say. */
char ar_thread_state(pid_t pid, pid_t thread);

/* The number after "NAME:" in /proc/self/status, or -1. */
long ar_status_field(const char *name);

/* -1 if the process is gone. */
pid_t ar_parent_of(pid_t pid);
