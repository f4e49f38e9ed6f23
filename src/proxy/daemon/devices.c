#include "proxy/daemon/devices.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/options.h"
#include "proxy/daemon/inbox.h"

_Atomic uint64_t ar_proxy_wire_drops[AR_UDP_UNSENT + 1];

void ar_proxy_count_wire_drop(void *unused, enum ar_udp_drop reason, uint64_t count)
{
    (void)unused;
    ar_proxy_wire_drops[reason] += count;
}

static int read_netifs(const struct ar_proxy *proxy, const char *name, struct ar_netifs *netifs)
{
    const int error = proxy->read_netifs(strcmp(name, AR_ALL_INTERFACES) ? name : NULL, netifs);

    if (ar_proxy_has_adapter(&proxy->config))
        netifs->mtu = IBV_MTU_4096;
    netifs->is_down |= proxy->is_adapter_down;
    return error;
}

int ar_proxy_read_device_netifs(const struct ar_proxy *proxy, const char *name,
                                struct ar_netifs *netifs, struct ar_proxy_reply *reply)
{
    const int error = read_netifs(proxy, name, netifs);

    if (error)
        return ar_proxy_refuse(reply, error, "it cannot list the host's addresses: %s",
                               strerror(error));
    if (!netifs->count && !if_nametoindex(name))
        return ar_proxy_refuse(reply, ENODEV, "its host has no interface '%s'", name);
    return 0;
}

static int open_wire(struct ar_proxy *proxy, struct ar_proxy_reply *reply)
{
    static const struct ar_udp_config config = {.dropped = ar_proxy_count_wire_drop};
    const int error = proxy->wire ? 0 : proxy->open_wire(&config, &proxy->wire);

    if (error)
        ar_proxy_refuse(reply, error, "it cannot open UDP port %d: %s", AR_ROCE_PORT,
                        error == EADDRINUSE ? "another program on its host holds that"
                                            : strerror(error));
    return error;
}

int ar_proxy_device_open(struct ar_proxy *proxy, const char *name, struct ar_proxy_device **device,
                         struct ar_proxy_reply *reply)
{
    ar_list_for_each(struct ar_proxy_device, open, &proxy->devices, node) {
        if (strcmp(open->name, name) == 0) {
            open->users++;
            *device = open;
            return 0;
        }
    }

    struct ar_proxy_device *made = calloc(1, sizeof(*made));
    if (!made)
        return ar_proxy_refuse(reply, ENOMEM, "it is out of memory");

    int error = ar_proxy_read_device_netifs(proxy, name, &made->netifs, reply);
    if (error || (error = open_wire(proxy, reply))) {
        free(made);
        return error;
    }
    snprintf(made->name, sizeof(made->name), "%s", name);
    made->users = 1;
    ar_list_append(&proxy->devices, &made->node);
    ar_log(AR_LOG_INFO, "opened the device '%s', port %d", name, AR_PORT);
    *device = made;
    return 0;
}

void ar_proxy_device_release(struct ar_proxy *proxy, struct ar_proxy_device *device)
{
    if (--device->users)
        return;
    ar_log(AR_LOG_INFO, "released the device '%s', port %d", device->name, AR_PORT);
    ar_list_remove(&device->node);
    free(device);
    ar_proxy_close_unused_wire(proxy);
}

void ar_proxy_close_unused_wire(struct ar_proxy *proxy)
{
    if (proxy->wire && ar_list_empty(&proxy->devices) && !proxy->teardown_count &&
        !ar_proxy_has_adapter(&proxy->config)) {
        proxy->wire->close(proxy->wire);
        proxy->wire = NULL;
        proxy->wire_drops = 0;
    }
}

void ar_proxy_show_netifs(struct ar_proxy_client *client)
{
    const struct ar_netifs *netifs = &client->device->netifs;

    /* The last count is out before this overwrites the copy that a slow reader may be in. */
    ar_full_fence();
    memcpy(&client->tables->netifs[++client->netif_changes % 2], netifs,
           offsetof(struct ar_netifs, gids) + netifs->count * sizeof(*netifs->gids));
    ar_store_release(&client->rings->netif_changes, client->netif_changes);
}

/* Only this thread changes the lists of devices and clients, so it reads them with no lock. */
void ar_proxy_devices_refresh(struct ar_proxy *proxy)
{
    ar_list_for_each(struct ar_proxy_device, device, &proxy->devices, node) {
        struct ar_netifs netifs;

        if (read_netifs(proxy, device->name, &netifs))
            continue;
        ar_proxy_lock_both(proxy);
        device->netifs = netifs;
        ar_proxy_unlock_both(proxy);
    }
    ar_list_for_each(struct ar_proxy_client, client, &proxy->clients, node) {
        ar_proxy_show_netifs(client);
        ar_proxy_inbox_alert(client);
    }
}

const struct ar_gid *ar_proxy_device_find(const struct ar_proxy_device *device,
                                          const union ibv_gid *gid)
{
    const struct ar_netifs *netifs = &device->netifs;

    for (const struct ar_gid *entry = netifs->gids; entry < netifs->gids + netifs->count; entry++)
        if (ar_gid_equal(&entry->gid, gid))
            return entry;
    return NULL;
}

bool ar_proxy_device_has_interface(const struct ar_proxy_device *device, uint32_t ifindex)
{
    for (uint32_t i = 0; i < device->netifs.count; i++)
        if (device->netifs.gids[i].ifindex == ifindex)
            return true;
    return false;
}

bool ar_proxy_is_local(const struct ar_proxy *proxy, const union ibv_gid *gid)
{
    ar_list_for_each(const struct ar_proxy_device, device, &proxy->devices, node)
        if (ar_proxy_device_find(device, gid))
            return true;
    return ar_gid_is_ipv4_loopback(gid);
}
