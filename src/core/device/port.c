#include "core/device/port.h"

#include <sys/epoll.h>

static struct ar_gid *find_entry(struct ar_gid *entries, uint32_t count, const struct ar_gid *entry)
{
    for (uint32_t i = 0; i < count; i++)
        if (entries[i].ifindex == entry->ifindex && ar_gid_equal(&entries[i].gid, &entry->gid))
            return &entries[i];
    return NULL;
}

/* A GID keeps its index for as long as it exists. Returns whether the table changed. */
static bool reload_table(struct ar_device *device)
{
    static const struct ar_gid empty;
    const struct ar_device_config *config = &device->config;
    struct ar_port *port = &device->port;
    struct ar_netifs netifs = {.mtu = IBV_MTU_4096};
    const int error = config->host->ops->read_netifs(config->host, config->interface, &netifs);
    struct ar_gid *found = netifs.gids;
    const uint32_t count = netifs.count;
    bool changed = false;

    port->is_down |= error == ENETDOWN;
    if (error && port->is_loaded)
        return false;
    port->active_mtu = config->has_wire ? netifs.mtu : IBV_MTU_4096;
    port->is_down = netifs.is_down || error == ENETDOWN;
    port->is_loaded = true;

    for (struct ar_gid *entry = port->gids; entry < port->gids + AR_GID_SLOTS; entry++) {
        if (entry->ifindex && !find_entry(found, count, entry)) {
            *entry = empty;
            changed = true;
        }
    }
    for (const struct ar_gid *entry = found; entry < found + count; entry++) {
        if (!find_entry(port->gids, AR_GID_SLOTS, entry)) {
            *find_entry(port->gids, AR_GID_SLOTS, &empty) = *entry;
            changed = true;
        }
    }
    return changed;
}

static struct ar_port *lock_port(struct ar_device *device)
{
    pthread_mutex_lock(&device->port.lock);
    if (!device->port.is_loaded)
        reload_table(device);
    return &device->port;
}

void ar_port_refresh(struct ar_device *device)
{
    struct ar_port *port = &device->port;

    pthread_mutex_lock(&port->lock);
    const bool was_loaded = port->is_loaded;
    const bool was_down = port->is_down;
    const bool changed = reload_table(device);
    const bool is_down = port->is_down;
    pthread_mutex_unlock(&port->lock);
    if (was_loaded && is_down != was_down)
        ar_device_raise_event(device, is_down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
    if (was_loaded && changed)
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
    *entry = port->gids[index];
    pthread_mutex_unlock(&port->lock);
    return entry->ifindex != 0;
}

int ar_port_find_gid(struct ar_device *device, const union ibv_gid *gid)
{
    int index = 0;

    struct ar_port *port = lock_port(device);
    while (index < AR_GID_SLOTS &&
           !(port->gids[index].ifindex && ar_gid_equal(&port->gids[index].gid, gid)))
        index++;
    pthread_mutex_unlock(&port->lock);
    return index < AR_GID_SLOTS ? index : -1;
}

enum ibv_gid_type ar_port_gid_type(const struct ar_device *device, uint32_t index)
{
    if (ar_device_is_infiniband(device))
        return IBV_GID_TYPE_IB;
    return device->config.identity.gid_layout == AR_GIDS_V1_AND_V2 && index % 2 == 0
               ? IBV_GID_TYPE_ROCE_V1
               : IBV_GID_TYPE_ROCE_V2;
}

bool ar_port_is_this_host(struct ar_device *device, const union ibv_gid *gid)
{
    return ar_gid_is_ipv4_loopback(gid) || ar_port_find_gid(device, gid) >= 0;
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
    const bool down = port->is_down || port->is_disabled;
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
