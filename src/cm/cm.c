/* The life of rdma_cm in a process: its start, forks and exit. */
#include "cm/cm.h"

#include "base/fork.h"
#include "base/sys.h"
#include "cm/id.h"
#include "cm/knock.h"
#include "cm/lock.h"
#include "cm/peer.h"
#include "core/object.h"

enum {
    FAREWELL_NAPS = 128,
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool used; /* also by a process that only forwards the MADs of others */

void ar_cm_lock(void)
{
    pthread_mutex_lock(&mutex);
    ar_store_relaxed(&used, true);
}

void ar_cm_unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

/* The child must not keep its parent's ports taken, nor hide the parent's death from its peers. */
static void forget_parent(void)
{
    if (!used)
        return;
    used = false;
    ar_cm_channels_forget();
    ar_cm_ids_forget();
    ar_cm_groups_forget();
    ar_cm_knocks_forget();
    ar_cm_sessions_forget();
    ar_cm_registry_forget();
    ar_cm_peers_forget();
}

void ar_cm_register(void)
{
    static struct ar_fork_hook hook = {.rank = AR_FORK_CM, .lock = &mutex, .child = forget_parent};

    ar_fork_register(&hook);
    ar_cm_transport_register();
}

int ar_cm_open(int flags)
{
    int fd = -1;
    int error = ar_device_start();

    if (!error) {
        ar_cm_lock();
        error = ar_cm_peers_start();
        if (!error)
            error = ar_cm_channel_create(flags, &fd);
        ar_cm_unlock();
    }
    if (error)
        errno = error;
    return fd;
}

void ar_cm_lose_device(void)
{
    ar_cm_lock();
    ar_cm_sessions_lose_device();
    ar_cm_listeners_lose_device();
    ar_cm_unlock();
}

/* exit() may have been called by a signal handler that interrupted the lock's holder. */
static bool lock_at_exit(void)
{
    const struct timespec limit = ar_to_timespec(ar_clock_ns(CLOCK_REALTIME) + 100 * AR_MS);

    return pthread_mutex_timedlock(&mutex, &limit) == 0;
}

/*
 * A kernel disconnects for a process that ends, and repeats its request until the peer answers.
 * Peers on other hosts have only us to tell them, so we stay a moment, and repeat it quickly.
 */
__attribute__((destructor)) static void say_farewell(void)
{
    if (!used || !lock_at_exit())
        return;
    ar_cm_sessions_abandon_wire();
    for (uint32_t naps = 1; naps <= FAREWELL_NAPS; naps++) {
        if (!ar_cm_sessions_are_disconnecting(naps > 1 && naps == ar_ceil_pow2(naps)))
            break;
        ar_cm_unlock();
        ar_sys_sleep(AR_MS);
        if (!lock_at_exit())
            return;
    }
    ar_cm_unlock();
}
