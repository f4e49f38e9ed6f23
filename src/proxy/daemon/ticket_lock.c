#include "proxy/daemon/ticket_lock.h"

#include "base/sys.h"

void ar_ticket_lock(struct ar_ticket_lock *lock)
{
    const uint32_t ticket = lock->next++;

    for (uint32_t served; (served = lock->served) != ticket;)
        ar_sys_futex_wait(&lock->served, served, NULL);
}

void ar_ticket_unlock(struct ar_ticket_lock *lock)
{
    const uint32_t served = ++lock->served;

    if (lock->next != served)
        ar_sys_futex_wake(&lock->served, INT32_MAX);
}
