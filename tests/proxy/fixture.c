#include "fixture.h"

#include <stdlib.h>

#include "base/memfd.h"
#include "base/sys.h"
#include "base/versions.h"
#include "cm/protocol/bind_key.h"
#include "link/roce/management.h"

struct ar_proxy proxy;
struct fixture_wire wire;
struct ar_proxy_reply last_reply;
uint64_t fixture_now_ns;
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

static uint32_t wire_count_drops(struct ar_carrier *carrier)
{
    (void)carrier;
    return wire.drops;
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

/* A real proxy keeps them to its end. */
static void free_tables(void)
{
    const struct ar_cm_table *tables[] = {&proxy.connections, &proxy.groups,
                                          &proxy.memberships, &proxy.teardowns_by_id,
                                          &proxy.sessions,    &proxy.ports};

    for (size_t i = 0; i < ar_countof(tables); i++)
        free((void *)tables[i]->grown);
}

void fixture_start(void)
{
    struct ar_proxy_config config;

    setenv("ANYRDMA_LOG", "off", 0);
    ar_proxy_config_init(&config);
    config.ring_size = FIXTURE_RING_BYTES;
    free_tables();
    ar_proxy_init(&proxy, &config);
    fixture_now_ns = 0;
    proxy.open_wire = open_wire;
    proxy.read_netifs = read_test_netifs;
    proxy.find_route = find_route;
    wire = (struct fixture_wire){.carrier = {.send = wire_send,
                                             .receive = wire_receive,
                                             .subscribe = wire_subscribe,
                                             .close = wire_close,
                                             .count_drops = wire_count_drops}};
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
    const int error = exchange(guest, request, NULL);

    fixture_settle();
    return error;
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
    guest->tables = ar_packet_rings_tables(guest->rings, FIXTURE_RING_BYTES);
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
    fixture_settle();
}

struct ar_address fixture_address(const union ibv_gid *from, const union ibv_gid *to)
{
    return (struct ar_address){.sgid = *from, .dgid = *to, .ifindex = FIXTURE_IFINDEX};
}

static void hear_bells(void)
{
    char byte;

    ar_list_for_each(struct ar_proxy_client, client, &proxy.clients, node)
        while (recv(client->bell, &byte, 1, MSG_DONTWAIT) >= 0)
            ar_proxy_activate(&proxy, ar_proxy_index(client), fixture_now_ns);
}

void fixture_settle(void)
{
    for (bool worked = true; worked;) {
        hear_bells();
        worked = ar_proxy_route(&proxy, fixture_now_ns);
        worked |= ar_proxy_manage(&proxy, fixture_now_ns) <= fixture_now_ns;
    }
}

static bool put(struct guest *guest, enum ar_proxy_record_kind kind,
                const struct ar_address *address, struct ar_frame frame)
{
    const bool fits = ar_packet_ring_put(&guest->outbound, kind, address, &frame);

    if (ar_packet_ring_publish(&guest->outbound))
        ar_bell_ring(guest->bell);
    return fits;
}

bool fixture_put(struct guest *guest, struct ar_address address, struct ar_packet packet)
{
    uint8_t head[AR_MAX_HEAD_BYTES];

    return put(guest, AR_PROXY_PACKET, &address, ar_packet_build(&packet, head));
}

bool fixture_put_notice(struct guest *guest, enum ar_proxy_record_kind kind,
                        const union ibv_gid *gid, struct ar_proxy_notice notice)
{
    return put(guest, kind, &(struct ar_address){.dgid = *gid}, ar_notice_frame(&notice));
}

void fixture_connect(struct guest *guest, uint32_t qpn, const union ibv_gid *gid,
                     uint32_t remote_qpn)
{
    guest->tables->peers[ar_number_slot(qpn)].gid = *gid;
    guest->tables->peers[ar_number_slot(qpn)].qpn = remote_qpn;
    fixture_put_notice(guest, AR_PROXY_CONNECT, gid,
                       (struct ar_proxy_notice){.qpn = qpn, .remote_qpn = remote_qpn});
    fixture_settle();
}

void fixture_disconnect(struct guest *guest, uint32_t qpn)
{
    guest->tables->peers[ar_number_slot(qpn)].qpn = 0;
    fixture_put_notice(guest, AR_PROXY_DISCONNECT, &there, (struct ar_proxy_notice){.qpn = qpn});
    fixture_settle();
}

void fixture_send(struct guest *guest, struct ar_address address, struct ar_packet packet)
{
    fixture_put(guest, address, packet);
    fixture_settle();
}

void fixture_arrive(struct ar_address address, const uint8_t *data, uint32_t length)
{
    arriving = (struct ar_inbound){&address, data, length};
    fixture_settle();
    arriving = (struct ar_inbound){0};
}

const uint8_t *fixture_take(struct guest *guest, struct ar_packet_ring_record *record)
{
    const uint8_t *data;

    if (ar_packet_ring_release(&guest->inbound)) {
        ar_bell_ring(guest->bell);
        fixture_settle();
    }
    if (ar_packet_ring_take(&guest->inbound, record, &data) != AR_PACKET_RING_PACKET)
        return NULL;
    if (record->kind == AR_PROXY_PACKET && ar_bth_dest_qpn(data) == AR_MANAGEMENT_QPN)
        guest->rings->taken_mads++;
    return data;
}

bool fixture_receive(struct guest *guest, struct ar_packet *packet)
{
    struct ar_packet_ring_record record;
    const uint8_t *data = fixture_take(guest, &record);

    return data && record.kind == AR_PROXY_PACKET &&
           ar_packet_parse(data, record.length, packet) == AR_PARSED;
}
