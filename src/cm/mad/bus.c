#include "cm/mad/bus.h"

#include <errno.h>
#include <stdlib.h>

#include "base/versions.h"
#include "core/device/object.h"

struct ar_cm_process {
    struct ar_bus_connection *connection;
};

static struct ar_cm_bus *bus_of(const struct ar_bus_connection *connection)
{
    return ar_container_of(connection->service, struct ar_cm_bus, service);
}

/* A forwarded frame may be dropped: its sender retries. */
void ar_cm_bus_send(struct ar_cm_process *process, struct ar_cm_frame *frame)
{
    ar_bus_send(process->connection, &frame->header, sizeof(*frame), NULL,
                frame->forwarded ? AR_BUS_IF_ROOM : AR_BUS_SURELY);
}

bool ar_cm_bus_has_unread(const struct ar_cm_process *process)
{
    return ar_bus_has_unread(process->connection);
}

/* Under the lock. NULL without memory. */
static struct ar_cm_process *process_of(struct ar_bus_connection *connection)
{
    struct ar_cm_process *process = connection->owner;

    if (!process && (process = connection->owner = malloc(sizeof(*process))))
        process->connection = connection;
    return process;
}

static enum ar_bus_verdict receive_frame(struct ar_bus_connection *connection, void *frame,
                                         size_t size, const int fds[AR_MAX_ATTACHED])
{
    struct ar_cm_bus *bus = bus_of(connection);

    (void)fds;
    if (size != sizeof(struct ar_cm_frame))
        return AR_BUS_INVALID;
    pthread_mutex_lock(&bus->loop->lock);
    struct ar_cm_process *process = process_of(connection);
    if (process)
        bus->receive(bus, process, frame);
    pthread_mutex_unlock(&bus->loop->lock);
    return process ? AR_BUS_TAKEN : AR_BUS_LATER;
}

static void lose_process(struct ar_bus_connection *connection)
{
    struct ar_cm_bus *bus = bus_of(connection);

    pthread_mutex_lock(&bus->loop->lock);
    if (connection->owner)
        bus->process_gone(bus->context, connection->owner);
    pthread_mutex_unlock(&bus->loop->lock);
    free(connection->owner);
    ar_bus_release(connection);
}

struct ar_cm_process *ar_cm_bus_reach(struct ar_cm_bus *bus, uint32_t tag)
{
    /* Such a host carries every message itself, and tells of every death. */
    if (!bus->device->config.host->ops->find_claim)
        return ar_fail(ECONNREFUSED);

    struct ar_bus_connection *connection =
        ar_bus_connect(bus->device->bus, &bus->service, tag, true);
    return connection ? process_of(connection) : NULL;
}

void ar_cm_bus_start(struct ar_cm_bus *bus)
{
    bus->tag = bus->device->block;
    bus->service = (struct ar_bus_service){
        .id = AR_BUS_CM,
        .version = ar_versions.cm,
        .complaint = {"rdma_cm: "},
        .receive = receive_frame,
        .hung_up = lose_process,
    };
    ar_bus_add_service(bus->device->bus, &bus->service);
}
