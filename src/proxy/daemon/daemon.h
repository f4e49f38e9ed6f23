/* The running proxy: its rules, and the threads and sockets around them. */
#pragma once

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
    char interface[IF_NAMESIZE]; /* that the threads are near */
    struct ar_place places[AR_PROXY_ROLES];
};

struct ar_proxy_thread {
    pthread_t handle;
    _Atomic pid_t id;
    int epoll_fd;
    int wake_fd;
    _Atomic uint64_t sleeps;
};

struct ar_proxy_daemon {
    struct ar_proxy proxy;
    int door;
    _Atomic bool is_stopping;
    _Atomic bool has_mads;
    struct ar_proxy_plan plan; /* the operations thread's */
    struct ar_proxy_thread threads[AR_PROXY_ROLES];

    /* Threads get the lock in the order in which they asked, or the data thread would keep it. */
    pthread_mutex_t turns;
    pthread_cond_t turn_ended;
    uint64_t next_turn;
    uint64_t current_turn;
};

/* threads.c */
/* `device` names an interface, or all. False, and explained, if the affinity cannot be met. */
bool ar_proxy_plan(const struct ar_proxy_config *config, const char *device,
                   struct ar_proxy_plan *plan);
/* Moves the threads near the device, unless they are. */
void ar_proxy_follow_device(struct ar_proxy_daemon *daemon, const char *device);
/* `plan` and `door` are set. Exits on failure. */
void ar_proxy_threads_start(struct ar_proxy_daemon *daemon);
void ar_proxy_threads_stop(struct ar_proxy_daemon *daemon);
void ar_proxy_lock(struct ar_proxy_daemon *daemon);
void ar_proxy_unlock(struct ar_proxy_daemon *daemon);
/* Has the data thread wake for a client's bell or the wire. Returns 0 or an errno value. */
int ar_proxy_watch(struct ar_proxy_daemon *daemon, int fd, bool is_bell);
/* For a thread that found no work: true while it should look again rather than sleep. */
bool ar_proxy_spin(const struct ar_proxy_daemon *daemon, uint64_t *until_ns);

/* operations.c */
void ar_proxy_operate(struct ar_proxy_daemon *daemon);

/* status.c */
/* With the lock. A memfd that holds JSON, or -1. */
int ar_proxy_status_file(struct ar_proxy_daemon *daemon);
/* False if the file holds no status. */
bool ar_proxy_status_print(int fd, bool as_json);

/* door.c */
/* Takes the lock and listens. Exits on failure. */
int ar_proxy_door_open(const struct ar_proxy_config *config);
void ar_proxy_door_close(const struct ar_proxy_config *config);
