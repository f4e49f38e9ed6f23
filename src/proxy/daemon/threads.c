/* The three threads: where they run, how they take turns, and the loops of two of them. */
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "base/sys.h"
#include "cli/cli.h"
#include "proxy/daemon/daemon.h"

/* In an epoll event of the data thread, beside the descriptor. */
#define IS_BELL (UINT64_C(1) << 32)
#define LONE_YIELD_NS (5 * AR_US)
#define CROWDED_FACTOR 1000

const char *const ar_proxy_role_names[AR_PROXY_ROLES] = {"data", "cm", "operations"};

/* With all interfaces in use, the one with the first GID. */
static void name_interface(const char *device, char name[IF_NAMESIZE])
{
    struct ar_survey survey;

    if (strcmp(device, AR_ALL_INTERFACES) == 0) {
        ar_survey_take(NULL, &survey);
        device = survey.gids[0].interface;
    }
    snprintf(name, IF_NAMESIZE, "%s", device);
}

bool ar_proxy_plan(const struct ar_proxy_config *config, const char *device,
                   struct ar_proxy_plan *plan)
{
    struct ar_topology topology;

    name_interface(device, plan->interface);
    ar_topology_read(plan->interface, &topology);
    return ar_placement_plan(&config->affinity, &topology, 0, plan->places, AR_PROXY_ROLES);
}

static void carry_out_plan(struct ar_proxy_daemon *daemon)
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

    name_interface(device, plan.interface);
    if (config->affinity.mode == AR_AFFINITY_OFF ||
        strcmp(plan.interface, daemon->plan.interface) == 0 ||
        !ar_proxy_plan(config, device, &plan))
        return;
    daemon->plan = plan;
    carry_out_plan(daemon);
}

static void wake(const struct ar_proxy_thread *thread)
{
    eventfd_write(thread->wake_fd, 1);
}

void ar_proxy_lock(struct ar_proxy_daemon *daemon)
{
    pthread_mutex_lock(&daemon->turns);
    for (const uint64_t turn = daemon->next_turn++; turn != daemon->current_turn;)
        pthread_cond_wait(&daemon->turn_ended, &daemon->turns);
    pthread_mutex_unlock(&daemon->turns);
}

void ar_proxy_unlock(struct ar_proxy_daemon *daemon)
{
    const bool had_mads = ar_load_relaxed(&daemon->has_mads);
    const bool has_mads = !ar_list_empty(&daemon->proxy.mads);

    if (has_mads != had_mads)
        daemon->has_mads = has_mads;
    pthread_mutex_lock(&daemon->turns);
    daemon->current_turn++;
    pthread_mutex_unlock(&daemon->turns);
    pthread_cond_broadcast(&daemon->turn_ended);
    if (has_mads && !had_mads)
        wake(&daemon->threads[AR_PROXY_MANAGER]);
}

/* Bells by the edge, since a client could keep its own readable. */
int ar_proxy_watch(struct ar_proxy_daemon *daemon, int fd, bool is_bell)
{
    struct epoll_event event = {.events = EPOLLIN | (is_bell ? EPOLLET : 0),
                                .data.u64 = (uint32_t)fd | (is_bell ? IS_BELL : 0)};

    if (epoll_ctl(daemon->threads[AR_PROXY_DATA].epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0)
        return 0;
    return errno == EEXIST ? 0 : errno;
}

bool ar_proxy_spin(const struct ar_proxy_daemon *daemon, uint64_t *until_ns)
{
    static _Thread_local uint64_t crowded_until_ns;
    const uint64_t now_ns = ar_now_ns();

    if (!*until_ns)
        *until_ns = now_ns + daemon->proxy.config.spin_us * AR_US;
    if (now_ns >= *until_ns || now_ns < crowded_until_ns)
        return false;
    /* The client that we wait for may be waiting for this CPU. */
    sched_yield();

    /* Another thread wants it, and may keep it for a whole slice. A sleeper is woken sooner. */
    const uint64_t lost_ns = ar_now_ns() - now_ns;
    if (lost_ns > LONE_YIELD_NS)
        crowded_until_ns = now_ns + ar_min(lost_ns * CROWDED_FACTOR, AR_SECOND);
    return true;
}

/* False if a packet has come meanwhile. */
static bool ask_for_bells(struct ar_proxy *proxy)
{
    bool is_quiet = true;

    ar_list_for_each(struct ar_proxy_client, client, &proxy->clients, node) {
        ar_ring_ask_for_bell(&client->outbound);
        is_quiet &= client->is_broken || !ar_ring_has_more(&client->outbound);
    }
    return is_quiet;
}

/* With the lock, so that no descriptor has been closed and used again. */
static void silence_bells(struct ar_proxy *proxy, const struct epoll_event *events, int count)
{
    ar_list_for_each(struct ar_proxy_client, client, &proxy->clients, node)
        for (int i = 0; i < count; i++)
            if (events[i].data.u64 == (IS_BELL | (uint32_t)client->bell))
                ar_bell_silence(client->bell);
}

static void move_data(struct ar_proxy_daemon *daemon)
{
    struct ar_proxy_thread *self = &daemon->threads[AR_PROXY_DATA];
    struct epoll_event events[64];
    uint64_t until_ns = 0;
    bool is_tired = false;
    int count = 0;

    while (!ar_load_relaxed(&daemon->is_stopping)) {
        ar_proxy_lock(daemon);
        const bool worked = ar_proxy_route(&daemon->proxy);
        if (count > 0)
            silence_bells(&daemon->proxy, events, count);
        const bool sleeps = !worked && is_tired && ask_for_bells(&daemon->proxy);
        ar_proxy_unlock(daemon);

        self->sleeps += sleeps;
        count = sleeps ? epoll_wait(self->epoll_fd, events, ar_countof(events), -1) : 0;
        if (worked)
            until_ns = 0;
        is_tired = !worked && !ar_proxy_spin(daemon, &until_ns);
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

struct start {
    struct ar_proxy_daemon *daemon;
    enum ar_proxy_role role;
    pthread_barrier_t *placed;
};

static void *run(void *argument)
{
    static void (*const loops[AR_PROXY_ROLES])(struct ar_proxy_daemon *) = {
        move_data, manage_connections, ar_proxy_operate};
    const struct start *start = argument;

    prctl(PR_SET_NAME, ar_proxy_role_names[start->role]);
    start->daemon->threads[start->role].id = (pid_t)syscall(SYS_gettid);
    pthread_barrier_wait(start->placed);
    loops[start->role](start->daemon);
    return NULL;
}

void ar_proxy_threads_start(struct ar_proxy_daemon *daemon)
{
    static struct start starts[AR_PROXY_ROLES];
    static pthread_barrier_t placed;

    pthread_mutex_init(&daemon->turns, NULL);
    pthread_cond_init(&daemon->turn_ended, NULL);
    pthread_barrier_init(&placed, NULL, AR_PROXY_ROLES + 1);
    for (enum ar_proxy_role role = 0; role < AR_PROXY_ROLES; role++) {
        struct ar_proxy_thread *thread = &daemon->threads[role];
        struct epoll_event event = {.events = EPOLLIN};

        starts[role] = (struct start){daemon, role, &placed};
        if ((thread->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
            (thread->wake_fd = eventfd(0, EFD_CLOEXEC)) < 0 ||
            epoll_ctl(thread->epoll_fd, EPOLL_CTL_ADD, thread->wake_fd, &event) ||
            (errno = pthread_create(&thread->handle, NULL, run, &starts[role])))
            ar_cli_fail(EXIT_FAILURE, "cannot start the %s thread: %m", ar_proxy_role_names[role]);
    }
    carry_out_plan(daemon);
    pthread_barrier_wait(&placed);
}

void ar_proxy_threads_stop(struct ar_proxy_daemon *daemon)
{
    daemon->is_stopping = true;
    for (enum ar_proxy_role role = 0; role < AR_PROXY_ROLES; role++) {
        wake(&daemon->threads[role]);
        pthread_join(daemon->threads[role].handle, NULL);
    }
}
