/*
 * Explains why a call of librdmacm hangs. After some commands it waits, inside itself, until the
 * events that were reported have been acknowledged. It tells nobody, but /proc shows on which
 * address a thread sleeps, and that lies in the object whose `uid` we have.
 */
#pragma once

#include "cm/id/cma.h"

/* This thread has run the command of `call`, for an object that has had `events_reported`. */
void ar_cm_ack_wait_watch(struct ar_cma *cma, const char *call, uint64_t uid,
                          uint32_t events_reported);
