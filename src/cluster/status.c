/* `anyrdma cluster status`. */
#include <jansson.h>
#include <stdlib.h>

#include "cli/arguments.h"
#include "cli/cli.h"
#include "cli/processes.h"
#include "cluster/call.h"
#include "cluster/commands.h"
#include "cluster/selection.h"

static const char usage[] = "Usage: anyrdma cluster status [OPTION...]\n"
                            "\n"
                            "Show each host with its ports and addresses, and the partitions.\n";

struct settings {
    const char *fabric;
    bool json;
};

static const struct ar_option options[] = {
    {"json", &ar_flag_type, offsetof(struct settings, json), .help = "Print JSON."},
    AR_FABRIC_OPTION(struct settings),
    {0},
};

static json_t *name_of(const struct ar_fabric_state *state, uint32_t host)
{
    return json_string(ar_fabric_host_name(state, (uint8_t)host).text);
}

static json_t *describe_port(const struct ar_fabric_state *state, uint16_t lid)
{
    const struct ar_fabric_address *all = state->hosts[ar_lid_host(lid)].addresses;
    json_t *addresses = json_array();

    for (const struct ar_fabric_address *at = all; at < all + AR_FABRIC_ADDRESSES; at++) {
        const union ibv_gid gid = at->stamp ? at->gid : (union ibv_gid){0};
        const size_t prefix = ar_gid_is_ipv4(&gid) ? strlen("::ffff:") : 0;

        if (at->stamp && at->rail == ar_lid_rail(lid))
            json_array_append_new(addresses, json_string(ar_gid_text(&gid).text + prefix));
    }
    return json_pack("{si si ss so}", "rail", ar_lid_rail(lid), "lid", lid, "state",
                     ar_fabric_port_is_down(state, lid) ? "down" : "up", "addresses", addresses);
}

static json_t *describe_host(const struct ar_fabric *fabric, uint8_t host)
{
    static const char *const conditions[] = {"running", "paused", "crashed"};
    const struct ar_fabric_state *state = fabric->state;
    const bool is_idle = !state->is_cluster && !ar_fabric_has_members(fabric, host);
    const uint32_t condition = state->hosts[host].condition;
    json_t *ports = json_array();

    /* A container's first port is there before any of its programs has opened it. */
    for (uint32_t rail = 0; rail < AR_FABRIC_RAILS; rail++)
        if (!rail || (state->hosts[host].rails >> rail & 1))
            json_array_append_new(ports, describe_port(state, ar_fabric_lid(host, rail)));
    return json_pack("{so ss so}", "name", name_of(state, host), "state",
                     is_idle ? "idle" : conditions[ar_min(condition, AR_HOST_CRASHED)], "ports",
                     ports);
}

/* The rails that a host has, on which RDMA is cut: with all else, or alone. */
static uint32_t cut_rails(const struct ar_fabric_state *state, uint32_t from, uint32_t to,
                          bool is_rdma_only)
{
    const struct ar_fabric_host *host = &state->hosts[from];
    const uint32_t rails = is_rdma_only ? host->cuts[to] & ~host->ip_cuts[to] : host->ip_cuts[to];

    return rails & (1U | host->rails | state->hosts[to].rails);
}

/* One entry for all the targets that are cut in the same way. */
static void add_cuts(json_t *cuts, const struct ar_fabric_state *state, uint32_t from,
                     bool is_rdma_only)
{
    const uint32_t count = ar_fabric_host_count(state);
    struct ar_host_set listed = {0};

    for (uint32_t first = 1; first <= count; first++) {
        const uint32_t rails = cut_rails(state, from, first, is_rdma_only);

        if (!rails || listed.has[first])
            continue;

        json_t *targets = json_array();
        json_t *numbers = json_array();
        for (uint32_t to = first; to <= count; to++) {
            if (cut_rails(state, from, to, is_rdma_only) != rails)
                continue;
            listed.has[to] = true;
            json_array_append_new(targets, name_of(state, to));
        }
        for (uint32_t rail = 0; rail < AR_FABRIC_RAILS; rail++)
            if (rails >> rail & 1)
                json_array_append_new(numbers, json_integer(rail));
        json_array_append_new(cuts,
                              json_pack("{so so so sb}", "from", name_of(state, from), "to",
                                        targets, "rails", numbers, "rdma_only", is_rdma_only));
    }
}

static json_t *describe(const struct ar_fabric *fabric)
{
    const struct ar_fabric_state *state = fabric->state;
    json_t *hosts = json_array();
    json_t *cuts = json_array();

    for (uint32_t host = 1; host <= ar_fabric_host_count(state); host++) {
        json_array_append_new(hosts, describe_host(fabric, (uint8_t)host));
        add_cuts(cuts, state, host, false);
        add_cuts(cuts, state, host, true);
    }
    return json_pack("{sI sI so so}", "bits_per_second", (json_int_t)state->bits_per_second,
                     "latency_ns", (json_int_t)state->latency_ns, "hosts", hosts, "cuts", cuts);
}

static const char *text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static json_int_t number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static void print_list(const json_t *object, const char *key)
{
    const json_t *item;
    size_t index;

    json_array_foreach(json_object_get(object, key), index, item) {
        fputs(index ? "," : "", stdout);
        if (json_is_string(item))
            fputs(json_string_value(item), stdout);
        else
            printf("%lld", json_integer_value(item));
    }
}

static void print(const json_t *status)
{
    const json_t *host;
    const json_t *item;
    size_t row;
    size_t index;

    printf("%-16s %-8s %4s %5s  %-5s %s\n", "HOST", "STATE", "RAIL", "LID", "PORT", "ADDRESSES");
    json_array_foreach(json_object_get(status, "hosts"), row, host) {
        json_array_foreach(json_object_get(host, "ports"), index, item) {
            printf("%-16s %-8s %4lld %5lld  %-5s ", text(host, "name"), text(host, "state"),
                   number(item, "rail"), number(item, "lid"), text(item, "state"));
            print_list(item, "addresses");
            putchar('\n');
        }
    }
    json_array_foreach(json_object_get(status, "cuts"), index, item) {
        printf("cut: %s -> ", text(item, "from"));
        print_list(item, "to");
        fputs(" on rail ", stdout);
        print_list(item, "rails");
        puts(json_is_true(json_object_get(item, "rdma_only")) ? ", RDMA only" : "");
    }
    if (number(status, "bits_per_second"))
        printf("rate: %g Gbit/s\n", (double)number(status, "bits_per_second") / 1e9);
    if (number(status, "latency_ns"))
        printf("latency: %g us\n", (double)number(status, "latency_ns") / 1e3);
}

int ar_cluster_status(int argc, char **argv)
{
    struct settings settings = {0};

    ar_arguments_read(&(struct ar_syntax){usage, .options = options}, argc, argv, &settings);

    const struct ar_fabric fabric = ar_cluster_open_fabric(settings.fabric);
    json_t *status = describe(&fabric);
    if (settings.json) {
        json_dumpf(status, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        print(status);
    }
    json_decref(status);
    return ar_cli_finish_output();
}
