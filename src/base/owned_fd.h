/*
 * Descriptors that the library holds in a program that knows nothing of them. If the program
 * closed one, the device would go on to use whichever file took its number, so the hooks of close
 * and its relatives pass over them. A forked child closes them all: while it held a socket or a
 * file lock of its parent's, the parent would seem alive after its death.
 */
#pragma once

#include <stdbool.h>

/*
 * Makes a call that returns a close-on-exec descriptor, with no fork in between, and records the
 * descriptor. The result is its number, which is clear of the low ones that programs assign
 * themselves. Only ar_sys_close() closes it. -1 and errno pass through. The call must not block.
 */
#define ar_own_fd(call) (ar_owned_fds_lock(), ar_owned_fd_add_and_unlock(call, false))

/* The same for a descriptor that the program is shown, and so stays open in a child. */
#define ar_own_public_fd(call) (ar_owned_fds_lock(), ar_owned_fd_add_and_unlock(call, true))

int ar_owned_fd_add_and_unlock(int fd, bool is_public);
void ar_owned_fd_remove(int fd);

/* The lowest owned number from `first` to `last`, or -1. */
int ar_owned_fd_find(unsigned int first, unsigned int last);

/* Held across fork. No other lock is taken inside it. */
void ar_owned_fds_lock(void);
void ar_owned_fds_unlock(void);
void ar_owned_fds_close_in_child(void);
