/* The subcommands that make links and hosts fail, and mend them. */
#include <errno.h>
#include <stdlib.h>

#include "base/maps.h"
#include "base/socket.h"
#include "base/sys.h"
#include "cli/arguments.h"
#include "cli/cli.h"
#include "cli/processes.h"
#include "cluster/call.h"
#include "cluster/commands.h"
#include "cluster/selection.h"
#include "core/host/bus_protocol.h"

#define GLANCE_NS (20 * AR_MS)
#define PATIENCE_NS (10 * AR_SECOND)

struct settings {
    const char *fabric;
    uint64_t rail;
    bool is_one_way;
    bool is_rdma_only;
};

#define RAIL_OPTION                                                                \
    {                                                                              \
        "rail", &ar_count_type, offsetof(struct settings, rail), "N",              \
            .most = AR_FABRIC_RAILS - 1, .help = "Only on rail N. The first is 0." \
    }

static const struct ar_option link_options[] = {
    RAIL_OPTION, AR_FABRIC_OPTION(struct settings), {0}};

/* Nothing may change in the fabric unless a cluster's IP network can follow. */
static struct ar_fabric open_for_change(const struct settings *settings)
{
    const struct ar_fabric fabric = ar_cluster_open_fabric(settings->fabric);

    if (fabric.state->is_cluster && access(AR_CLUSTER_SOCKET, W_OK))
        ar_cli_fail(EXIT_FAILURE, "only the user who started the cluster may change it: %m");
    return fabric;
}

static void announce(const struct ar_fabric *fabric)
{
    ar_fabric_note_change(fabric->state);
    if (fabric->state->is_cluster)
        ar_cluster_call(AR_CLUSTER_REWIRE, 0);
}

static void cut(struct ar_fabric_state *state, const struct ar_host_set *from,
                const struct ar_host_set *to, const struct settings *settings)
{
    const uint16_t rails = ar_select_rails(state, settings->rail);

    ar_for_each_host(source, from) {
        ar_for_each_host(target, to) {
            state->hosts[source].cuts[target] |= rails;
            if (state->is_cluster && !settings->is_rdma_only)
                state->hosts[source].ip_cuts[target] |= rails;
        }
    }
}

int ar_cluster_partition(int argc, char **argv)
{
    static const char usage[] =
        "Usage: anyrdma cluster partition [OPTION...] HOST[,HOST...] [HOST[,HOST...]]\n"
        "\n"
        "Lose all traffic between the two groups, or between one group and all other\n"
        "hosts. Ports stay up. Partitions add up, until 'anyrdma cluster heal'.\n";
    static const struct ar_option options[] = {
        {"one-way", &ar_flag_type, offsetof(struct settings, is_one_way),
         .help = "Lose only what the first group sends. The second's requests then take effect, "
                 "but are never acknowledged."},
        {"rdma-only", &ar_flag_type, offsetof(struct settings, is_rdma_only),
         .help = "Let TCP and all else through. With --fabric that is always so."},
        RAIL_OPTION,
        AR_FABRIC_OPTION(struct settings),
        {0},
    };
    struct settings settings = {.rail = AR_ALL_RAILS};
    char **groups = ar_arguments_read(&(struct ar_syntax){usage, options, .max_operands = 2}, argc,
                                      argv, &settings);
    const struct ar_fabric fabric = open_for_change(&settings);
    const struct ar_host_set first = ar_select_hosts(fabric.state, groups[0]);
    struct ar_host_set second = {0};

    if (groups[1])
        second = ar_select_hosts(fabric.state, groups[1]);
    /* In a fabric, also those that are yet to join. */
    for (uint32_t host = 1; !groups[1] && host <= AR_FABRIC_HOSTS; host++)
        second.has[host] = !first.has[host];
    if (!groups[1] && fabric.state->is_cluster &&
        !memchr(second.has + 1, true, ar_fabric_host_count(fabric.state)))
        ar_cli_fail(AR_EXIT_USAGE, "that group has all hosts; put a blank between two groups");
    ar_for_each_host(host, &first)
        if (second.has[host])
            ar_cli_fail(AR_EXIT_USAGE, "%s is on both sides of the partition",
                        ar_fabric_host_name(fabric.state, host).text);
    cut(fabric.state, &first, &second, &settings);
    if (!settings.is_one_way)
        cut(fabric.state, &second, &first, &settings);
    announce(&fabric);
    return EXIT_SUCCESS;
}

int ar_cluster_heal(int argc, char **argv)
{
    static const char usage[] = "Usage: anyrdma cluster heal [OPTION...]\n"
                                "\n"
                                "End all partitions. Ports that are down stay down.\n";
    struct settings settings = {.rail = AR_ALL_RAILS};

    ar_arguments_read(&(struct ar_syntax){usage, .options = link_options}, argc, argv, &settings);

    const struct ar_fabric fabric = open_for_change(&settings);
    const uint16_t kept = (uint16_t)~ar_select_rails(fabric.state, settings.rail);
    for (uint32_t source = 1; source <= AR_FABRIC_HOSTS; source++) {
        for (uint32_t target = 1; target <= AR_FABRIC_HOSTS; target++) {
            fabric.state->hosts[source].cuts[target] &= kept;
            fabric.state->hosts[source].ip_cuts[target] &= kept;
        }
    }
    announce(&fabric);
    return EXIT_SUCCESS;
}

/* Has the owner of a block look at its port. One that is stopped does so when it goes on. */
static void tell_owner(const struct ar_fabric *fabric, uint32_t block)
{
    const struct ar_bus_header call = {.service = AR_BUS_FABRIC};
    const uint8_t host = ar_lid_host(fabric->state->block_lids[block]);
    const int fd = ar_fabric_connect(fabric, block, false);
    const pid_t pid = fd < 0 ? 0 : ar_socket_peer(fd).pid;
    const uint64_t deadline_ns = ar_now_ns() + PATIENCE_NS;

    if (fd < 0 && errno != ECONNREFUSED)
        fprintf(stderr, "anyrdma: cannot tell a process on %s: %m\n",
                ar_fabric_host_name(fabric->state, host).text);
    if (fd < 0)
        return;
    for (bool waits = ar_socket_send(fd, &call, sizeof(call), NULL) &&
                      fabric->state->hosts[host].condition == AR_HOST_RUNNING;
         waits && ar_sys_poll(fd, POLLIN, GLANCE_NS) <= 0;) {
        if (pid && ar_thread_state(pid, pid) == 'T')
            break;
        if (!(waits = ar_now_ns() < deadline_ns))
            fprintf(stderr,
                    "anyrdma: a process on %s does not answer; it will see the change "
                    "when it runs\n",
                    ar_fabric_host_name(fabric->state, host).text);
    }
    ar_sys_close(fd);
}

static int set_ports(int argc, char **argv, const char *usage, bool are_down)
{
    struct settings settings = {.rail = AR_ALL_RAILS};
    const char *list = *ar_arguments_read(
        &(struct ar_syntax){usage, link_options, .max_operands = 1}, argc, argv, &settings);
    const struct ar_fabric fabric = open_for_change(&settings);
    const struct ar_host_set hosts = ar_select_hosts(fabric.state, list);
    const uint16_t rails = ar_select_rails(fabric.state, settings.rail);

    ar_for_each_host(host, &hosts) {
        struct ar_fabric_host *entry = &fabric.state->hosts[host];
        const uint32_t fallen = are_down ? rails & ~atomic_fetch_or(&entry->down, rails) : 0;

        if (!are_down)
            entry->down &= (uint16_t)~rails;
        for (uint32_t rail = 0; rail < AR_FABRIC_RAILS; rail++)
            entry->ports[rail].outages += fallen >> rail & 1;
    }
    announce(&fabric);
    for (uint32_t block = 0; block < AR_BLOCK_COUNT; block++) {
        const uint16_t lid = fabric.state->block_lids[block];

        if (ar_lid_host(lid) <= AR_FABRIC_HOSTS && hosts.has[ar_lid_host(lid)] &&
            (rails >> ar_lid_rail(lid) & 1))
            tell_owner(&fabric, block);
    }
    return EXIT_SUCCESS;
}

int ar_cluster_down(int argc, char **argv)
{
    return set_ports(
        argc, argv,
        "Usage: anyrdma cluster down [OPTION...] HOST[,HOST...]\n"
        "\n"
        "Take the host's ports down, as by pulling their cables. Each process there gets\n"
        "IBV_EVENT_PORT_ERR. In a cluster, the interfaces lose their carrier too.\n",
        true);
}

int ar_cluster_up(int argc, char **argv)
{
    return set_ports(
        argc, argv,
        "Usage: anyrdma cluster up [OPTION...] HOST[,HOST...]\n"
        "\n"
        "Bring the host's ports up again. Each process there gets IBV_EVENT_PORT_ACTIVE.\n",
        false);
}

static int switch_hosts(int argc, char **argv, enum ar_cluster_verb verb, const char *description)
{
    char *usage =
        ar_cli_format("Usage: anyrdma cluster %s HOST[,HOST...]\n\n%s", argv[0], description);
    const struct ar_syntax syntax = {usage, (const struct ar_option[]){{0}}, .max_operands = 1};

    for (char **word = argv; *word; word++)
        if (strncmp(*word, "--fabric", strlen("--fabric")) == 0)
            ar_cli_fail(AR_EXIT_USAGE,
                        "'%s' has no --fabric: a container is its runtime's to stop and start",
                        argv[0]);

    const char *list = *ar_arguments_read(&syntax, argc, argv, NULL);
    const struct ar_fabric fabric = ar_cluster_open(argv[0]);
    const struct ar_host_set hosts = ar_select_hosts(fabric.state, list);

    free(usage);
    if (verb == AR_CLUSTER_PAUSE && hosts.has[fabric.host])
        ar_cli_fail(AR_EXIT_USAGE, "cannot pause %s from there: this command would be paused too",
                    ar_fabric_host_name(fabric.state, fabric.host).text);
    ar_for_each_host(host, &hosts)
        if (host != fabric.host)
            ar_cluster_call(verb, host);
    /* Last, since we may not live to see it. */
    if (hosts.has[fabric.host])
        ar_cluster_call(verb, fabric.host);
    return EXIT_SUCCESS;
}

int ar_cluster_crash(int argc, char **argv)
{
    return switch_hosts(
        argc, argv, AR_CLUSTER_CRASH,
        "Switch the host off. Its processes end, and nobody is told: no disconnect, no\n"
        "FIN and no reset leaves it. If it is the first host, the cluster ends.\n");
}

int ar_cluster_restart(int argc, char **argv)
{
    return switch_hosts(
        argc, argv, AR_CLUSTER_RESTART,
        "Switch the host on, after a crash if it is running. It has its name, addresses\n"
        "and files, an empty /dev/shm, and no processes.\n");
}

int ar_cluster_pause(int argc, char **argv)
{
    return switch_hosts(
        argc, argv, AR_CLUSTER_PAUSE,
        "Stop all processes of the host, as SIGSTOP does. Its links stay healthy, so its\n"
        "peers wait, and get no errors.\n");
}

int ar_cluster_resume(int argc, char **argv)
{
    return switch_hosts(argc, argv, AR_CLUSTER_RESUME,
                        "Let the processes of a paused host go on.\n");
}
