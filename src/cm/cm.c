/* A host's connection manager: puts its layers together, and sees to its start, forks and exit. */
#include "cm/cm.h"

#include <stdlib.h>

#include "base/fork.h"
#include "base/log.h"
#include "base/sys.h"
#include "cm/command.h"
#include "cm/id/id.h"
#include "cm/id/listener.h"
#include "cm/id/report.h"
#include "core/object.h"
#include "link/roce/management.h"

#define EXIT_WAIT_MS 128

struct ar_cm {
    struct ar_cm_agent agent;
    struct ar_ib_cm ib_cm;
    struct ar_cma cma;
    struct ar_cm *inherited; /* as the parent had it at the fork; only read, to know its channels */
};

static struct ar_cm *instance; /* NULL if there was no memory for it */
static AR_THREAD_LOCAL uint64_t last_opened;

static struct ar_cm *create(struct ar_cm *inherited)
{
    struct ar_cm *cm = calloc(1, sizeof(*cm));

    if (!cm)
        return NULL;
    ar_cm_agent_init(&cm->agent);
    ar_ib_cm_init(&cm->ib_cm, &cm->agent);
    cm->ib_cm.request_handler = ar_cm_request_arrived;
    cm->ib_cm.event_handler = ar_cm_id_report;
    cm->ib_cm.context = &cm->cma;
    cm->cma.ib_cm = &cm->ib_cm;
    cm->cma.agent = &cm->agent;
    ar_list_init(&cm->cma.channels);
    cm->inherited = inherited;
    if (inherited) {
        cm->agent.hooks = inherited->agent.hooks;
        /* The child's librdmacm still has the parent's ids, under these handles. */
        memcpy(cm->cma.handles_in_use, inherited->cma.handles_in_use,
               sizeof(cm->cma.handles_in_use));
    }
    return cm;
}

static void restart_in_child(void);
static struct ar_fork_hook fork_hook = {.rank = AR_FORK_CM, .child = restart_in_child};

/* The child must not keep its parent's ports taken, nor hide the parent's death from its peers. */
static void restart_in_child(void)
{
    if (!instance || (!instance->agent.bus.tag && ar_list_empty(&instance->agent.loop.fds)))
        return; /* unused, and so as good as new */
    ar_list_for_each(struct ar_cm_fd, fd, &instance->agent.loop.fds, node)
        ar_sys_close(fd->watch.fd);
    instance = create(instance);
    fork_hook.lock = instance ? &instance->agent.loop.lock : NULL;
}

static void receive_mad(const struct ar_address *address, const uint8_t mad[AR_MAD_BYTES])
{
    if (instance)
        ar_cm_agent_receive(&instance->agent, address, mad);
}

void ar_cm_register(void)
{
    instance = create(NULL);
    fork_hook.lock = instance ? &instance->agent.loop.lock : NULL;
    ar_fork_register(&fork_hook);
    ar_management_set_handler(receive_mad);
}

void ar_cm_set_hooks(const struct ar_cm_hooks *hooks)
{
    if (instance)
        instance->agent.hooks = *hooks;
}

int ar_cm_open(int flags)
{
    struct ar_cm *cm = instance;
    int error = cm ? ar_device_start() : ENOMEM;
    int fd = -1;

    if (!error) {
        pthread_mutex_lock(&cm->agent.loop.lock);
        if (!(error = ar_cm_bus_start(&cm->agent.bus)))
            error = ar_cma_open(&cm->cma, flags, &fd);
        pthread_mutex_unlock(&cm->agent.loop.lock);
    }
    if (error)
        errno = error;
    else
        last_opened = ar_cm_pipe_key(fd);
    return fd;
}

bool ar_cm_just_opened(int fd)
{
    return last_opened && ar_cm_pipe_key(fd) == last_opened;
}

ssize_t ar_cm_write(int fd, const void *data, size_t size)
{
    const uint64_t key = ar_cm_pipe_key(fd);
    struct ar_cm *cm = key ? instance : NULL;
    int error = cm ? ar_cm_command_execute(&cm->cma, fd, key, data, size) : EBADF;

    /* ucma_write() too refuses a process that did not open the channel. */
    while (error == EBADF && cm && (cm = cm->inherited))
        if (ar_cm_event_channel_find(&cm->cma, key))
            error = ar_refuse(EACCES, "rdma_cm: a channel from before a fork is the parent's");
    if (error)
        errno = error;
    return error ? -1 : (ssize_t)size;
}

void ar_cm_lose_device(void)
{
    if (!instance)
        return;
    pthread_mutex_lock(&instance->agent.loop.lock);
    ar_ib_cm_lose_device(&instance->ib_cm);
    ar_cma_lose_device(&instance->cma);
    pthread_mutex_unlock(&instance->agent.loop.lock);
}

/* exit() may have been called by a signal handler that interrupted the lock's holder. */
static bool lock_at_exit(struct ar_cm *cm)
{
    const struct timespec limit = ar_to_timespec(ar_clock_ns(CLOCK_REALTIME) + 100 * AR_MS);

    return pthread_mutex_timedlock(&cm->agent.loop.lock, &limit) == 0;
}

/*
 * A kernel disconnects for a process that ends, and repeats the DREQ until the peer answers. Peers
 * on other hosts have only us to tell them, so we stay a moment, and repeat it after 2, 4, 8... ms.
 */
__attribute__((destructor)) static void disconnect_at_exit(void)
{
    struct ar_cm *cm = instance;

    if (!cm || !lock_at_exit(cm))
        return;
    ar_ib_cm_abandon_wire(&cm->ib_cm);
    for (uint32_t ms = 1; ms <= EXIT_WAIT_MS; ms++) {
        if (!ar_ib_cm_is_disconnecting(&cm->ib_cm, ms > 1 && ms == ar_ceil_pow2(ms)))
            break;
        pthread_mutex_unlock(&cm->agent.loop.lock);
        ar_sys_sleep(AR_MS);
        if (!lock_at_exit(cm))
            return;
    }
    pthread_mutex_unlock(&cm->agent.loop.lock);
}
