#include "proxy/daemon/threads.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "proxy/daemon/manager.h"
#include "proxy/daemon/operations.h"
#include "proxy/daemon/router.h"

#define BELL_PERIOD_NS (50 * AR_US) /* how often a busy data thread listens for idle clients */
#define MANAGER_STEP_NS (20 * AR_MS)

struct bells {
    struct epoll_event events[64]; /* each names an index */
    int count;
    uint64_t heard_ns;
};

/* Returns how long the thread may sleep, as for epoll_wait(); 0 unless `has_spun`. */
static int run_round(struct ar_proxy *proxy, const struct bells *bells, uint64_t now_ns,
                     bool has_spun, bool *worked)
{
    for (int i = 0; i < bells->count; i++)
        ar_proxy_activate(proxy, bells->events[i].data.u32, now_ns);
    *worked = ar_proxy_route(proxy, now_ns);
    /* Only now, so that the packets do not wait for it. */
    for (int i = 0; i < bells->count; i++)
        if (proxy->by_index[bells->events[i].data.u32])
            ar_bell_silence(proxy->by_index[bells->events[i].data.u32]->bell);
    return !*worked && has_spun ? ar_proxy_prepare_to_sleep(proxy) : 0;
}

static void move_data(struct ar_proxy_daemon *daemon)
{
    struct ar_proxy_thread *self = &daemon->threads[AR_PROXY_DATA];
    struct ar_proxy *proxy = &daemon->proxy;
    struct bells bells = {.count = 0};
    uint64_t until_ns = 0;
    bool has_spun = false;

    while (!ar_load_relaxed(&daemon->is_stopping)) {
        const uint64_t now_ns = ar_now_ns();
        bool worked;

        ar_ticket_lock(&proxy->data_lock);
        const int timeout_ms = run_round(proxy, &bells, now_ns, has_spun, &worked);
        const bool has_idle_clients = proxy->active_count < proxy->client_count;
        ar_ticket_unlock(&proxy->data_lock);

        bells.count = 0;
        if (timeout_ms || (has_idle_clients && now_ns >= bells.heard_ns + BELL_PERIOD_NS)) {
            self->sleeps += timeout_ms != 0;
            bells.count =
                epoll_wait(self->epoll_fd, bells.events, ar_countof(bells.events), timeout_ms);
            bells.heard_ns = bells.count == ar_countof(bells.events) ? 0 : now_ns;
        }
        if (worked)
            until_ns = 0;
        has_spun = !worked && !ar_proxy_spin(daemon, &until_ns);
    }
}

/* Its clock moves in short steps, so that a pause of the proxy uses up nobody's time. */
static void manage_connections(struct ar_proxy_daemon *daemon)
{
    struct ar_proxy_thread *self = &daemon->threads[AR_PROXY_MANAGER];
    struct ar_proxy *proxy = &daemon->proxy;
    uint64_t last_ns = ar_now_ns();
    uint64_t clock_ns = 0;
    uint64_t due_ns = AR_NEVER;
    uint64_t until_ns = 0;
    struct epoll_event event;
    eventfd_t wakes;

    while (!daemon->is_stopping) {
        const uint64_t now_ns = ar_now_ns();

        clock_ns += ar_min(now_ns - last_ns, 2 * MANAGER_STEP_NS);
        last_ns = now_ns;
        if (atomic_exchange(&proxy->manager_has_work, false) || clock_ns >= due_ns) {
            ar_ticket_lock(&proxy->cm_lock);
            due_ns = ar_proxy_manage(proxy, clock_ns);
            ar_ticket_unlock(&proxy->cm_lock);
            until_ns = 0;
        } else if (!ar_proxy_spin(daemon, &until_ns)) {
            const uint64_t sleep_ns = ar_min(due_ns - clock_ns, MANAGER_STEP_NS);

            self->sleeps++;
            if (epoll_wait(self->epoll_fd, &event, 1,
                           due_ns == AR_NEVER ? -1 : (int)(sleep_ns / AR_MS + 1)) > 0)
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

int ar_proxy_threads_start(struct ar_proxy_daemon *daemon)
{
    pthread_barrier_init(&daemon->placed, NULL, AR_PROXY_ROLES + 1);
    for (enum ar_proxy_role role = 0; role < AR_PROXY_ROLES; role++) {
        struct ar_proxy_thread *thread = &daemon->threads[role];
        struct epoll_event event = {.events = EPOLLIN};

        thread->daemon = daemon;
        if ((thread->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
            (thread->wake_fd = eventfd(0, EFD_CLOEXEC)) < 0 ||
            epoll_ctl(thread->epoll_fd, EPOLL_CTL_ADD, thread->wake_fd, &event) ||
            (errno = pthread_create(&thread->handle, NULL, run, thread)))
            return errno;
    }
    if (daemon->adapter && (errno = ar_proxy_watch_wire(daemon)))
        return errno;
    daemon->proxy.manager_wake_fd = daemon->threads[AR_PROXY_MANAGER].wake_fd;
    ar_proxy_place_threads(daemon);
    pthread_barrier_wait(&daemon->placed);
    return 0;
}

void ar_proxy_threads_stop(struct ar_proxy_daemon *daemon)
{
    daemon->is_stopping = true;
    for (enum ar_proxy_role role = 0; role < AR_PROXY_ROLES; role++) {
        eventfd_write(daemon->threads[role].wake_fd, 1);
        pthread_join(daemon->threads[role].handle, NULL);
    }
}
