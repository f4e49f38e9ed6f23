#include "cluster/supervisor.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/socket.h"
#include "base/sys.h"
#include "cli/cli.h"
#include "cluster/firewall.h"
#include "cluster/network.h"
#include "cluster/session.h"
#include "cluster/shared_files.h"
#include "cluster/tasks.h"
#include "core/host/fabric.h"

struct host {
    struct ar_namespaces namespaces; /* unless it has crashed */
    bool is_on;
    uint16_t plugged; /* a bit for each rail */
    struct ar_pids paused;
};

static struct {
    const struct ar_cluster_plan *plan;
    struct ar_fabric fabric;
    struct ar_namespaces home;
    struct ar_network network;
    struct host hosts[AR_FABRIC_HOSTS + 1];
    pid_t command; /* 0 once it has ended */
    int status;
} cluster;

#define refuse(reply, exit_status, ...) \
    ((reply)->status = (exit_status),   \
     (void)snprintf((reply)->problem, sizeof((reply)->problem), __VA_ARGS__))

static void reap(void)
{
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        if (pid == cluster.command) {
            cluster.command = 0;
            cluster.status = ar_session_exit_status(status);
        }
    }
}

static void set_condition(uint8_t number, enum ar_host_condition condition)
{
    cluster.fabric.state->hosts[number].condition = condition;
    ar_fabric_note_change(cluster.fabric.state);
}

static void follow_ports(uint8_t number)
{
    struct host *host = &cluster.hosts[number];
    const uint16_t wanted = (uint16_t)~cluster.fabric.state->hosts[number].down;

    for (uint32_t rail = 0; host->is_on && rail < cluster.plan->rail_count; rail++)
        if ((host->plugged ^ wanted) >> rail & 1)
            ar_network_plug(&cluster.network, ar_fabric_lid(number, rail),
                            host->namespaces.fds[AR_NS_NETWORK], wanted >> rail & 1);
    host->plugged = wanted;
}

static void switch_on(uint8_t number)
{
    struct host *host = &cluster.hosts[number];

    *host = (struct host){ar_cluster_host_create(cluster.plan->names[number].text), .is_on = true};
    cluster.fabric.state->hosts[number].network = ar_fabric_own_network();
    ar_namespaces_enter(&cluster.home);
    ar_network_add_host(&cluster.network, number, host->namespaces.fds[AR_NS_NETWORK]);
}

/* Nothing there may run once the cables are gone, nor die before: either would be noticed. */
static void crash(uint8_t number)
{
    struct host *host = &cluster.hosts[number];

    if (!host->is_on)
        return;
    if (number == 1)
        fprintf(stderr, "anyrdma: %s crashes with the cluster's command, so the cluster ends\n",
                cluster.plan->names[number].text);
    ar_tasks_stop(&host->namespaces, &host->paused);
    cluster.fabric.state->hosts[number].crashes++;
    set_condition(number, AR_HOST_CRASHED);
    ar_network_remove_host(&cluster.network, number);
    ar_tasks_kill(&host->namespaces, reap);
    cluster.fabric.state->hosts[number].network = 0;
    ar_namespaces_close(&host->namespaces);
    ar_pids_clear(&host->paused);
    host->is_on = false;
}

static void restart(uint8_t number)
{
    crash(number);
    switch_on(number);
    follow_ports(number);
    set_condition(number, AR_HOST_RUNNING);
}

static void resume(uint8_t number)
{
    set_condition(number, AR_HOST_RUNNING);
    ar_tasks_continue(&cluster.hosts[number].paused);
}

static void rewire(struct ar_cluster_reply *reply)
{
    struct ar_phrase problem;

    for (uint32_t number = 1; number <= cluster.plan->host_count; number++)
        follow_ports((uint8_t)number);
    if (!ar_firewall_follow(cluster.plan, cluster.fabric.state, &problem))
        refuse(reply, EXIT_FAILURE, "%.500s", problem.text);
}

/* As fork(). The child is on the host from its birth, so no crash can miss it. */
static pid_t fork_on(uint8_t number)
{
    ar_namespaces_enter(&cluster.hosts[number].namespaces);

    const pid_t pid = fork();
    const int error = errno;
    if (pid)
        ar_namespaces_enter(&cluster.home);
    errno = error;
    return pid;
}

/* False if a session has taken over the reply. */
static bool carry_out(const struct ar_cluster_request *request, int socket, int file,
                      struct ar_cluster_reply *reply)
{
    struct host *host = &cluster.hosts[request->host];
    const char *name = cluster.plan->names[request->host].text;
    const bool runs_command = request->verb >= AR_CLUSTER_EXEC;
    const int failure = runs_command ? AR_EXIT_LOST : EXIT_FAILURE;

    if (request->verb == AR_CLUSTER_REWIRE) {
        rewire(reply);
    } else if (request->verb == AR_CLUSTER_CRASH) {
        crash(request->host);
    } else if (request->verb == AR_CLUSTER_RESTART) {
        restart(request->host);
    } else if (!host->is_on) {
        refuse(reply, failure, "%s has crashed; 'anyrdma cluster restart %s' switches it on", name,
               name);
    } else if (request->verb == AR_CLUSTER_PAUSE) {
        ar_tasks_stop(&host->namespaces, &host->paused);
        set_condition(request->host, AR_HOST_PAUSED);
    } else if (request->verb == AR_CLUSTER_RESUME) {
        resume(request->host);
    } else if (cluster.fabric.state->hosts[request->host].condition == AR_HOST_PAUSED) {
        refuse(reply, failure, "%s is paused; 'anyrdma cluster resume %s' lets it go on", name,
               name);
    } else {
        const pid_t session = fork_on(request->host);

        if (!session)
            ar_session_serve(socket, request, file);
        if (session < 0)
            refuse(reply, failure, "cannot start a process on %s: %m", name);
        return session < 0;
    }
    return true;
}

static void serve(int socket)
{
    struct ar_cluster_request request;
    struct ar_cluster_reply reply = {0};
    int fds[AR_MAX_ATTACHED];

    if (ar_socket_receive(socket, &request, sizeof(request), fds) == sizeof(request) &&
        request.host <= cluster.plan->host_count &&
        (request.host || request.verb == AR_CLUSTER_REWIRE) &&
        carry_out(&request, socket, fds[0], &reply))
        ar_socket_send(socket, &reply, sizeof(reply), NULL);
    for (size_t i = 0; i < AR_MAX_ATTACHED; i++)
        ar_sys_close(fds[i]);
}

static void create_fabric(const struct ar_cluster_plan *plan)
{
    const bool has_ipv6 = access("/proc/sys/net/ipv6", F_OK) == 0;
    struct ar_phrase problem;

    if (ar_fabric_open(&cluster.fabric, AR_CLUSTER_FOLDER, true, &problem))
        ar_cli_fail(EXIT_FAILURE, "%s", problem.text);

    struct ar_fabric_state *state = cluster.fabric.state;
    state->is_cluster = true;
    state->bits_per_second = plan->bits_per_second;
    state->latency_ns = plan->latency_ns;
    for (uint32_t number = 1; number <= plan->host_count; number++) {
        if (!ar_fabric_add_host(&cluster.fabric, plan->names[number].text))
            ar_cluster_refuse("add a host to its fabric");
        state->hosts[number].rails = (uint16_t)((1U << plan->rail_count) - 1);
        for (uint32_t rail = 0; rail < plan->rail_count; rail++) {
            const uint16_t lid = ar_fabric_lid((uint8_t)number, rail);
            const union ibv_gid address = ar_cluster_address(lid);
            const union ibv_gid link_local = ar_cluster_link_local_address(lid);

            ar_fabric_publish(state, lid, &address);
            if (has_ipv6)
                ar_fabric_publish(state, lid, &link_local);
        }
    }
}

static void boot(const struct ar_cluster_plan *plan)
{
    cluster.plan = plan;
    ar_cluster_make_shared_files(plan);
    create_fabric(plan);
    cluster.home = ar_namespaces_open();
    cluster.network = (struct ar_network){plan, .namespace_fd = cluster.home.fds[AR_NS_NETWORK]};
    ar_network_create(&cluster.network);
    for (uint32_t number = 1; number <= plan->host_count; number++)
        switch_on((uint8_t)number);
    for (uint32_t number = 1; number <= plan->host_count; number++)
        follow_ports((uint8_t)number);
}

static bool watch(int epoll, int fd)
{
    return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}}) == 0;
}

static bool asks_to_end(int signal)
{
    return (signal == SIGINT || signal == SIGQUIT || signal == SIGTERM || signal == SIGHUP) &&
           !ar_session_ignores(signal);
}

/* Only what `anyrdma cluster run` has passed on: the command gets the others by itself. */
static void take_signal(int signals)
{
    struct signalfd_siginfo caught;

    if (read(signals, &caught, sizeof(caught)) != sizeof(caught))
        return;
    reap();
    if (caught.ssi_code == SI_QUEUE && cluster.command)
        kill(cluster.command, (int)caught.ssi_signo);
    /* Or Ctrl-C could not end a cluster whose first host is paused. */
    if (asks_to_end((int)caught.ssi_signo) && cluster.hosts[1].paused.count)
        resume(1);
}

static void take_caller(int epoll, int listener)
{
    const int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

    if (socket >= 0 && !watch(epoll, socket))
        close(socket);
}

int ar_cluster_supervise(const struct ar_cluster_plan *plan)
{
    struct epoll_event event;
    sigset_t blocked;

    boot(plan);
    sigprocmask(SIG_BLOCK, NULL, &blocked);

    const int signals = signalfd(-1, &blocked, SFD_CLOEXEC);
    const int listener = ar_socket_bind(AR_CLUSTER_SOCKET);
    const int epoll = epoll_create1(EPOLL_CLOEXEC);
    /* A process that has given up root must not get it back here. */
    if (signals < 0 || listener < 0 || chmod(AR_CLUSTER_SOCKET, 0600) ||
        listen(listener, SOMAXCONN) || !watch(epoll, signals) || !watch(epoll, listener))
        ar_cluster_refuse("listen for commands");
    if ((cluster.command = fork_on(1)) < 0)
        ar_cluster_refuse("start the command");
    if (!cluster.command)
        ar_session_run_main(plan->command);
    while (cluster.command) {
        if (epoll_wait(epoll, &event, 1, -1) != 1)
            continue;
        if (event.data.fd == signals) {
            take_signal(signals);
        } else if (event.data.fd == listener) {
            take_caller(epoll, listener);
        } else {
            epoll_ctl(epoll, EPOLL_CTL_DEL, event.data.fd, NULL);
            serve(event.data.fd);
            close(event.data.fd);
        }
    }
    return cluster.status;
}
