/* Finding and reopening this process's descriptors through /proc. */
#pragma once

#include <stdbool.h>

/* The first descriptor that matches, or -1. */
int ar_descriptor_find(bool (*matches)(int fd, const void *argument), const void *argument);

/*
 * Opens the file again, even if it has no name. With O_PATH the new descriptor keeps the file alive
 * and nothing else: it holds no flock, and closing it drops none of the process's record locks.
 */
int ar_descriptor_reopen(int fd, int flags);
