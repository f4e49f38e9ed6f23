/* A host's connection manager: puts its layers together, and sees to its start and its exit. */
#include "cm/cm.h"

#include "base/log.h"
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
    uint32_t generation;     /* of the process that it belongs to */
    struct ar_cm *inherited; /* as the parent had it at the fork; only read, to know its channels */
};

static AR_THREAD_LOCAL uint64_t last_opened;

/* NULL until the device has started in this process. */
static struct ar_cm *cm_of(const struct ar_device *device)
{
    struct ar_cm *cm = device->config.host->cm;

    return cm && cm->generation == ar_process.generation ? cm : NULL;
}

static void receive_mad(struct ar_device *device, const struct ar_address *address,
                        const uint8_t mad[AR_MAD_BYTES])
{
    ar_cm_agent_receive(&cm_of(device)->agent, address, mad);
}

int ar_cm_add(struct ar_device *device, const struct ar_cm_hooks *hooks)
{
    if (cm_of(device))
        return 0;

    struct ar_cm *cm = ar_process_allocate(sizeof(*cm));
    if (!cm)
        return ENOMEM;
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
    /* The child's librdmacm still has the parent's ids, under these handles. */
    if ((cm->inherited = device->config.host->cm))
        memcpy(cm->cma.handles_in_use, cm->inherited->cma.handles_in_use,
               sizeof(cm->cma.handles_in_use));
    device->config.host->cm = cm;
    device->port.mad_handler = receive_mad;
    ar_cm_bus_start(&cm->agent.bus);
    return 0;
}

int ar_cm_open(struct ar_device *device, int flags)
{
    int error = ar_device_start(device);
    struct ar_cm *cm = cm_of(device);
    int fd = -1;

    if (!error) {
        pthread_mutex_lock(&cm->agent.loop.lock);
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

ssize_t ar_cm_write(const struct ar_device *device, int fd, const void *data, size_t size)
{
    const uint64_t key = ar_cm_pipe_key(fd);
    struct ar_cm *cm = key ? cm_of(device) : NULL;
    int error = cm ? ar_cm_command_execute(&cm->cma, fd, key, data, size) : EBADF;

    /* ucma_write() too refuses a process that did not open the channel. */
    for (cm = cm ? cm->inherited : device->config.host->cm; key && error == EBADF && cm;
         cm = cm->inherited)
        if (ar_cm_event_channel_find(&cm->cma, key))
            error = ar_refuse(EACCES, "rdma_cm: a channel from before a fork is the parent's");
    if (error)
        errno = error;
    return error ? -1 : (ssize_t)size;
}

void ar_cm_lose_device(const struct ar_device *device)
{
    struct ar_cm *cm = cm_of(device);

    pthread_mutex_lock(&cm->agent.loop.lock);
    ar_ib_cm_lose_device(&cm->ib_cm);
    ar_cma_lose_device(&cm->cma);
    pthread_mutex_unlock(&cm->agent.loop.lock);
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
    ar_for_each_device(device)
        if (cm_of(device))
            disconnect_all(cm_of(device));
}
