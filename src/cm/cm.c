/* A host's connection manager: puts its layers together, and sees to its start and its exit. */
#include "cm/cm.h"

#include "base/log.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "cm/command.h"
#include "cm/id/event_channel.h"
#include "cm/id/id.h"
#include "cm/id/listener.h"
#include "cm/id/report.h"
#include "core/device/start.h"

#define EXIT_WAIT_MS 128

struct ar_cm {
    struct ar_cm_agent agent;
    struct ar_ib_cm ib_cm;
    struct ar_cma cma;
    uint32_t generation; /* of the process that it belongs to */
    pid_t owner;         /* a child of vfork shares our memory, but not our descriptors */
};

static AR_THREAD_LOCAL int last_opened = -1;

/* NULL until one of its devices has started in this process. */
static struct ar_cm *cm_of(const struct ar_host *host)
{
    struct ar_cm *cm = host->cm;

    return cm && cm->generation == ar_process.generation ? cm : NULL;
}

static void receive_mad(struct ar_device *device, const struct ar_address *address,
                        const uint8_t mad[AR_MAD_BYTES])
{
    ar_cm_agent_receive(&cm_of(device->config.host)->agent, address, mad);
}

static int create(struct ar_device *device, const struct ar_cm_hooks *hooks)
{
    struct ar_cm *cm = ar_process_allocate(sizeof(*cm));

    if (!cm)
        return ar_refuse_for(ENOMEM, "cannot start rdma_cm");
    ar_cm_agent_init(&cm->agent, device);
    cm->agent.hooks = *hooks;
    ar_ib_cm_init(&cm->ib_cm, &cm->agent);
    cm->ib_cm.request_handler = ar_cm_request_arrived;
    cm->ib_cm.event_handler = ar_cm_id_report;
    cm->ib_cm.context = &cm->cma;
    cm->cma.ib_cm = &cm->ib_cm;
    cm->cma.agent = &cm->agent;
    ar_list_init(&cm->cma.channels);
    cm->generation = ar_process.generation;
    cm->owner = getpid();
    /* The child's librdmacm still has the parent's ids, under these handles. */
    const struct ar_cm *inherited = device->config.host->cm;
    if (inherited)
        memcpy(cm->cma.handles_in_use, inherited->cma.handles_in_use,
               sizeof(cm->cma.handles_in_use));
    device->config.host->cm = cm;
    ar_cm_bus_start(&cm->agent.bus);
    return 0;
}

int ar_cm_add(struct ar_device *device, const struct ar_cm_hooks *hooks)
{
    const int error = cm_of(device->config.host) ? 0 : create(device, hooks);

    if (!error)
        device->port.mad_handler = receive_mad;
    return error;
}

int ar_cm_open(struct ar_host *host, int flags)
{
    int error = 0;
    int fd = -1;

    /* A device whose interface is missing does not keep the others from being used. */
    ar_host_for_each_device(host, device)
        if (!error || error == ENODEV)
            error = ar_device_start(device);

    struct ar_cm *cm = cm_of(host);
    if (!error || (error == ENODEV && cm)) {
        pthread_mutex_lock(&cm->agent.loop.lock);
        fd = ar_cm_event_channel_open(&cm->cma, flags);
        error = fd < 0 ? ar_refuse_for(errno, "rdma_cm: cannot make an event channel") : 0;
        pthread_mutex_unlock(&cm->agent.loop.lock);
    }
    if (error)
        errno = error;
    return last_opened = fd;
}

bool ar_cm_just_opened(int fd)
{
    return fd == last_opened && ar_cm_channel_key(fd);
}

ssize_t ar_cm_write(const struct ar_host *host, int fd, const void *data, size_t size)
{
    const uint64_t key = ar_cm_channel_key(fd);
    struct ar_cm *cm = cm_of(host);

    if (!key)
        return -1;

    /* ucma_write() too refuses a process that did not open the channel. */
    const int error =
        !cm || ar_cm_channel_key_is_inherited(key)
            ? ar_refuse(EACCES, "rdma_cm: a channel from before a fork is the parent's")
            : ar_cm_command_execute(&cm->cma, fd, key, data, size);
    if (error)
        errno = error;
    return error ? -1 : (ssize_t)size;
}

void ar_cm_close(const struct ar_host *host, unsigned int first, unsigned int last)
{
    struct ar_cm *cm = cm_of(host);
    const int saved_errno = errno;

    if (!cm || (first == last && !ar_cm_channel_key((int)first)) || cm->owner != getpid())
        return;
    pthread_mutex_lock(&cm->agent.loop.lock);
    ar_cma_close(&cm->cma, first, last);
    pthread_mutex_unlock(&cm->agent.loop.lock);
    errno = saved_errno;
}

void ar_cm_lose_host(const struct ar_host *host)
{
    struct ar_cm *cm = cm_of(host);

    pthread_mutex_lock(&cm->agent.loop.lock);
    ar_host_for_each_device(host, device)
        ar_ib_cm_lose_device(&cm->ib_cm, device);
    ar_cma_lose_host(&cm->cma);
    pthread_mutex_unlock(&cm->agent.loop.lock);
}

bool ar_cm_remove_device(const struct ar_device *device)
{
    struct ar_cm *cm = cm_of(device->config.host);

    if (!ar_cm_loop_try_lock(&cm->agent.loop))
        return false;
    ar_cma_remove_device(&cm->cma, device);
    ar_ib_cm_lose_device(&cm->ib_cm, device);
    pthread_mutex_unlock(&cm->agent.loop.lock);
    return true;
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
static void disconnect_all(struct ar_cm *cm)
{
    if (!lock_at_exit(cm))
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

__attribute__((destructor)) static void disconnect_at_exit(void)
{
    ar_for_each_device(device) {
        struct ar_cm *cm = cm_of(device->config.host);

        if (cm && cm->agent.bus.device == device)
            disconnect_all(cm);
    }
}
