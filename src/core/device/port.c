#include "core/device/port.h"

#include <sys/epoll.h>

#include "base/clock.h"
#include "core/device/fabric_port.h"
#include "core/device/gids.h"

/* Until the device starts, nothing tells of changes, so what was read counts for this long. */
#define FRESH_NS (20 * AR_MS)

/* Returns whether the port went down or came up. */
static bool set_cause(struct ar_port *port, enum ar_port_cause cause, bool applies)
{
    const uint8_t before = applies ? atomic_fetch_or(&port->down_causes, cause)
                                   : atomic_fetch_and(&port->down_causes, ~cause);
    const bool changes = before == (applies ? 0 : cause);

    port->state_changes += changes;
    return changes;
}

void ar_port_disable(struct ar_device *device, bool disabled)
{
    if (set_cause(&device->port, AR_PORT_DISABLED, disabled))
        ar_task_schedule(&device->port.state_task, 0);
}

static void publish_addresses(const struct ar_device *device)
{
    for (uint32_t slot = 0; slot < AR_GID_SLOTS; slot++)
        device->directory->gids[slot] = ar_gid_digest(&device->port.gids[slot].gid);
    device->directory->lid = ar_device_fabric_lid(device);
}

/* Whether the fabric has the port down. An outage that is over already still gives its events. */
static bool follow_fabric(struct ar_device *device)
{
    struct ar_fabric_state *fabric = ar_device_fabric(device);
    const uint16_t lid = ar_device_fabric_lid(device);
    struct ar_port *port = &device->port;

    if (!fabric)
        return false;

    const uint32_t outages = ar_fabric_port(fabric, lid)->outages;
    if (outages != port->outages && port->is_followed)
        set_cause(port, AR_PORT_NO_CARRIER, true);
    port->outages = outages;
    return ar_fabric_port_is_down(fabric, lid);
}

/* Under the lock. Returns whether the GID table changed. */
static bool reload(struct ar_device *device)
{
    const struct ar_device_config *config = &device->config;
    struct ar_host *host = config->host;
    struct ar_port *port = &device->port;
    struct ar_netifs netifs = {.mtu = IBV_MTU_4096};
    int error = host->ops->read_netifs(host, NULL, &netifs);

    ar_host_join_fabric(host);
    if (!error)
        port->host_netifs = netifs;
    if (error != ENETDOWN && config->interface)
        error = host->ops->read_netifs(host, config->interface, &netifs);
    else if (error != ENETDOWN)
        ar_gids_select(device, &netifs);
    if (!error || error == ENETDOWN)
        set_cause(port, AR_PORT_NO_CARRIER, follow_fabric(device) || error || netifs.is_down);
    if (error && port->loaded_ns)
        return false;
    port->active_mtu = config->has_wire ? netifs.mtu : IBV_MTU_4096;
    port->loaded_ns = ar_now_ns();

    if (host->fabric)
        ar_fabric_port_add_address(device, &netifs);

    const bool changed = ar_gids_update(device, &netifs);
    if (port->is_followed && (ar_device_has_siblings(device) || host->fabric))
        publish_addresses(device);
    if (host->fabric)
        ar_fabric_port_publish(device);
    return changed;
}

static struct ar_port *lock_port(struct ar_device *device)
{
    struct ar_port *port = &device->port;

    pthread_mutex_lock(&port->lock);
    if (!port->is_followed && (!port->loaded_ns || ar_now_ns() - port->loaded_ns > FRESH_NS))
        reload(device);
    return port;
}

void ar_port_refresh(struct ar_device *device)
{
    struct ar_port *port = &device->port;

    pthread_mutex_lock(&port->lock);
    if (!port->is_followed)
        follow_fabric(device); /* what happened before now is no event */
    port->is_followed = true;
    const bool changed = reload(device);
    pthread_mutex_unlock(&port->lock);
    port->state_task.run(&port->state_task);
    if (changed && !device->has_failed)
        ar_device_raise_event(device, IBV_EVENT_GID_CHANGE);
}

static void netifs_changed(struct ar_watch *watch, uint32_t events)
{
    (void)events;
    ar_netifs_acknowledge(watch->fd);
    ar_port_refresh(ar_container_of(watch, struct ar_device, port.netif_watch));
}

int ar_port_start(struct ar_device *device)
{
    struct ar_host *host = device->config.host;
    struct ar_watch *watch = &device->port.netif_watch;

    if (!watch->ready && host->ops->watch_netifs) {
        const int error = host->ops->watch_netifs(host, device->config.interface, &watch->fd);

        if (error)
            return error;
        watch->ready = netifs_changed;
        if (watch->fd >= 0)
            ar_progress_watch(watch, EPOLLIN);
    }
    ar_port_refresh(device);
    return 0;
}

bool ar_port_gid(struct ar_device *device, uint32_t index, struct ar_gid *entry)
{
    if (index >= AR_GID_SLOTS)
        return false;
    struct ar_port *port = lock_port(device);
    *entry = port->gids[index / ar_gids_per_address(device)];
    pthread_mutex_unlock(&port->lock);
    return entry->ifindex != 0;
}

/* Its place among the entries, or -1. */
static int find(const struct ar_gid *entries, uint32_t count, const union ibv_gid *gid)
{
    for (uint32_t at = 0; at < count; at++)
        if (entries[at].ifindex && ar_gid_equal(&entries[at].gid, gid))
            return (int)at;
    return -1;
}

int ar_port_find_gid(struct ar_device *device, const union ibv_gid *gid)
{
    struct ar_port *port = lock_port(device);
    const int slot = find(port->gids, AR_GID_SLOTS, gid);

    pthread_mutex_unlock(&port->lock);
    return slot < 0 ? slot : (slot + 1) * (int)ar_gids_per_address(device) - 1;
}

enum ibv_gid_type ar_port_gid_type(const struct ar_device *device, uint32_t index)
{
    if (ar_device_is_infiniband(device))
        return IBV_GID_TYPE_IB;
    return (index + 1) % ar_gids_per_address(device) ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
}

bool ar_port_is_this_host(struct ar_device *device, const union ibv_gid *gid)
{
    if (ar_gid_is_ipv4_loopback(gid) || ar_gid_is_from_guid(device, gid))
        return true;

    struct ar_port *port = lock_port(device);
    const bool is_here = find(port->host_netifs.gids,
                              port->host_netifs.count + port->host_netifs.off_count, gid) >= 0 ||
                         find(port->gids, AR_GID_SLOTS, gid) >= 0;
    pthread_mutex_unlock(&port->lock);
    return is_here;
}

struct ar_device *ar_host_find_device(const struct ar_host *host, const union ibv_gid *gid)
{
    struct ar_device *found = NULL;

    ar_host_for_each_device(host, device)
        if (!device->has_failed &&
            (!found || (ar_port_is_down(found) && !ar_port_is_down(device))) &&
            ar_port_find_gid(device, gid) >= 0)
            found = device;
    return found;
}

void ar_port_describe(struct ar_device *device, struct ibv_port_attr *attr)
{
    enum {
        LINK_DISABLED = 3,
        LINK_UP = 5
    };
    const struct ar_identity *identity = &device->config.identity;
    const bool infiniband = identity->is_infiniband;

    struct ar_port *port = lock_port(device);
    const enum ibv_mtu mtu = port->active_mtu;
    const bool down = ar_port_is_down(device);
    pthread_mutex_unlock(&port->lock);

    *attr = (struct ibv_port_attr){
        .state = down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
        .max_mtu = ar_mtu_of(device->limits.max_mtu_bytes),
        .active_mtu = (enum ibv_mtu)ar_min(mtu, ar_mtu_of(device->limits.active_mtu_bytes)),
        .gid_tbl_len = (int)identity->gid_table_length,
        .port_cap_flags = IBV_PORT_CM_SUP | (infiniband ? 0 : IBV_PORT_IP_BASED_GIDS),
        .max_msg_sz = device->limits.message_bytes,
        .qkey_viol_cntr = (uint32_t)port->counters[AR_COUNT_QKEY_VIOLATIONS],
        .pkey_tbl_len = 1,
        .lid = ar_device_lid(device),
        .sm_lid = infiniband ? AR_FIRST_LID : 0,
        .max_vl_num = 1,
        .active_width = identity->active_width,
        .active_speed = (uint8_t)identity->active_speed,
        .phys_state = down ? LINK_DISABLED : LINK_UP,
        .link_layer = infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
    };
}
