/* A lock that is had in turn. With a plain mutex, a thread that always has work would keep it. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

struct ar_ticket_lock {
    _Atomic uint32_t next;
    _Atomic uint32_t served;
};

/* Zero-initialise it. */
void ar_ticket_lock(struct ar_ticket_lock *lock);
void ar_ticket_unlock(struct ar_ticket_lock *lock);
