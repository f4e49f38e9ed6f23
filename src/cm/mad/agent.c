#include "cm/mad/agent.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "cm/mad/route.h"
#include "core/device/fabric_port.h"
#include "core/device/port.h"
#include "core/process/progress.h"

_Static_assert((int)AR_MAD_BYTES == (int)AR_CM_MAD_BYTES, "a message is one MAD");

enum {
    MAX_DELAYED = 8 * AR_NUMBER_SLOTS, /* more than all that a device's connections can be sent */
};

struct delayed_mad {
    struct ar_list node;
    struct ar_cm_path path;
    uint8_t mad[AR_CM_MAD_BYTES];
};

/* The same address, as its other end sees it. */
static struct ar_address reversed(const struct ar_address *address)
{
    struct ar_address result = *address;

    result.sgid = address->dgid;
    result.dgid = address->sgid;
    return result;
}

static void trace(const char *verb, const struct ar_cm_path *path,
                  const struct ar_cm_message *message)
{
    ar_log(AR_LOG_DEBUG, "rdma_cm: %s %s %08x>%08x %s", verb, ar_cm_type_name(message->type),
           message->local_id, message->remote_id,
           ar_cm_on_wire(&path->address) ? "on the wire" : "on the bus");
}

/* Within the host, a process's only device takes what comes for any address. */
static void choose_device(const struct ar_host *host, struct ar_cm_path *path)
{
    struct ar_address *address = &path->address;
    struct ar_gid entry;

    path->device = ar_host_find_device(host, &address->sgid);
    /* A link-local address may be on several interfaces, so keep the one it arrived on. */
    if (path->device && !ar_gid_is_link_local(&address->sgid) &&
        ar_port_gid(path->device, (uint32_t)ar_port_find_gid(path->device, &address->sgid), &entry))
        address->ifindex = entry.ifindex;
    if (!path->device && !ar_cm_on_wire(address) && !host->devices[1])
        path->device = host->devices[0];
}

void ar_cm_path_locate(struct ar_cm_path *path)
{
    const struct ar_fabric_state *fabric = path->device ? ar_device_fabric(path->device) : NULL;

    if (!fabric || ar_port_is_this_host(path->device, &path->address.dgid))
        return;
    path->far_lid = ar_fabric_port_locate(path->device, &path->address.dgid);
    /* The wire also leads to hosts outside the fabric. */
    path->is_far = path->far_lid || !ar_cm_on_wire(&path->address);
    path->crashes = fabric->hosts[ar_lid_host(path->far_lid)].crashes;
}

bool ar_cm_path_leads_out(const struct ar_cm_path *path)
{
    return path->far_lid && !ar_fabric_obstacle(ar_device_fabric(path->device),
                                                ar_device_fabric_lid(path->device), path->far_lid);
}

bool ar_cm_path_leads_back(const struct ar_cm_path *path)
{
    return path->far_lid && !ar_fabric_obstacle(ar_device_fabric(path->device), path->far_lid,
                                                ar_device_fabric_lid(path->device));
}

const char *ar_cm_path_explain_silence(const struct ar_cm_path *path)
{
    const char *obstacle =
        path->far_lid ? ar_fabric_port_any_obstacle(path->device, &path->address.dgid) : NULL;

    if (obstacle)
        return obstacle;
    if (ar_cm_on_wire(&path->address))
        return "no answer; is UDP port 4791 open in both directions?";
    return path->is_far && !path->far_lid ? "no host of the fabric has that address"
                                          : "the peer's program never answered, or a port is down";
}

bool ar_cm_path_has_crashed(const struct ar_cm_path *path)
{
    return path->crashes !=
           ar_device_fabric(path->device)->hosts[ar_lid_host(path->far_lid)].crashes;
}

static void deliver(struct ar_cm_agent *agent, struct ar_cm_path *path,
                    const uint8_t mad[AR_CM_MAD_BYTES])
{
    struct ar_cm_message message;

    if (!ar_cm_message_decode(mad, AR_CM_MAD_BYTES, &message)) {
        ar_log(AR_LOG_INFO, "rdma_cm: dropped a MAD of an unknown kind from %s",
               ar_gid_text(&path->address.dgid).text);
        return;
    }
    trace("received", path, &message);
    choose_device(agent->host, path);
    ar_cm_path_locate(path);
    agent->receive(agent->context, path, &message);
}

static void delay(struct ar_cm_agent *agent, const struct ar_cm_path *path, const uint8_t *mad)
{
    struct delayed_mad *delayed =
        agent->delayed_count < MAX_DELAYED ? malloc(sizeof(*delayed)) : NULL;

    if (!delayed)
        return;
    delayed->path = *path;
    memcpy(delayed->mad, mad, sizeof(delayed->mad));
    pthread_mutex_lock(&agent->delayed_lock);
    ar_list_append(&agent->delayed, &delayed->node);
    const bool is_first = !agent->delayed_count++;
    pthread_mutex_unlock(&agent->delayed_lock);
    if (is_first)
        ar_task_schedule(&agent->deliver_delayed, 0);
}

/* One that finds the count at 0 meanwhile waits for the lock, and so overtakes none of these. */
static void deliver_delayed(struct ar_task *task)
{
    struct ar_cm_agent *agent = ar_container_of(task, struct ar_cm_agent, deliver_delayed);
    struct ar_list taken = AR_LIST_INIT(taken);

    if (!ar_cm_loop_try_lock(&agent->loop)) {
        ar_task_schedule(task, ar_now_ns() + AR_CM_RETRY_LOCK_NS);
        return;
    }
    pthread_mutex_lock(&agent->delayed_lock);
    ar_list_splice(&taken, &agent->delayed);
    agent->delayed_count = 0;
    pthread_mutex_unlock(&agent->delayed_lock);
    ar_list_for_each(struct delayed_mad, delayed, &taken, node) {
        deliver(agent, &delayed->path, delayed->mad);
        free(delayed);
    }
    pthread_mutex_unlock(&agent->loop.lock);
}

void ar_cm_agent_receive(struct ar_cm_agent *agent, const struct ar_address *address,
                         const uint8_t *mad)
{
    struct ar_cm_path path = {.address = reversed(address)};

    if (ar_gid_is_multicast(&address->dgid) || ar_gid_is_multicast(&address->sgid))
        return;
    path.address.link = AR_LINK_ROCE;
    if (agent->delayed_count || !ar_cm_loop_try_lock(&agent->loop)) {
        delay(agent, &path, mad);
        return;
    }
    deliver(agent, &path, mad);
    pthread_mutex_unlock(&agent->loop.lock);
}

static void receive_from_bus(struct ar_cm_bus *bus, struct ar_cm_process *process,
                             const struct ar_cm_frame *frame)
{
    struct ar_cm_path path = {
        .address.sgid = frame->address.sgid,
        .address.dgid = frame->address.dgid,
        .address.ifindex = frame->address.ifindex,
        .address.link = frame->forwarded ? AR_LINK_ROCE : AR_LINK_LOCAL,
        .process = frame->forwarded ? NULL : process,
        .forwarded = frame->forwarded,
    };

    if (frame->forwarded && !bus->device->config.has_wire)
        ar_explain("rdma_cm: ignored a request from %s, since this process runs without --net",
                   ar_gid_text(&path.address.dgid).text);
    else
        deliver(ar_container_of(bus, struct ar_cm_agent, bus), &path, frame->mad);
}

void ar_cm_agent_init(struct ar_cm_agent *agent, struct ar_device *device)
{
    pthread_mutex_init(&agent->loop.lock, NULL);
    pthread_mutex_init(&agent->delayed_lock, NULL);
    ar_list_init(&agent->delayed);
    agent->deliver_delayed.run = deliver_delayed;
    agent->host = device->config.host;
    agent->bus.device = device;
    agent->bus.loop = &agent->loop;
    agent->bus.receive = receive_from_bus;
    agent->ports.bus = &agent->bus;
}

void ar_cm_agent_listen(const struct ar_cm_agent *agent, uint16_t port, bool begins)
{
    const struct ar_link *link = ar_device_link(agent->bus.device, AR_LINK_ROCE);

    if (link && link->listen)
        link->listen(agent->bus.device, port, begins);
}

/* A host that cannot be asked, or cannot answer, refuses nothing. */
static int find_far_listener(struct ar_cm_agent *agent, struct ar_cm_path *path,
                             const struct ar_cm_address *destination)
{
    uint32_t tag;
    int error = path->far_lid ? ar_cm_port_far_listener(&agent->ports, ar_lid_host(path->far_lid),
                                                        destination, &tag)
                              : ECONNREFUSED;

    if (!error && !(path->process = ar_cm_bus_reach(&agent->bus, tag)))
        error = errno;
    return error == ECONNREFUSED && !(ar_cm_path_leads_out(path) && ar_cm_path_leads_back(path))
               ? 0
               : error;
}

int ar_cm_agent_find_listener(struct ar_cm_agent *agent, struct ar_cm_path *path,
                              const struct ar_cm_address *destination)
{
    struct ar_cm_claim *claim;
    int error = ECONNREFUSED;

    ar_cm_path_locate(path);
    if (path->is_far) {
        error = find_far_listener(agent, path, destination);
        return ar_cm_on_wire(&path->address) ? 0 : error;
    }
    if (!ar_port_is_this_host(path->device, &destination->gid))
        return 0;
    const uint32_t tag = ar_cm_port_listener(&agent->ports, destination, &claim);
    if (tag != AR_CM_NOBODY) {
        path->process = ar_cm_bus_reach(&agent->bus, tag);
        error = path->process ? 0 : errno;
    }
    return ar_cm_on_wire(&path->address) ? 0 : error;
}

void ar_cm_agent_send(struct ar_cm_agent *agent, const struct ar_cm_path *path,
                      const struct ar_cm_message *message)
{
    struct ar_cm_frame frame = {.address = reversed(&path->address)};

    if (ar_cm_path_is_dead(path))
        return;
    trace("sent", path, message);
    ar_cm_message_encode(message, frame.mad);

    /* A refusal may be for an address of no device, or of one that this process has not opened. */
    struct ar_device *device =
        path->device && path->device->started ? path->device : agent->bus.device;
    if (agent->hooks.sent_locally && !ar_cm_on_wire(&path->address))
        agent->hooks.sent_locally(device, &path->address, frame.mad);
    const struct ar_link *link = ar_device_link(device, path->address.link);
    if (link && link->send_mad)
        link->send_mad(device, &path->address, frame.mad);
    else if (path->process && !ar_cm_on_wire(&path->address) &&
             (!path->is_far || ar_cm_path_leads_out(path)))
        ar_cm_bus_send(path->process, &frame);
}

bool ar_cm_agent_forward(struct ar_cm_agent *agent, const struct ar_cm_path *path,
                         const struct ar_cm_message *message, uint32_t tag)
{
    struct ar_cm_frame frame = {.forwarded = true, .address = path->address};

    if (!ar_cm_on_wire(&path->address) || path->forwarded || tag == AR_CM_NOBODY ||
        tag == agent->bus.tag)
        return false;
    struct ar_cm_process *process = ar_cm_bus_reach(&agent->bus, tag);
    /* Out of descriptors or memory: drop it, and its sender retries. */
    if (!process)
        return errno != ECONNREFUSED && errno != EACCES;
    trace("forwarded", path, message);
    ar_cm_message_encode(message, frame.mad);
    ar_cm_bus_send(process, &frame);
    return true;
}
