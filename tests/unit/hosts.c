#include "hosts.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/allocate.h"
#include "base/random.h"
#include "core/device/start.h"
#include "core/setup.h"
#include "link/local/local.h"
#include "link/roce/roce.h"
#include "unit.h"

static struct unit_host *to_unit_host(struct ar_host *host)
{
    return ar_container_of(host, struct unit_host, host);
}

static int read_netifs(struct ar_host *host, const char *interface, struct ar_netifs *netifs)
{
    (void)interface;
    *netifs = (struct ar_netifs){.count = 1,
                                 .mtu = IBV_MTU_1024,
                                 .is_down = to_unit_host(host)->is_down,
                                 .gids = {to_unit_host(host)->address}};
    return 0;
}

static int find_route(struct ar_host *host, const struct ar_address *address,
                      struct ar_ip_route *route)
{
    (void)address;
    *route =
        (struct ar_ip_route){to_unit_host(host)->address.gid, 0, IBV_MTU_1024, AR_USUAL_HOP_LIMIT};
    return 0;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the interface fixes the type */
static int assign_block(struct ar_host *host, uint32_t *block, uint32_t *max_qps)
{
    (void)max_qps;
    *block = to_unit_host(host)->next_block++;
    return 0;
}

void unit_host_init(struct unit_host *host, uint8_t number)
{
    static const struct ar_host_ops ops = {
        .read_netifs = read_netifs, .find_route = find_route, .assign_block = assign_block};
    static uint64_t run; /* a PID is not unique among containers that share a network */

    run = run ?: ar_random();
    *host = (struct unit_host){
        .host = {.ops = &ops, .socket_prefix = host->prefix},
        .address = {.gid.raw = {[10] = 0xff, 0xff, 192, 0, 2, number}, .ifindex = 1},
        .next_block = 1,
    };
    snprintf(host->prefix, sizeof(host->prefix), "anyrdma-unit/%llx/%u/", (unsigned long long)run,
             number);
}

static void send_packets(struct ar_carrier *carrier, const struct ar_address *address,
                         const struct ar_frame *frames, size_t count)
{
    struct unit_packet packet = {.address = *address};

    for (const struct ar_frame *frame = frames; frame < frames + count; frame++)
        if (ar_frame_flatten(frame, packet.data))
            send(carrier->fd, &packet, offsetof(struct unit_packet, data) + ar_frame_length(frame),
                 MSG_DONTWAIT);
}

static size_t receive_packet(struct ar_carrier *carrier, const struct ar_inbound **packets)
{
    struct unit_host *host = ar_container_of(carrier, struct unit_host, carrier);
    const ssize_t size = recv(carrier->fd, &host->packet, sizeof(host->packet), MSG_DONTWAIT);

    if (size <= 0)
        return 0;
    host->inbound = (struct ar_inbound){&host->packet.address, host->packet.data,
                                        (uint32_t)size - offsetof(struct unit_packet, data)};
    *packets = &host->inbound;
    return 1;
}

void unit_hosts_connect(struct unit_host *a, struct unit_host *b)
{
    int fds[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds), 0);
    a->carrier = (struct ar_carrier){.fd = fds[0], .send = send_packets, .receive = receive_packet};
    b->carrier = (struct ar_carrier){.fd = fds[1], .send = send_packets, .receive = receive_packet};
}

static int add_links(struct ar_device *device)
{
    const int error = ar_local_link_add(device);

    if (error || !device->config.has_wire)
        return error;
    return ar_roce_link_add(device, &to_unit_host(device->config.host)->carrier);
}

struct ar_device *unit_device_create(struct unit_host *host, uint32_t index, bool has_wire)
{
    struct ar_device_config config = {.index = index,
                                      .identity = ar_own_identity(),
                                      .host = &host->host,
                                      .has_wire = has_wire,
                                      .add_parts = add_links};
    struct ar_device *device = ar_allocate_aligned(sizeof(*device));

    assert_non_null(device);
    snprintf(config.identity.name, sizeof(config.identity.name), "anyrdma%u", index);
    ar_device_init(device, &config);
    return device;
}

int unit_device_setup(void **state)
{
    static struct unit_host host;
    static uint32_t index;

    if (!index)
        unit_host_init(&host, 1);
    *state = unit_device_create(&host, index++, false);
    return ar_device_start(*state);
}
