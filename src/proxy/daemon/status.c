#include "proxy/daemon/status.h"

#include <jansson.h>
#include <stdlib.h>

#include "base/sys.h"
#include "proxy/adapter/adapter.h"
#include "proxy/daemon/devices.h"

static json_t *describe_counters(const struct ar_proxy_account *account)
{
    static const char *const names[] = {
#define X(id, name) name,
        AR_PROXY_COUNTERS(X)
#undef X
    };
    json_t *counters = json_object();

    for (size_t i = 0; i < ar_countof(names); i++)
        json_object_set_new(counters, names[i], json_integer((json_int_t)account->counters[i]));
    return counters;
}

/* An interface's name need not be UTF-8. */
static json_t *text_of(const char *text)
{
    return json_string(text) ?: json_string("?");
}

static json_t *describe_thread(const struct ar_proxy_daemon *daemon, enum ar_proxy_role role)
{
    const struct ar_proxy_thread *thread = &daemon->threads[role];
    const struct ar_place *place = &daemon->plan.places[role];
    cpu_set_t cpus = place->cpus;
    clockid_t clock = CLOCK_THREAD_CPUTIME_ID;

    pthread_getaffinity_np(thread->handle, sizeof(cpus), &cpus);
    pthread_getcpuclockid(thread->handle, &clock);
    return json_pack("{ss si ss si sI sI so}", "name", ar_proxy_role_names[role], "tid", thread->id,
                     "cpus", ar_cpus_text(&cpus).text, "node", place->node, "cpu_time_us",
                     (json_int_t)(ar_clock_ns(clock) / AR_US), "sleeps", (json_int_t)thread->sleeps,
                     "reason", text_of(place->reason));
}

static json_t *describe_device(const struct ar_proxy_device *device)
{
    json_t *gids = json_array();

    for (uint32_t i = 0; i < device->netifs.count; i++)
        json_array_append_new(gids, json_string(ar_gid_text(&device->netifs.gids[i].gid).text));
    return json_pack("{so si si si so}", "name", text_of(device->name), "port", AR_PORT, "clients",
                     device->users, "mtu", ar_mtu_bytes(device->netifs.mtu), "gids", gids);
}

static json_t *describe_client(const struct ar_proxy_client *client)
{
    return json_pack("{si sI so si si si si si so}", "pid", client->credentials.pid, "uid",
                     (json_int_t)client->credentials.uid, "device", text_of(client->device->name),
                     "first_qpn", client->block << AR_BLOCK_BITS, "connected_qps",
                     client->connection_count, "ports", client->port_count, "cm_connections",
                     client->session_count, "groups", client->membership_count, "counters",
                     describe_counters(&client->account));
}

static json_t *describe_wire(const struct ar_proxy *proxy)
{
    static const char *const names[] = {
        [AR_UDP_MALFORMED] = "malformed_packets",
        [AR_UDP_BAD_ICRC] = "icrc_errors",
        [AR_UDP_UNSENT] = "unsent_packets",
    };
    json_t *counters = describe_counters(&proxy->wire_account);

    for (size_t i = 0; i < ar_countof(names); i++)
        json_object_set_new(counters, names[i], json_integer((json_int_t)ar_proxy_wire_drops[i]));
    return counters;
}

static json_t *describe_host_counters(const uint64_t *values)
{
    static const char *const names[] = {
#define X(id, name) name,
        AR_HOST_COUNTERS(X)
#undef X
    };
    json_t *counters = json_object();

    for (size_t i = 0; i < ar_countof(names); i++)
        json_object_set_new(counters, names[i], json_integer((json_int_t)values[i]));
    return counters;
}

static const char *state_of(const struct ar_peer_host *host)
{
    if (host->outbound)
        return host->is_connected ? "connected" : "connecting";
    return *host->error ? "unreachable" : "idle";
}

/* `host` is a copy, whose pointers must not be followed. */
static json_t *describe_host(const struct ar_peer_host *host)
{
    return json_pack(
        "{so so ss ss sI sI so so}", "address",
        text_of(ar_peer_host_address(host, &host->route.sgid).text), "local_address",
        text_of(ar_peer_host_address(host, &host->route.dgid).text), "outbound", state_of(host),
        "inbound", host->inbound || host->newcomer ? "connected" : "idle", "queued_bytes",
        (json_int_t)host->queue.bytes, "queued_batches", (json_int_t)host->queue.count, "error",
        text_of(host->error), "counters", describe_host_counters(host->counters));
}

/* Only copies under the lock, since the data thread waits meanwhile. */
static json_t *describe_adapter(struct ar_proxy *proxy, const struct ar_adapter *adapter)
{
    struct ar_peer_host *copies = calloc(adapter->hosts.limit, sizeof(*copies));
    struct anyrdma_group_stats group;
    struct anyrdma_port_info port;
    size_t count = 0;

    if (!copies)
        return NULL;
    ar_ticket_lock(&proxy->data_lock);
    const struct ar_meeting meeting = adapter->hosts.meeting;
    ar_list_for_each(const struct ar_peer_host, host, &adapter->hosts.all, node)
        copies[count++] = *host;
    anyrdma_group_get_stats(meeting.group, &group, sizeof(group));
    ar_ticket_unlock(&proxy->data_lock);

    json_t *hosts = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(hosts, describe_host(&copies[i]));
    free(copies);
    anyrdma_port_get_info(meeting.port, &port, sizeof(port));
    return json_pack("{so si ss si si ss sI so so}", "name", text_of(proxy->config.device.name),
                     "port", port.port_number, "state", proxy->is_adapter_down ? "down" : "active",
                     "node", port.numa_node, "peer_port", meeting.tcp_port, "thread_domain",
                     group.lock_free ? "yes" : "no", "registered_bytes",
                     (json_int_t)group.registered_bytes, "counters",
                     describe_host_counters(meeting.totals), "hosts", hosts);
}

int ar_proxy_status_file(struct ar_proxy_daemon *daemon)
{
    const struct ar_proxy *proxy = &daemon->proxy;
    json_t *threads = json_array();
    json_t *devices = json_array();
    json_t *clients = json_array();

    for (enum ar_proxy_role role = 0; role < AR_PROXY_ROLES; role++)
        json_array_append_new(threads, describe_thread(daemon, role));
    ar_list_for_each(const struct ar_proxy_device, device, &proxy->devices, node)
        json_array_append_new(devices, describe_device(device));
    ar_list_for_each(const struct ar_proxy_client, client, &proxy->clients, node)
        json_array_append_new(clients, describe_client(client));

    json_t *status = json_pack(
        "{ss si sI sI sI sI so so so so}", "version", ANYRDMA_VERSION, "pid", getpid(),
        "ring_bytes", (json_int_t)proxy->config.ring_size * 2 * proxy->client_count,
        "admitted_clients", (json_int_t)proxy->admitted_clients, "refused_clients",
        (json_int_t)proxy->refused_clients, "evicted_clients", (json_int_t)proxy->evicted_clients,
        "wire", describe_wire(proxy), "threads", threads, "devices", devices, "clients", clients);
    if (daemon->adapter)
        json_object_set_new(status, "adapter", describe_adapter(&daemon->proxy, daemon->adapter));

    char *text = json_dumps(status, JSON_COMPACT);
    int fd = text ? memfd_create("anyrdma-status", MFD_CLOEXEC) : -1;

    if (fd >= 0 && pwrite(fd, text, strlen(text), 0) != (ssize_t)strlen(text)) {
        ar_sys_close(fd);
        fd = -1;
    }
    free(text);
    json_decref(status);
    return fd;
}

/* Prints a field to a line, with nested objects indented. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static void print_fields(json_t *object, int indent)
{
    const char *name;
    json_t *value;
    json_t *item;
    size_t index;

    json_object_foreach(object, name, value)
    {
        printf("%*s%s:", indent, "", name);
        if (json_is_integer(value))
            printf(" %" JSON_INTEGER_FORMAT, json_integer_value(value));
        else if (json_is_string(value))
            printf(" %s", json_string_value(value));
        else if (json_is_array(value) && !json_array_size(value))
            printf(" none");
        json_array_foreach(value, index, item)
            if (json_is_string(item))
                printf(" %s", json_string_value(item));
        putchar('\n');
        print_fields(value, indent + 2);
        json_array_foreach(value, index, item) {
            if (index && json_is_object(item))
                putchar('\n');
            print_fields(item, indent + 2);
        }
    }
}

bool ar_proxy_status_print(int fd, bool as_json)
{
    json_t *status = json_loadfd(fd, 0, NULL);

    if (status && as_json) {
        json_dumpf(status, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        print_fields(status, 0);
    }
    json_decref(status);
    return status;
}
