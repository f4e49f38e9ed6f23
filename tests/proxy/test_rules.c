/* What the proxy lets a client send, receive and hold. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "cm/protocol/bind_key.h"
#include "fixture.h"
#include "link/roce/management.h"
#include "proxy/daemon/manager.h"

#include <cmocka.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)
#define ASK(guest, what, ...) \
    fixture_ask(guest, (struct ar_proxy_request){.verb = AR_PROXY_##what, __VA_ARGS__})

enum {
    FAR_QPN = 0x123456,
    FAR_ID = 0x77,
    PORT = 7471,
};

static const union ibv_gid group = {.raw = {[10] = 0xff, 0xff, 239, 0, 0, 1}};
static struct guest first, second, third;

static int set_up(__attribute__((unused)) void **state)
{
    fixture_start();
    return fixture_join(&first, 1001, "") || fixture_join(&second, 1002, "") ||
           fixture_join(&third, 1003, "");
}

static int tear_down(__attribute__((unused)) void **state)
{
    fixture_leave(&first);
    fixture_leave(&second);
    fixture_leave(&third);
    return wire.is_open || wire.groups || proxy.client_count;
}

static struct ar_packet send_to(uint32_t qpn)
{
    return (struct ar_packet){
        .opcode = AR_SEND_ONLY, .dest_qpn = qpn, .payload = "hello", .payload_length = 5};
}

static struct ar_packet datagram(uint32_t from, uint32_t to)
{
    return (struct ar_packet){
        .opcode = AR_SERVICE_UD | AR_SEND_ONLY, .source_qpn = from, .dest_qpn = to};
}

static bool reaches_wire(struct guest *guest, struct ar_packet packet)
{
    const size_t before = wire.sent;

    fixture_send(guest, fixture_address(&here, &there), packet);
    return wire.sent > before;
}

static void arrive(const union ibv_gid *from, const union ibv_gid *to, struct ar_packet packet)
{
    uint8_t head[AR_MAX_HEAD_BYTES];
    uint8_t bytes[AR_MAX_PACKET_BYTES];
    const struct ar_frame frame = ar_packet_build(&packet, head);

    ar_frame_flatten(&frame, bytes);
    fixture_arrive(fixture_address(from, to), bytes, ar_frame_length(&frame));
}

static size_t count_received(struct guest *guest)
{
    struct ar_packet packet;
    size_t count = 0;

    while (fixture_receive(guest, &packet))
        count++;
    return count;
}

static struct ar_packet mad_of(struct ar_cm_message message)
{
    static uint8_t mad[AR_MAD_BYTES];

    ar_cm_message_encode(&message, mad);
    return ar_management_packet(mad, 0);
}

#define MAD(kind, ...) mad_of((struct ar_cm_message){.type = AR_CM_##kind, __VA_ARGS__})
#define REQUEST MAD(REQ, .local_id = FAR_ID, .qpn = FAR_QPN, .service_id = RDMA_PS_TCP << 16 | PORT)

static struct ar_cm_message last_message(void)
{
    struct ar_packet packet;
    struct ar_cm_message message;

    assert_int_equal(ar_packet_parse(wire.packet, wire.length, &packet), AR_PARSED);
    assert_true(ar_cm_message_decode(packet.payload, packet.payload_length, &message));
    return message;
}

static uint64_t listening_on(uint16_t port)
{
    const struct ar_cm_address any = {.family = AF_INET, .space = RDMA_PS_TCP, .port = port};

    return ar_cm_bind_key(&any, false, AR_CM_USE_LISTENING, AR_CM_NOBODY);
}

TEST(only_the_connected_client_sends_to_a_far_qp)
{
    struct ar_packet sent;

    assert_false(reaches_wire(&first, send_to(FAR_QPN)));
    assert_int_equal(ASK(&first, CONNECT, .qpn = first.qpn, .gid = there, .remote_qpn = FAR_QPN),
                     0);
    assert_int_equal(ASK(&second, CONNECT, .qpn = second.qpn, .gid = there, .remote_qpn = FAR_QPN),
                     0);
    assert_true(reaches_wire(&first, send_to(FAR_QPN)));
    assert_int_equal(ar_packet_parse(wire.packet, wire.length, &sent), AR_PARSED);
    assert_int_equal(sent.payload_length, 5);
    assert_memory_equal(sent.payload, "hello", 5);
    assert_false(reaches_wire(&second, send_to(FAR_QPN)));
    assert_int_equal(second.client->account.counters[AR_PROXY_REFUSED_PACKETS], 1);

    ASK(&second, DISCONNECT, .qpn = first.qpn);
    assert_true(reaches_wire(&first, send_to(FAR_QPN)));
    ASK(&first, DISCONNECT, .qpn = first.qpn);
    assert_false(reaches_wire(&first, send_to(FAR_QPN)));
    assert_true(reaches_wire(&second, send_to(FAR_QPN)));
    assert_int_equal(ASK(&second, CONNECT, .qpn = first.qpn, .gid = there), EINVAL);
}

TEST(packets_from_before_a_disconnection_still_go)
{
    uint8_t head[AR_MAX_HEAD_BYTES];
    const struct ar_packet packet = send_to(FAR_QPN);
    const struct ar_frame frame = ar_packet_build(&packet, head);
    const struct ar_address address = fixture_address(&here, &there);

    ASK(&first, CONNECT, .qpn = first.qpn, .gid = there, .remote_qpn = FAR_QPN);
    for (int i = 0; i < 100; i++)
        assert_true(ar_packet_ring_put(&first.outbound, &address, &frame));
    ar_packet_ring_publish(&first.outbound, first.bell);
    ASK(&first, DISCONNECT, .qpn = first.qpn);
    assert_int_equal(ASK(&first, CONNECT, .qpn = first.qpn, .gid = there, .remote_qpn = 9), 0);
    assert_int_equal(wire.sent, 0);
    fixture_settle();
    assert_int_equal(wire.sent, 100);
    assert_false(reaches_wire(&first, packet));
}

TEST(a_clients_qp_hears_only_its_peer)
{
    ASK(&third, CONNECT, .qpn = third.qpn, .gid = here, .remote_qpn = first.qpn);
    ASK(&first, CONNECT, .qpn = first.qpn, .gid = here, .remote_qpn = second.qpn);
    fixture_send(&third, fixture_address(&here, &here), send_to(first.qpn));
    arrive(&here, &here, send_to(first.qpn));
    assert_int_equal(count_received(&first), 0);
    fixture_send(&second, fixture_address(&here, &here), send_to(first.qpn));
    assert_int_equal(count_received(&first), 1);
    assert_int_equal(wire.sent, 0);
}

TEST(a_datagram_names_its_true_source)
{
    assert_true(reaches_wire(&first, datagram(first.qpn + 5, FAR_QPN)));
    assert_false(reaches_wire(&first, datagram(second.qpn, FAR_QPN)));
    assert_false(reaches_wire(&first, datagram(first.qpn, AR_MANAGEMENT_QPN)));
    fixture_send(&first, fixture_address(&there, &there), datagram(first.qpn, FAR_QPN));
    assert_int_equal(wire.sent, 1);
}

TEST(a_packet_goes_to_its_owner_alone)
{
    arrive(&there, &here, send_to(second.qpn + 9));
    arrive(&there, &there, send_to(second.qpn));
    assert_int_equal(count_received(&second), 1);
    assert_int_equal(count_received(&first) + count_received(&third), 0);
}

TEST(a_full_ring_loses_only_its_own_packets)
{
    for (size_t i = 0; i < FIXTURE_RING_BYTES / 64; i++)
        arrive(&there, &here, send_to(first.qpn));
    arrive(&there, &here, send_to(second.qpn));
    assert_int_equal(count_received(&second), 1);
    assert_int_equal(count_received(&first), FIXTURE_RING_BYTES / 128);
    assert_int_equal(first.client->account.counters[AR_PROXY_OVERFLOWED_PACKETS],
                     FIXTURE_RING_BYTES / 128);
}

TEST(a_corrupt_ring_ends_its_client)
{
    char byte;

    first.rings->outbound.written = 3 * FIXTURE_RING_BYTES;
    ((struct ar_packet_ring_record *)second.outbound.bytes)->length = FIXTURE_RING_BYTES;
    second.rings->outbound.written = 64;
    assert_true(reaches_wire(&third, datagram(third.qpn, FAR_QPN)));
    assert_int_equal(proxy.evicted_clients, 2);
    assert_int_equal(recv(first.socket, &byte, 1, MSG_DONTWAIT), 0);
}

TEST(members_alone_hear_a_group)
{
    assert_int_equal(ASK(&first, JOIN, .gid = group, .ifindex = FIXTURE_IFINDEX), 0);
    assert_int_equal(ASK(&second, JOIN, .gid = group, .ifindex = FIXTURE_IFINDEX), 0);
    assert_int_equal(ASK(&third, JOIN, .gid = group, .ifindex = FIXTURE_IFINDEX + 1), EINVAL);
    ASK(&third, LEAVE, .gid = group, .ifindex = FIXTURE_IFINDEX);
    assert_int_equal(wire.groups, 1);
    arrive(&there, &group, datagram(FAR_QPN, AR_MULTICAST_QPN));
    assert_int_equal(count_received(&first), 1);
    assert_int_equal(count_received(&second), 1);
    assert_int_equal(count_received(&third), 0);
}

TEST(a_port_has_one_listener)
{
    arrive(&there, &here, REQUEST);
    ar_proxy_retry_requests(&proxy, ar_proxy_retry_requests(&proxy, 0));
    assert_int_equal(last_message().reason, AR_CM_REJECT_NO_LISTENER);
    arrive(&there, &here, REQUEST);
    assert_int_equal(ASK(&first, CLAIM_PORT, .bind_key = listening_on(PORT)), 0);
    assert_int_equal(count_received(&first), 1);
    assert_int_equal(ASK(&second, CLAIM_PORT, .bind_key = listening_on(PORT)), EADDRNOTAVAIL);
    ASK(&second, RELEASE_PORT, .bind_key = listening_on(PORT));
    arrive(&there, &here, REQUEST);
    assert_int_equal(count_received(&first), 1);
    assert_int_equal(count_received(&second), 0);

    fixture_leave(&first);
    assert_int_equal(last_message().reason, AR_CM_REJECT_BY_PROGRAM);
    assert_int_equal(ASK(&second, CLAIM_PORT, .bind_key = listening_on(PORT)), 0);
}

TEST(nobody_but_the_proxy_speaks_for_a_client)
{
    ASK(&first, CLAIM_PORT, .bind_key = listening_on(PORT));
    arrive(&there, &here, REQUEST);
    assert_false(reaches_wire(&second, MAD(REJ, .remote_id = FAR_ID)));
    assert_false(reaches_wire(&second, MAD(REP, .local_id = second.id, .remote_id = FAR_ID)));
    assert_false(reaches_wire(&second, MAD(REQ, .local_id = first.id)));
    assert_false(reaches_wire(&second, MAD(REQ, .local_id = second.id, .qpn = first.qpn)));
    assert_true(reaches_wire(&second, MAD(REQ, .local_id = second.id, .qpn = second.qpn)));
    assert_true(reaches_wire(&first, MAD(REP, .local_id = first.id, .remote_id = FAR_ID)));
    arrive(&there, &here, MAD(RTU, .local_id = FAR_ID, .remote_id = first.id));

    fixture_leave(&second);
    assert_int_equal(last_message().reason, AR_CM_REJECT_TIMEOUT);
    fixture_leave(&first);
    const struct ar_cm_message farewell = last_message();
    assert_int_equal(farewell.type, AR_CM_DREQ);
    assert_int_equal(farewell.local_id, first.id);
    assert_int_equal(farewell.remote_id, FAR_ID);
    assert_int_equal(farewell.qpn, FAR_QPN);
}

TEST(limits_are_refused_by_name)
{
    struct guest extra;

    proxy.config.max_qps = proxy.config.max_ports = 1;
    assert_int_equal(ASK(&first, CONNECT, .qpn = first.qpn), 0);
    assert_int_equal(ASK(&first, CONNECT, .qpn = first.qpn + 1), ENOMEM);
    assert_non_null(strstr(last_reply.reason, "max-qps"));
    assert_int_equal(ASK(&first, CLAIM_PORT, .bind_key = listening_on(1)), 0);
    assert_int_equal(ASK(&first, CLAIM_PORT, .bind_key = listening_on(2)), ENOMEM);
    assert_non_null(strstr(last_reply.reason, "max-ports"));
    proxy.config.max_memory = UINT64_C(7) * FIXTURE_RING_BYTES;
    assert_int_equal(fixture_join(&extra, 1, ""), ENOMEM);
    assert_non_null(strstr(last_reply.reason, "max-memory"));
    proxy.config.max_clients = 3;
    assert_int_equal(fixture_join(&extra, 1, ""), EUSERS);
    assert_non_null(strstr(last_reply.reason, "max-clients"));
}

TEST(users_and_devices_are_checked)
{
    struct guest extra;

    proxy.config.users = (struct ar_proxy_users){1, {1005}};
    assert_int_equal(fixture_join(&extra, 1004, ""), EACCES);
    assert_int_equal(fixture_join(&extra, 1005, "absent0"), ENODEV);
    assert_int_equal(fixture_join(&extra, 1005, "test0"), 0);
    assert_int_equal(extra.client->device->users, 1);
    assert_int_equal(first.client->device->users, 3);
    assert_int_equal(ASK(&extra, STOP), EPROTO);
    fixture_leave(&extra);
}

int main(void)
{
#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        CASE(only_the_connected_client_sends_to_a_far_qp),
        CASE(packets_from_before_a_disconnection_still_go),
        CASE(a_clients_qp_hears_only_its_peer),
        CASE(a_datagram_names_its_true_source),
        CASE(a_packet_goes_to_its_owner_alone),
        CASE(a_full_ring_loses_only_its_own_packets),
        CASE(a_corrupt_ring_ends_its_client),
        CASE(members_alone_hear_a_group),
        CASE(a_port_has_one_listener),
        CASE(nobody_but_the_proxy_speaks_for_a_client),
        CASE(limits_are_refused_by_name),
        CASE(users_and_devices_are_checked),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
