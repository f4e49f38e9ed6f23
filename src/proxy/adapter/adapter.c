#include "proxy/adapter/adapter.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "proxy/adapter/inbound.h"
#include "proxy/adapter/outbound.h"

#define CLOSE_NS AR_SECOND

enum {
    HANDSHAKE_STEP_MS = 3000,
    EVENTS_PER_RECEIVE = 16,
};

static struct ar_adapter *to_adapter(struct ar_carrier *carrier)
{
    return ar_container_of(carrier, struct ar_adapter, carrier);
}

static void adapter_send(struct ar_carrier *carrier, const struct ar_address *address,
                         const struct ar_frame *frames, size_t count)
{
    struct ar_adapter *adapter = to_adapter(carrier);

    if (ar_gid_is_multicast(&address->dgid)) {
        ar_multicast_send(&adapter->multicast, address, frames, count);
        return;
    }
    ar_peer_hosts_send(&adapter->hosts, address, frames, count, ar_hosts_now_ns());
    if (adapter->is_armed) {
        adapter->is_armed = false;
        adapter->was_woken = true;
        eventfd_write(adapter->wake_fd, 1);
    }
}

static bool adapter_would_connect(struct ar_carrier *carrier, const struct ar_address *address)
{
    if (ar_gid_is_multicast(&address->dgid))
        return false;

    const struct ar_peer_host *host = ar_peer_hosts_find(&to_adapter(carrier)->hosts, address);
    return !host || ar_outbound_would_dial(host, ar_hosts_now_ns());
}

/* False if the group had no event. */
static bool serve_event(struct ar_adapter *adapter, int timeout_ms)
{
    struct ar_meeting *meeting = &adapter->hosts.meeting;
    struct anyrdma_group_event event;
    const int status = anyrdma_group_next_event(meeting->group, timeout_ms, &event, sizeof(event));

    if (status && status != -EAGAIN && !atomic_exchange(&adapter->is_gone, true)) {
        ar_log(AR_LOG_ERROR, "%s", anyrdma_error_message());
        eventfd_write(adapter->events_fd, 1);
    }
    if (status)
        return false;

    const uint64_t now_ns = ar_hosts_now_ns();
    struct ar_peer_host *host = event.channel ? anyrdma_channel_context(event.channel) : NULL;
    if (!host)
        ar_peer_hosts_answer(&adapter->hosts, event.request, now_ns);
    else if (event.channel == host->outbound)
        ar_outbound_serve(host, now_ns);
    else
        ar_inbound_serve(host, event.channel, &adapter->batch, now_ns);
    return true;
}

/* Handles the group's events until one brings a batch. */
static size_t receive_batch(struct ar_adapter *adapter, int timeout_ms)
{
    struct ar_meeting *meeting = &adapter->hosts.meeting;

    if (meeting->lender)
        anyrdma_channel_release(meeting->lender);
    meeting->lender = NULL;
    adapter->batch.count = 0;
    for (int i = 0; i < EVENTS_PER_RECEIVE && !adapter->batch.count; i++)
        if (!serve_event(adapter, timeout_ms))
            break;
    return adapter->batch.count;
}

static size_t adapter_receive(struct ar_carrier *carrier, const struct ar_inbound **packets)
{
    struct ar_adapter *adapter = to_adapter(carrier);
    size_t count = 0;

    /* After a batch multicast goes first, so that neither can starve the other. */
    if (adapter->is_multicasts_turn)
        count = ar_multicast_receive(&adapter->multicast, packets);
    adapter->is_multicasts_turn = false;
    if (count)
        return count;
    count = receive_batch(adapter, 0);
    adapter->is_multicasts_turn = count;
    *packets = adapter->batch.packets;
    return count ?: ar_multicast_receive(&adapter->multicast, packets);
}

static void adapter_set_watched(struct ar_carrier *carrier, bool watched)
{
    struct ar_adapter *adapter = to_adapter(carrier);
    eventfd_t wakes;

    adapter->is_armed = watched;
    if (!watched)
        return;
    if (adapter->was_woken)
        eventfd_read(adapter->wake_fd, &wakes);
    adapter->was_woken = anyrdma_group_arm(adapter->hosts.meeting.group) != 0;
    if (adapter->was_woken)
        eventfd_write(adapter->wake_fd, 1);
}

/* Clients then take a time-out for congestion. Losses to a host that is stuck excuse none. */
static uint32_t adapter_count_drops(struct ar_carrier *carrier)
{
    return to_adapter(carrier)->hosts.meeting.overflows;
}

static int adapter_subscribe(struct ar_carrier *carrier, const union ibv_gid *group,
                             uint32_t ifindex, bool member)
{
    return ar_multicast_subscribe(&to_adapter(carrier)->multicast, group, ifindex, member);
}

/* The last packets are the disconnections of the clients' peers. */
static void flush(struct ar_adapter *adapter)
{
    const uint64_t deadline_ns = ar_now_ns() + CLOSE_NS;
    bool is_flushed = false;

    while (!is_flushed && ar_now_ns() < deadline_ns) {
        is_flushed = true;
        ar_list_for_each(const struct ar_peer_host, host, &adapter->hosts.all, node)
            is_flushed &= ar_outbound_is_flushed(host);
        if (!is_flushed)
            receive_batch(adapter, 1);
    }
}

static void adapter_close(struct ar_carrier *carrier)
{
    struct ar_adapter *adapter = to_adapter(carrier);

    flush(adapter);
    ar_peer_hosts_clear(&adapter->hosts);
    ar_multicast_close(&adapter->multicast);
    anyrdma_group_destroy(adapter->hosts.meeting.group);
    anyrdma_port_close(adapter->hosts.meeting.port);
    ar_sys_close(carrier->fd);
    ar_sys_close(adapter->wake_fd);
    ar_sys_close(adapter->events_fd);
    free(adapter);
}

/* Making a connection also reads the port's events, so this may run on any thread. */
static void on_port_event(const struct ibv_async_event *event, void *context)
{
    struct ar_adapter *adapter = context;

    if (event->event_type == IBV_EVENT_DEVICE_FATAL)
        adapter->is_gone = true;
    eventfd_write(adapter->events_fd, 1);
}

enum ar_adapter_state ar_adapter_read_state(struct ar_adapter *adapter)
{
    struct anyrdma_port_info info;
    eventfd_t events;

    anyrdma_port_process_events(adapter->hosts.meeting.port);
    eventfd_read(adapter->events_fd, &events);
    anyrdma_port_get_info(adapter->hosts.meeting.port, &info, sizeof(info));
    if (adapter->is_gone)
        return AR_ADAPTER_GONE;
    return info.state == IBV_PORT_ACTIVE ? AR_ADAPTER_ACTIVE : AR_ADAPTER_DOWN;
}

/* `adapter` may be NULL. */
static int open_port(const struct ar_adapter_config *config, struct ar_adapter *adapter,
                     struct anyrdma_port **port)
{
    const struct anyrdma_port_options options = {
        .struct_size = sizeof(options),
        .device = config->device,
        .port_number = config->port_number,
        .on_event = adapter ? on_port_event : NULL,
        .context = adapter,
    };

    return anyrdma_port_open(&options, port);
}

static bool open_meeting(struct ar_adapter *adapter, const struct ar_adapter_config *config)
{
    struct ar_meeting *meeting = &adapter->hosts.meeting;
    const struct anyrdma_group_options options = {
        .struct_size = sizeof(options),
        .flags = ANYRDMA_GROUP_NO_LOCK,
        .timeout_ms = HANDSHAKE_STEP_MS,
        .buffer_size = AR_BATCH_BYTES,
        .receive_buffers = AR_ADAPTER_RECEIVE_BUFFERS,
        .max_buffers = AR_ADAPTER_RECEIVE_BUFFERS + AR_HOST_BUFFERS * config->max_hosts,
        .max_channels = 3 * config->max_hosts,
        .max_pending = AR_ADAPTER_SPARE_CALLERS + config->max_hosts,
        .interface = config->interface,
    };
    char service[8];

    meeting->tcp_port = config->tcp_port;
    snprintf(service, sizeof(service), "%u", config->tcp_port);
    return !open_port(config, adapter, &meeting->port) &&
           !anyrdma_group_create(meeting->port, &options, &meeting->group) &&
           anyrdma_group_listen(meeting->group, NULL, service) >= 0;
}

static bool watch(const struct ar_adapter *adapter, int fd)
{
    struct epoll_event event = {.events = EPOLLIN};

    return epoll_ctl(adapter->carrier.fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

static bool explain(const struct ar_adapter_config *config, const char *reason,
                    struct ar_phrase *problem)
{
    snprintf(problem->text, sizeof(problem->text), "cannot use %s: %s", config->device, reason);
    return false;
}

static bool set_up(struct ar_adapter *adapter, const struct ar_adapter_config *config,
                   struct ar_phrase *problem)
{
    if ((adapter->carrier.fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (adapter->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        (adapter->events_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return explain(config, ar_shortage(errno).text, problem);
    if (!open_meeting(adapter, config))
        return explain(config, anyrdma_error_message(), problem);
    adapter->multicast.epoll_fd = adapter->carrier.fd;
    return (watch(adapter, adapter->wake_fd) &&
            watch(adapter, anyrdma_group_fd(adapter->hosts.meeting.group))) ||
           explain(config, ar_shortage(errno).text, problem);
}

bool ar_adapter_check(const struct ar_adapter_config *config, struct ar_phrase *problem)
{
    struct anyrdma_port *port;

    if (open_port(config, NULL, &port))
        return explain(config, anyrdma_error_message(), problem);
    anyrdma_port_close(port);
    return true;
}

struct ar_adapter *ar_adapter_open(const struct ar_adapter_config *config,
                                   struct ar_phrase *problem)
{
    struct ar_adapter *adapter = calloc(1, sizeof(*adapter));

    if (!adapter) {
        explain(config, strerror(ENOMEM), problem);
        return NULL;
    }
    adapter->carrier = (struct ar_carrier){
        .send = adapter_send,
        .receive = adapter_receive,
        .subscribe = adapter_subscribe,
        .close = adapter_close,
        .set_watched = adapter_set_watched,
        .count_drops = adapter_count_drops,
        .would_connect = adapter_would_connect,
    };
    adapter->wake_fd = adapter->events_fd = -1;
    adapter->hosts.interface = config->interface;
    adapter->hosts.hash_seed = ar_random();
    adapter->hosts.limit = config->max_hosts;
    ar_list_init(&adapter->hosts.all);
    adapter->multicast.config =
        (struct ar_udp_config){.multicast_port = config->tcp_port, .dropped = config->dropped};
    if (set_up(adapter, config, problem))
        return adapter;
    adapter_close(&adapter->carrier);
    return NULL;
}
