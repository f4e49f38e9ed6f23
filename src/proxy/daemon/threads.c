#include "proxy/daemon/threads.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "cli/cli.h"
#include "proxy/daemon/manager.h"
#include "proxy/daemon/operations.h"
#include "proxy/daemon/router.h"

/* False if a packet has come meanwhile. */
static bool arm_bells(struct ar_proxy *proxy)
{
    bool is_quiet = true;

    ar_list_for_each(struct ar_proxy_client, client, &proxy->clients, node) {
        ar_packet_ring_ask_for_bell(&client->outbound);
        is_quiet &= client->is_broken || !ar_packet_ring_has_more(&client->outbound);
    }
    return is_quiet;
}

/* Needs the lock, or a descriptor might have been closed and reused. */
static void drain_bells(struct ar_proxy *proxy, const struct epoll_event *events, int count)
{
    ar_list_for_each(struct ar_proxy_client, client, &proxy->clients, node)
        for (int i = 0; i < count; i++)
            if (events[i].data.u64 == (AR_PROXY_IS_BELL | (uint32_t)client->bell))
                ar_bell_silence(client->bell);
}

static void move_data(struct ar_proxy_daemon *daemon)
{
    struct ar_proxy_thread *self = &daemon->threads[AR_PROXY_DATA];
    struct epoll_event events[64];
    uint64_t until_ns = 0;
    bool has_spun = false;
    int count = 0;

    while (!ar_load_relaxed(&daemon->is_stopping)) {
        ar_proxy_lock(daemon);
        const bool worked = ar_proxy_route(&daemon->proxy);
        if (count > 0)
            drain_bells(&daemon->proxy, events, count);
        const bool sleeps = !worked && has_spun && arm_bells(&daemon->proxy);
        ar_proxy_unlock(daemon);

        self->sleeps += sleeps;
        count = sleeps ? epoll_wait(self->epoll_fd, events, ar_countof(events), -1) : 0;
        if (worked)
            until_ns = 0;
        has_spun = !worked && !ar_proxy_spin(daemon, &until_ns);
    }
}

static void manage_connections(struct ar_proxy_daemon *daemon)
{
    struct ar_proxy_thread *self = &daemon->threads[AR_PROXY_MANAGER];
    uint64_t until_ns = 0;
    uint64_t retry_ns = AR_NEVER;
    struct epoll_event event;
    eventfd_t wakes;

    while (!daemon->is_stopping) {
        const uint64_t now_ns = ar_now_ns();

        if (daemon->has_mads || now_ns >= retry_ns) {
            ar_proxy_lock(daemon);
            ar_proxy_manage(&daemon->proxy, now_ns);
            retry_ns = ar_proxy_retry_requests(&daemon->proxy, now_ns);
            ar_proxy_unlock(daemon);
            until_ns = 0;
        } else if (!ar_proxy_spin(daemon, &until_ns)) {
            const int timeout_ms =
                retry_ns == AR_NEVER ? -1 : (int)((retry_ns - now_ns) / AR_MS + 1);

            self->sleeps++;
            if (epoll_wait(self->epoll_fd, &event, 1, timeout_ms) > 0)
                eventfd_read(self->wake_fd, &wakes);
        }
    }
}

static void *run(void *argument)
{
    static void (*const loops[AR_PROXY_ROLES])(struct ar_proxy_daemon *) = {
        move_data, manage_connections, ar_proxy_operate};
    struct ar_proxy_thread *self = argument;
    const size_t role = self - self->daemon->threads;

    prctl(PR_SET_NAME, ar_proxy_role_names[role]);
    self->id = gettid();
    pthread_barrier_wait(&self->daemon->placed);
    loops[role](self->daemon);
    return NULL;
}

void ar_proxy_threads_start(struct ar_proxy_daemon *daemon)
{
    pthread_mutex_init(&daemon->ticket_mutex, NULL);
    pthread_cond_init(&daemon->ticket_served, NULL);
    pthread_barrier_init(&daemon->placed, NULL, AR_PROXY_ROLES + 1);
    for (enum ar_proxy_role role = 0; role < AR_PROXY_ROLES; role++) {
        struct ar_proxy_thread *thread = &daemon->threads[role];
        struct epoll_event event = {.events = EPOLLIN};

        thread->daemon = daemon;
        if ((thread->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
            (thread->wake_fd = eventfd(0, EFD_CLOEXEC)) < 0 ||
            epoll_ctl(thread->epoll_fd, EPOLL_CTL_ADD, thread->wake_fd, &event) ||
            (errno = pthread_create(&thread->handle, NULL, run, thread)))
            ar_cli_fail(EXIT_FAILURE, "cannot start the %s thread: %m", ar_proxy_role_names[role]);
    }
    ar_proxy_place_threads(daemon);
    pthread_barrier_wait(&daemon->placed);
}

void ar_proxy_threads_stop(struct ar_proxy_daemon *daemon)
{
    daemon->is_stopping = true;
    for (enum ar_proxy_role role = 0; role < AR_PROXY_ROLES; role++) {
        eventfd_write(daemon->threads[role].wake_fd, 1);
        pthread_join(daemon->threads[role].handle, NULL);
    }
}
