#include "fixture.h"

#include <stdlib.h>

#include "base/memfd.h"
#include "base/sys.h"
#include "base/versions.h"
#include "cm/protocol/bind_key.h"

struct ar_proxy proxy;
struct fixture_wire wire;
struct ar_proxy_reply last_reply;
const union ibv_gid here = {.raw = {[10] = 0xff, 0xff, 192, 0, 2, 1}};
const union ibv_gid there = {.raw = {[10] = 0xff, 0xff, 192, 0, 2, 2}};

static struct ar_inbound arriving;

static void wire_send(struct ar_carrier *carrier, const struct ar_address *address,
                      const struct ar_frame *frames, size_t count)
{
    (void)carrier;
    for (size_t i = 0; i < count; i++) {
        wire.sent++;
        wire.address = *address;
        wire.length = ar_frame_length(&frames[i]);
        ar_frame_flatten(&frames[i], wire.packet);
        if (wire.inspect)
            wire.inspect();
    }
}

static size_t wire_receive(struct ar_carrier *carrier, const struct ar_inbound **packets)
{
    static struct ar_inbound taken;

    (void)carrier;
    taken = arriving;
    arriving.data = NULL;
    *packets = &taken;
    return taken.data != NULL;
}

static int wire_subscribe(struct ar_carrier *carrier, const union ibv_gid *group, uint32_t ifindex,
                          bool member)
{
    (void)carrier;
    (void)group;
    (void)ifindex;
    wire.groups += member ? 1 : -1;
    return 0;
}

static void wire_close(struct ar_carrier *carrier)
{
    (void)carrier;
    wire.is_open = false;
}

static int open_wire(const struct ar_udp_config *config, struct ar_carrier **carrier)
{
    (void)config;
    wire.is_open = true;
    *carrier = &wire.carrier;
    return 0;
}

static int read_test_netifs(const char *interface, struct ar_netifs *netifs)
{
    *netifs = (struct ar_netifs){.count = !interface || strcmp(interface, "test0") == 0,
                                 .mtu = IBV_MTU_4096,
                                 .gids = {{here, FIXTURE_IFINDEX, "test0", true}}};
    return 0;
}

static int find_route(const struct ar_address *address, struct ar_ip_route *route)
{
    *route = (struct ar_ip_route){here, address->ifindex, IBV_MTU_4096, AR_USUAL_HOP_LIMIT};
    return 0;
}

void fixture_start(void)
{
    struct ar_proxy_config config;

    setenv("ANYRDMA_LOG", "off", 0);
    ar_proxy_config_init(&config);
    config.ring_size = FIXTURE_RING_BYTES;
    ar_proxy_init(&proxy, &config);
    proxy.open_wire = open_wire;
    proxy.read_netifs = read_test_netifs;
    proxy.find_route = find_route;
    wire = (struct fixture_wire){.carrier = {.send = wire_send,
                                             .receive = wire_receive,
                                             .subscribe = wire_subscribe,
                                             .close = wire_close}};
}

static int exchange(struct guest *guest, struct ar_proxy_request request, int *fds)
{
    request.version = ar_versions.proxy;
    if (ar_proxy_answer(&proxy, guest->client, &request, sizeof(request), &last_reply, fds) < 0)
        return -1;
    return last_reply.error;
}

int fixture_ask(struct guest *guest, struct ar_proxy_request request)
{
    return exchange(guest, request, NULL);
}

int fixture_join(struct guest *guest, uid_t user, const char *interface)
{
    struct ar_proxy_request request = {.verb = AR_PROXY_OPEN, .port = AR_PORT};
    int fds[] = {-1, -1};
    int sockets[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets))
        abort();
    *guest = (struct guest){.client = ar_proxy_client_create(sockets[0]), .socket = sockets[1]};
    guest->client->credentials.uid = user;
    memcpy(request.interface, interface, strnlen(interface, sizeof(request.interface)));

    const int error = exchange(guest, request, fds);
    guest->bell = fds[AR_PROXY_FD_BELL];
    if (error) {
        fixture_leave(guest);
        return error;
    }
    guest->rings =
        ar_memfd_map(fds[AR_PROXY_FD_FILE], ar_packet_rings_size(FIXTURE_RING_BYTES), true);
    ar_sys_close(fds[AR_PROXY_FD_FILE]);
    ar_packet_rings_attach(guest->rings, FIXTURE_RING_BYTES, &guest->outbound, &guest->inbound);
    guest->qpn = last_reply.block << AR_BLOCK_BITS;
    guest->id = last_reply.block << (32 - AR_CM_TAG_BITS) | 1;
    return 0;
}

void fixture_leave(struct guest *guest)
{
    if (!guest->client)
        return;
    ar_proxy_client_destroy(&proxy, guest->client);
    guest->client = NULL;
    ar_sys_close(guest->socket);
    ar_sys_close(guest->bell);
    if (guest->rings)
        munmap(guest->rings, ar_packet_rings_size(FIXTURE_RING_BYTES));
}

struct ar_address fixture_address(const union ibv_gid *from, const union ibv_gid *to)
{
    return (struct ar_address){.sgid = *from, .dgid = *to, .ifindex = FIXTURE_IFINDEX};
}

void fixture_settle(void)
{
    while (ar_proxy_route(&proxy) + ar_proxy_manage(&proxy, 0))
        continue;
}

void fixture_send(struct guest *guest, struct ar_address address, struct ar_packet packet)
{
    uint8_t head[AR_MAX_HEAD_BYTES];
    const struct ar_frame frame = ar_packet_build(&packet, head);

    if (ar_packet_ring_put(&guest->outbound, &address, &frame))
        ar_packet_ring_publish(&guest->outbound, guest->bell);
    fixture_settle();
}

void fixture_arrive(struct ar_address address, const uint8_t *data, uint32_t length)
{
    arriving = (struct ar_inbound){&address, data, length};
    fixture_settle();
    arriving = (struct ar_inbound){0};
}

bool fixture_receive(struct guest *guest, struct ar_packet *packet)
{
    struct ar_packet_ring_record record;
    const uint8_t *data;

    ar_packet_ring_release(&guest->inbound);
    return ar_packet_ring_take(&guest->inbound, &record, &data) == AR_PACKET_RING_PACKET &&
           ar_packet_parse(data, record.length, packet) == AR_PARSED;
}
