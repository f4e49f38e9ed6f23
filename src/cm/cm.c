/* The life of rdma_cm in a process: its start, forks and exit. */
#include "cm/cm.h"

#include "base/fork.h"
#include "cm/id.h"
#include "cm/knock.h"
#include "cm/lock.h"
#include "cm/peer.h"
#include "core/object.h"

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

/* A kernel disconnects for a process that ends. Peers on other hosts have only us to tell them. */
__attribute__((destructor)) static void say_farewell(void)
{
    if (!used)
        return;
    /* exit() may have been called by a signal handler that interrupted the lock's holder. */
    const struct timespec limit = ar_to_timespec(ar_clock_ns(CLOCK_REALTIME) + 100 * AR_MS);
    if (pthread_mutex_timedlock(&mutex, &limit) != 0)
        return;
    ar_cm_sessions_abandon_wire();
    ar_cm_unlock();
}
