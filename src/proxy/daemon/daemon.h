/* What the daemon's three threads share: the proxy, their CPUs, and how they spin and wake. */
#pragma once

#include <pthread.h>

#include "base/placement.h"
#include "proxy/daemon/proxy.h"

/* The busiest first. */
enum ar_proxy_role {
    AR_PROXY_DATA,
    AR_PROXY_MANAGER,
    AR_PROXY_OPERATIONS,
    AR_PROXY_ROLES,
};

extern const char *const ar_proxy_role_names[AR_PROXY_ROLES];

struct ar_proxy_plan {
    char near[IBV_SYSFS_NAME_MAX]; /* the adapter or interface that the threads are placed by */
    struct ar_place places[AR_PROXY_ROLES];
};

struct ar_proxy_thread {
    struct ar_proxy_daemon *daemon;
    pthread_t handle;
    _Atomic pid_t id;
    int epoll_fd;
    int wake_fd;
    _Atomic uint64_t sleeps;
};

struct ar_proxy_daemon {
    struct ar_proxy proxy;
    struct ar_adapter *adapter; /* the wire, if the settings name a device; otherwise NULL */
    bool has_lost_adapter;
    int listen_fd;
    _Atomic bool is_stopping;
    struct ar_proxy_plan plan; /* changed only by the operations thread */
    struct ar_proxy_thread threads[AR_PROXY_ROLES];
    pthread_barrier_t placed; /* holds the threads back until they are on their CPUs */
};

/* `device` names an interface, or all. False, and explained, if the affinity cannot be met. */
bool ar_proxy_plan(const struct ar_proxy_config *config, const char *device,
                   struct ar_proxy_plan *plan);
void ar_proxy_place_threads(struct ar_proxy_daemon *daemon);
/* Plans and places the threads anew, if the device is on another interface. */
void ar_proxy_follow_device(struct ar_proxy_daemon *daemon, const char *device);

/* Has the data thread wake for the wire, or for that and the client's bell. 0 or an errno value. */
int ar_proxy_watch_wire(struct ar_proxy_daemon *daemon);
int ar_proxy_watch(struct ar_proxy_daemon *daemon, const struct ar_proxy_client *client);
/* For a thread that found no work: true while it should look again rather than sleep. */
bool ar_proxy_spin(const struct ar_proxy_daemon *daemon, uint64_t *until_ns);
