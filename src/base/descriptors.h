/* Finding, examining and reopening this process's descriptors through /proc. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* The first descriptor that matches, or -1. */
int ar_descriptor_find(bool (*matches)(int fd, const void *argument), const void *argument);

/*
 * Opens the file again, even if it has no name. With O_PATH the new descriptor keeps the file alive
 * and nothing else: it holds no flock, and closing it drops none of the process's record locks.
 */
int ar_descriptor_reopen(int fd, int flags);

bool ar_descriptor_is_file(int fd, dev_t device, ino_t inode);

/* Whether its link in /proc/thread-self/fd points to exactly `name`. */
bool ar_descriptor_has_name(int fd, const char *name);

/* Calls `visit` for each line of its fdinfo, as ar_lines_walk() does. */
void ar_descriptor_walk_info(int fd, bool (*visit)(char *line, void *argument), void *argument);

/* The size of the pages in which its file is mapped, which may be huge. 0 if it cannot be told. */
size_t ar_descriptor_page_size(int fd);
