#include "proxy/daemon/uplink.h"

#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/options.h"
#include "proxy/adapter/adapter.h"
#include "proxy/daemon/devices.h"

uint32_t ar_proxy_hosts_within(const struct ar_proxy_config *config, uint64_t descriptors)
{
    const uint64_t room = ar_max(descriptors / 2, AR_ADAPTER_OWN_DESCRIPTORS);
    const uint64_t most = (room - AR_ADAPTER_OWN_DESCRIPTORS) / AR_ADAPTER_HOST_DESCRIPTORS;

    return ar_proxy_has_adapter(config) ? (uint32_t)ar_min(config->max_hosts, ar_max(most, 1)) : 0;
}

uint64_t ar_proxy_descriptors_left(const struct ar_proxy_config *config, uint64_t descriptors)
{
    const uint64_t hosts = ar_proxy_hosts_within(config, descriptors);
    const uint64_t needed = AR_ADAPTER_OWN_DESCRIPTORS + hosts * AR_ADAPTER_HOST_DESCRIPTORS;

    return descriptors - (hosts ? ar_min(needed, descriptors) : 0);
}

uint32_t ar_proxy_hosts_lockable(const struct ar_proxy_config *config)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};

    if (ar_proxy_has_adapter(config) && geteuid())
        getrlimit(RLIMIT_MEMLOCK, &limit);

    const uint64_t buffers = ar_max(limit.rlim_cur / AR_BATCH_BYTES, AR_ADAPTER_RECEIVE_BUFFERS);
    return (uint32_t)ar_min((buffers - AR_ADAPTER_RECEIVE_BUFFERS) / AR_HOST_BUFFERS,
                            config->max_hosts);
}

static struct ar_adapter_config describe(const struct ar_proxy_config *config, uint64_t descriptors)
{
    return (struct ar_adapter_config){
        .device = config->device.name,
        .port_number = (uint32_t)config->device.port,
        .interface = strcmp(config->interface, AR_ALL_INTERFACES) ? config->interface : NULL,
        .tcp_port = (uint16_t)config->peer_port,
        .max_hosts = ar_proxy_hosts_within(config, descriptors),
        .dropped = ar_proxy_count_wire_drop,
    };
}

bool ar_proxy_uplink_check(const struct ar_proxy_config *config, struct ar_phrase *problem)
{
    const struct ar_adapter_config adapter = describe(config, UINT64_MAX);

    return !ar_proxy_has_adapter(config) || ar_adapter_check(&adapter, problem);
}

/* The host's network only carries the meeting, so its MTU is no limit. */
static int find_route(const struct ar_address *address, struct ar_ip_route *route)
{
    const int error = ar_netifs_find_route(address, route);

    route->mtu = IBV_MTU_4096;
    return error;
}

bool ar_proxy_uplink_open(struct ar_proxy_daemon *daemon, uint64_t descriptors,
                          struct ar_phrase *problem)
{
    struct ar_proxy *proxy = &daemon->proxy;
    const struct ar_adapter_config config = describe(&proxy->config, descriptors);

    if (!ar_proxy_has_adapter(&proxy->config))
        return true;
    if (!(daemon->adapter = ar_adapter_open(&config, problem)))
        return false;
    proxy->wire = &daemon->adapter->carrier;
    proxy->find_route = find_route;
    return true;
}

void ar_proxy_uplink_follow(struct ar_proxy_daemon *daemon)
{
    struct ar_proxy *proxy = &daemon->proxy;
    const char *name = proxy->config.device.name;
    const enum ar_adapter_state state = ar_adapter_read_state(daemon->adapter);

    if ((state != AR_ADAPTER_ACTIVE) != proxy->is_adapter_down) {
        proxy->is_adapter_down = state != AR_ADAPTER_ACTIVE;
        if (state != AR_ADAPTER_GONE)
            ar_log(AR_LOG_WARNING, "the port of %s is %s", name,
                   proxy->is_adapter_down ? "down" : "active again");
        ar_proxy_devices_refresh(proxy);
    }
    if (state == AR_ADAPTER_GONE && !daemon->has_lost_adapter) {
        ar_log(AR_LOG_ERROR, "%s has had a fatal error, or was removed", name);
        daemon->has_lost_adapter = true;
        kill(getpid(), SIGTERM);
    }
}

void ar_proxy_uplink_close(struct ar_proxy_daemon *daemon)
{
    struct ar_proxy *proxy = &daemon->proxy;

    if (!daemon->adapter)
        return;
    ar_proxy_lock_both(proxy);
    proxy->wire->close(proxy->wire);
    proxy->wire = NULL;
    daemon->adapter = NULL;
    ar_proxy_unlock_both(proxy);
}
