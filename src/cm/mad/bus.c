#include "cm/mad/bus.h"

#include <errno.h>
#include <stdlib.h>

#include "base/versions.h"
#include "core/device/object.h"

enum {
    /* Frames queued for a stopped process. A forwarded one may be dropped: its sender retries. */
    MAX_UNSENT = 1 << 18,
    MAX_UNSENT_FORWARDED = 1 << 12,
};

struct ar_cm_process {
    struct ar_bus_connection *connection;
    struct ar_list unsent;
    uint32_t unsent_count;
};

struct unsent_frame {
    struct ar_list node;
    struct ar_cm_frame frame;
};

static struct ar_cm_bus *bus_of(const struct ar_bus_connection *connection)
{
    return ar_container_of(connection->service, struct ar_cm_bus, service);
}

/* False if the socket is full. Any other failure means a hang-up, which the bus will report. */
static bool try_send(const struct ar_cm_process *process, struct ar_cm_frame *frame)
{
    return ar_bus_send(process->connection, &frame->header, sizeof(*frame), NULL) != EAGAIN;
}

void ar_cm_bus_send(struct ar_cm_process *process, struct ar_cm_frame *frame)
{
    if ((!process->unsent_count && try_send(process, frame)) ||
        process->unsent_count >= (frame->forwarded ? MAX_UNSENT_FORWARDED : MAX_UNSENT))
        return;

    struct unsent_frame *unsent = malloc(sizeof(*unsent));
    if (!unsent)
        return;
    unsent->frame = *frame;
    ar_list_append(&process->unsent, &unsent->node);
    if (process->unsent_count++ == 0)
        ar_bus_await_room(process->connection, true);
}

bool ar_cm_bus_has_unread(const struct ar_cm_process *process)
{
    return process->unsent_count || ar_bus_has_unread(process->connection);
}

static void send_unsent(struct ar_bus_connection *connection)
{
    struct ar_cm_process *process = connection->owner;

    pthread_mutex_lock(&bus_of(connection)->loop->lock);
    ar_list_for_each(struct unsent_frame, unsent, &process->unsent, node) {
        if (!try_send(process, &unsent->frame))
            break;
        ar_list_remove(&unsent->node);
        free(unsent);
        process->unsent_count--;
    }
    ar_bus_await_room(connection, process->unsent_count);
    pthread_mutex_unlock(&bus_of(connection)->loop->lock);
}

static struct ar_cm_process *new_process(struct ar_bus_connection *connection)
{
    struct ar_cm_process *process = malloc(sizeof(*process));

    if (process)
        *process = (struct ar_cm_process){connection, AR_LIST_INIT(process->unsent), 0};
    return process;
}

static bool receive_frame(struct ar_bus_connection *connection, void *frame, size_t size,
                          const int fds[AR_MAX_ATTACHED])
{
    struct ar_cm_bus *bus = bus_of(connection);

    (void)fds;
    if (size != sizeof(struct ar_cm_frame) ||
        (!connection->owner && !(connection->owner = new_process(connection))))
        return false;
    pthread_mutex_lock(&bus->loop->lock);
    bus->receive(bus, connection->owner, frame);
    pthread_mutex_unlock(&bus->loop->lock);
    return true;
}

static void lose_process(struct ar_bus_connection *connection)
{
    struct ar_cm_bus *bus = bus_of(connection);
    struct ar_cm_process *process = connection->owner;

    pthread_mutex_lock(&bus->loop->lock);
    bus->process_gone(bus->context, process);
    bus->by_tag[connection->block] = NULL;
    pthread_mutex_unlock(&bus->loop->lock);
    ar_list_for_each(struct unsent_frame, unsent, &process->unsent, node)
        free(unsent);
    free(process);
    ar_bus_release(connection);
}

struct ar_cm_process *ar_cm_bus_reach(struct ar_cm_bus *bus, uint32_t tag)
{
    if (bus->by_tag[tag])
        return bus->by_tag[tag];
    /* Such a host carries every message itself, and tells of every death. */
    if (!bus->device->config.host->ops->find_claim)
        return ar_fail(ECONNREFUSED);

    struct ar_cm_process *process = new_process(NULL);
    if (process &&
        (process->connection = ar_bus_connect(bus->device->bus, &bus->service, tag, process)))
        return bus->by_tag[tag] = process;
    free(process);
    return NULL;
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
        .has_room = send_unsent,
    };
    ar_bus_add_service(bus->device->bus, &bus->service);
}
