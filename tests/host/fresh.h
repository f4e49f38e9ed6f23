/* Playing a process's part in a forked child that starts the device afresh. */
#pragma once

#include <sys/resource.h>

#include "harness/harness.h"

/* Runs `prepare` before the child opens the device, and `body` after. Waits for it to succeed. */
void in_fresh_process(void (*prepare)(void), void (*body)(void));

/* Both processes call it: connects, and moves small and large messages every way. */
void move_data(void);
void move_data_over(struct end *end);

/* Connects a QP to itself and sends a message over it. */
void move_data_alone(void);

/* The soft limit, as far as the hard one allows. */
void set_limit(int resource, rlim_t value);

/* Becomes another user. False if this process may not. */
bool become_nobody(void);
