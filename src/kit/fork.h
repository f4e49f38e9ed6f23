/*
 * What a forked child must not have. While it held a socket of its parent's, the parent would seem
 * alive after its death; and what it did to an inherited object, it would do to the parent's.
 */
#pragma once

#include "kit/common.h"

/*
 * Starts to watch for forks, and gives what a new object keeps in order to know its process. Call
 * it with a device open, so that a fork waits for our calls before it locks a software device.
 */
int ar_fork_watch(uint32_t *generation);

/* An inherited object is not even freed: another thread may have been changing it. */
bool ar_fork_is_inherited(uint32_t generation);
int ar_fork_check(uint32_t generation);

/* No thread forks between these two, unless its fork has long begun. They keep errno, and do not
 * nest. */
void ar_fork_hold(void);
void ar_fork_allow(void);

/*
 * Makes a call that returns a descriptor and does not block. Every child closes that descriptor,
 * and here only ar_unshared_fd_close() does. -1 and errno pass through.
 */
#define ar_unshared_fd(call) (ar_fork_hold(), ar_unshared_fd_add_and_allow(call))

int ar_unshared_fd_add_and_allow(int fd);
void ar_unshared_fd_close(int fd);
