/*
 * Descriptors that the library keeps open in a program that knows nothing of them. If the program
 * closed one, the device would go on to use whichever file took its number. So the hooks of close
 * and its relatives pass over the ones recorded here.
 */
#pragma once

#include <stdbool.h>

/*
 * Takes a new close-on-exec descriptor, moves it clear of the low numbers that programs assign
 * themselves, and returns its number. Only ar_sys_close() closes it. -1 and errno pass through.
 */
int ar_keep_fd(int fd);

void ar_kept_forget(int fd);

/* The lowest kept number from `first` to `last`, or -1. A child keeps none of its parent's. */
int ar_kept_find(unsigned int first, unsigned int last);
