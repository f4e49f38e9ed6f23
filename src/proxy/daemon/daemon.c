#include "proxy/daemon/daemon.h"

#include <errno.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "base/options.h"

#define SLOW_YIELD_NS (500 * AR_US) /* longer than the turn of a client that yields too */
#define SLOW_AGAIN_NS (10 * AR_MS)  /* one slow yield alone may be chance */
#define CROWDED_FACTOR 1000 /* after slow yields, spinning pauses for this many times as long */

const char *const ar_proxy_role_names[AR_PROXY_ROLES] = {"data", "cm", "operations"};

/* The adapter, or else the device's interface; of all of them, the one with the first GID. */
static void choose_near(const struct ar_proxy_config *config, const char *device,
                        struct ar_proxy_plan *plan)
{
    struct ar_netifs netifs;

    if (ar_proxy_has_adapter(config)) {
        device = config->device.name;
    } else if (strcmp(device, AR_ALL_INTERFACES) == 0) {
        ar_netifs_read(NULL, &netifs);
        device = netifs.gids[0].interface;
    }
    snprintf(plan->near, sizeof(plan->near), "%s", device);
}

bool ar_proxy_plan(const struct ar_proxy_config *config, const char *device,
                   struct ar_proxy_plan *plan)
{
    struct ar_topology topology;

    choose_near(config, device, plan);
    ar_topology_read(plan->near, &topology);
    return ar_placement_plan(&config->affinity, &topology, 0, plan->places, AR_PROXY_ROLES);
}

void ar_proxy_place_threads(struct ar_proxy_daemon *daemon)
{
    for (enum ar_proxy_role role = 0; role < AR_PROXY_ROLES; role++)
        ar_place_thread(daemon->threads[role].handle, ar_proxy_role_names[role],
                        &daemon->plan.places[role]);
    daemon->proxy.ring_node = daemon->plan.places[AR_PROXY_DATA].node;
}

void ar_proxy_follow_device(struct ar_proxy_daemon *daemon, const char *device)
{
    const struct ar_proxy_config *config = &daemon->proxy.config;
    struct ar_proxy_plan plan;

    choose_near(config, device, &plan);
    if (config->affinity.mode == AR_AFFINITY_OFF || strcmp(plan.near, daemon->plan.near) == 0 ||
        !ar_proxy_plan(config, device, &plan))
        return;
    daemon->plan = plan;
    ar_proxy_place_threads(daemon);
}

static int watch(const struct ar_proxy_daemon *daemon, int fd, uint32_t events, uint32_t index)
{
    struct epoll_event event = {.events = events, .data.u32 = index};

    if (epoll_ctl(daemon->threads[AR_PROXY_DATA].epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0)
        return 0;
    return errno == EEXIST ? 0 : errno;
}

int ar_proxy_watch_wire(struct ar_proxy_daemon *daemon)
{
    return watch(daemon, daemon->proxy.wire->fd, EPOLLIN, AR_PROXY_WIRE_INDEX);
}

/* Bells are edge-triggered, since a client could keep its bell readable for ever. */
int ar_proxy_watch(struct ar_proxy_daemon *daemon, const struct ar_proxy_client *client)
{
    return ar_proxy_watch_wire(daemon)
               ?: watch(daemon, client->bell, EPOLLIN | EPOLLET, ar_proxy_index(client));
}

bool ar_proxy_spin(const struct ar_proxy_daemon *daemon, uint64_t *until_ns)
{
    static _Thread_local uint64_t crowded_until_ns;
    static _Thread_local uint64_t wary_until_ns;
    const uint64_t now_ns = ar_now_ns();

    if (!*until_ns)
        *until_ns = now_ns + daemon->proxy.config.spin_us * AR_US;
    if (now_ns >= *until_ns || now_ns < crowded_until_ns)
        return false;
    /* The client that we wait for may be waiting for this CPU. */
    sched_yield();

    /* Beside a thread that uses up its time slices, one that sleeps gets the CPU back sooner. */
    const uint64_t lost_ns = ar_now_ns() - now_ns;
    if (lost_ns > SLOW_YIELD_NS) {
        if (now_ns < wary_until_ns)
            crowded_until_ns = now_ns + ar_min(lost_ns * CROWDED_FACTOR, AR_SECOND);
        wary_until_ns = ar_max(crowded_until_ns, now_ns + lost_ns) + SLOW_AGAIN_NS;
    }
    return true;
}
