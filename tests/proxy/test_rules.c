/* What the proxy lets a client send, receive and hold. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "base/clock.h"
#include "base/versions.h"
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
    ar_proxy_teardowns_finish(&proxy);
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

/* Moves on to the CM thread's next deadline. False if it has none. */
static bool pass_time(void)
{
    const uint64_t due_ns = ar_proxy_manage(&proxy, fixture_now_ns);

    if (due_ns == AR_NEVER)
        return false;
    fixture_now_ns = due_ns;
    fixture_settle();
    return true;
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
    fixture_connect(&first, first.qpn, &there, FAR_QPN);
    fixture_connect(&second, second.qpn, &there, FAR_QPN);
    assert_true(reaches_wire(&first, send_to(FAR_QPN)));
    assert_int_equal(ar_packet_parse(wire.packet, wire.length, &sent), AR_PARSED);
    assert_int_equal(sent.payload_length, 5);
    assert_memory_equal(sent.payload, "hello", 5);
    assert_false(reaches_wire(&second, send_to(FAR_QPN)));
    assert_int_equal(second.client->account.counters[AR_PROXY_REFUSED_PACKETS], 1);

    fixture_disconnect(&second, first.qpn);
    assert_true(reaches_wire(&first, send_to(FAR_QPN)));
    fixture_disconnect(&first, first.qpn);
    assert_false(reaches_wire(&first, send_to(FAR_QPN)));
    assert_true(reaches_wire(&second, send_to(FAR_QPN)));
    fixture_connect(&second, first.qpn + 1, &there, FAR_QPN + 1);
    assert_false(reaches_wire(&second, send_to(FAR_QPN + 1)));
}

TEST(packets_from_before_a_disconnection_still_go)
{
    const struct ar_packet packet = send_to(FAR_QPN);
    const struct ar_proxy_notice notice = {.qpn = first.qpn, .remote_qpn = 9};

    fixture_connect(&first, first.qpn, &there, FAR_QPN);
    for (int i = 0; i < 100; i++)
        assert_true(fixture_put(&first, fixture_address(&here, &there), packet));
    assert_true(fixture_put_notice(&first, AR_PROXY_DISCONNECT, &there, notice));
    assert_true(fixture_put_notice(&first, AR_PROXY_CONNECT, &there, notice));
    assert_int_equal(wire.sent, 0);
    fixture_settle();
    assert_int_equal(wire.sent, 100);
    assert_false(reaches_wire(&first, packet));
}

TEST(a_clients_qp_hears_only_its_peer)
{
    fixture_connect(&third, third.qpn, &here, first.qpn);
    fixture_connect(&first, first.qpn, &here, second.qpn);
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
    ar_bell_ring(first.bell);
    ar_bell_ring(second.bell);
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
    assert_int_equal(wire.sent, 0);
    pass_time();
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
    const struct ar_cm_message teardown = last_message();
    assert_int_equal(teardown.type, AR_CM_DREQ);
    assert_int_equal(teardown.local_id, first.id);
    assert_int_equal(teardown.remote_id, FAR_ID);
    assert_int_equal(teardown.qpn, FAR_QPN);
}

static void send_here(struct guest *guest, struct ar_packet packet)
{
    fixture_send(guest, fixture_address(&here, &here), packet);
}

static struct ar_packet request_from(uint32_t id)
{
    return MAD(REQ, .local_id = id, .service_id = RDMA_PS_TCP << 16 | PORT);
}

static void fill_ring_of(const struct guest *guest)
{
    const uint64_t lost = guest->client->account.counters[AR_PROXY_OVERFLOWED_PACKETS];

    while (guest->client->account.counters[AR_PROXY_OVERFLOWED_PACKETS] == lost)
        arrive(&there, &here, send_to(guest->qpn));
}

/* Reads all that the guest has, and all that then follows. */
static size_t count_messages(struct guest *guest, enum ar_cm_type type)
{
    struct ar_cm_message message;
    struct ar_packet packet;
    size_t count = 0;

    while (fixture_receive(guest, &packet))
        count += packet.dest_qpn == AR_MANAGEMENT_QPN &&
                 ar_cm_message_decode(packet.payload, packet.payload_length, &message) &&
                 message.type == type;
    return count;
}

TEST(every_neighbour_hears_of_a_death_however_full_its_ring)
{
    enum {
        CONNECTIONS = AR_PROXY_MAX_KEPT_MADS + 1000
    };

    ASK(&first, CLAIM_PORT, .bind_key = listening_on(PORT));
    for (uint32_t i = 0; i < CONNECTIONS; i++) {
        send_here(&second, request_from(second.id + i));
        send_here(&first, MAD(REP, .local_id = first.id + i, .remote_id = second.id + i));
        send_here(&second, MAD(RTU, .local_id = second.id + i, .remote_id = first.id + i));
        assert_int_equal(count_received(&first) + count_received(&second), 3);
    }
    fill_ring_of(&first);
    fixture_leave(&second);
    assert_int_equal(count_messages(&first, AR_CM_DREQ), CONNECTIONS);
}

TEST(packets_do_not_keep_a_message_out)
{
    struct ar_packet packet;

    ASK(&first, CLAIM_PORT, .bind_key = listening_on(PORT));
    fill_ring_of(&first);
    arrive(&there, &here, REQUEST);
    /* Each frees room for another packet, but not for the larger message. */
    for (int i = 0; i < 8; i++) {
        assert_true(fixture_receive(&first, &packet));
        arrive(&there, &here, send_to(first.qpn));
    }
    assert_false(first.client->inbox.has_backlog);
    assert_int_equal(count_messages(&first, AR_CM_REQ), 1);
}

TEST(what_is_kept_for_a_stopped_client_is_bounded)
{
    ASK(&first, CLAIM_PORT, .bind_key = listening_on(PORT));
    fill_ring_of(&first);
    for (uint32_t i = 0; i < 2 * AR_PROXY_MAX_KEPT_MADS; i++) {
        arrive(&there, &here, request_from(1 + i));
        arrive(&there, &here, MAD(DREQ, .local_id = FAR_QPN, .remote_id = first.id));
    }
    assert_int_equal(first.client->inbox.backlog.count, AR_PROXY_MAX_KEPT_MADS);
    /* The end of a request that it was given is still kept, but only once. */
    for (int i = 0; i < 3; i++)
        arrive(&there, &here, MAD(REJ, .local_id = 1));
    assert_int_equal(count_messages(&first, AR_CM_REJ), 1);
}

TEST(client_that_never_reads_cannot_ask_for_endless_rejections)
{
    enum {
        REQUESTS = 150000
    };

    fill_ring_of(&first);
    for (uint32_t i = 0; i < REQUESTS; i++)
        send_here(&first, request_from(first.id + i));
    assert_in_range(first.client->inbox.backlog.count, AR_PROXY_MAX_KEPT_MADS, REQUESTS - 1000);
}

TEST(the_peer_of_a_stopped_listener_is_asked_to_wait)
{
    ASK(&first, CLAIM_PORT, .bind_key = listening_on(PORT));
    for (int i = 0; i < 3; i++)
        arrive(&there, &here, REQUEST);
    assert_int_equal(wire.sent, 0);
    for (int i = 0; i < 10; i++)
        arrive(&there, &here, REQUEST);
    assert_int_equal(last_message().type, AR_CM_MRA);
    assert_int_equal(last_message().remote_id, FAR_ID);
    assert_int_equal(count_messages(&first, AR_CM_REQ), 1);
    /* Once it has read the request, a repeat is its own to answer. */
    arrive(&there, &here, REQUEST);
    assert_int_equal(count_messages(&first, AR_CM_REQ), 1);
}

TEST(a_request_for_a_large_mtu_comes_with_that_of_the_way_back)
{
    struct ar_packet_ring_record record;

    first.client->device->netifs.mtu = IBV_MTU_1024;
    ASK(&first, CLAIM_PORT, .bind_key = listening_on(PORT));
    arrive(
        &there, &here,
        MAD(REQ, .local_id = FAR_ID, .service_id = RDMA_PS_TCP << 16 | PORT, .mtu = IBV_MTU_2048));
    assert_non_null(fixture_take(&first, &record));
    assert_int_equal(record.address.return_mtu, IBV_MTU_4096);
}

TEST(a_fast_sender_of_messages_waits_and_loses_none)
{
    const struct ar_address address = fixture_address(&here, &there);
    size_t count = 0;

    /* The CM thread gets no turn, until the ring stays full. */
    while (fixture_put(&first, address, request_from(first.id))) {
        assert_true(++count < 2 * (size_t)AR_PROXY_MAX_QUEUED_MADS);
        ar_proxy_activate(&proxy, ar_proxy_index(first.client), 0);
        ar_proxy_route(&proxy, 0);
    }
    assert_true(count > AR_PROXY_MAX_QUEUED_MADS);
    assert_int_equal(ar_proxy_prepare_to_sleep(&proxy), 1);
    fixture_settle();
    assert_int_equal(wire.sent, count);
}

TEST(a_far_peer_is_told_of_a_death_until_it_answers)
{
    enum {
        CONNECTIONS = 100
    };
    const uint32_t id = first.id;

    ASK(&first, CLAIM_PORT, .bind_key = listening_on(PORT));
    for (uint32_t i = 0; i < CONNECTIONS; i++) {
        arrive(&there, &here, request_from(FAR_ID + i));
        assert_true(reaches_wire(&first, MAD(REP, .local_id = id + i, .remote_id = FAR_ID + i)));
        arrive(&there, &here, MAD(RTU, .local_id = FAR_ID + i, .remote_id = id + i));
    }
    fixture_leave(&second);
    fixture_leave(&third);
    wire.sent = 0;
    fixture_leave(&first);
    assert_in_range(wire.sent, 1, CONNECTIONS - 1);
    while (wire.sent < CONNECTIONS)
        assert_true(pass_time());
    for (uint32_t i = 1; i < CONNECTIONS; i++)
        arrive(&there, &here, MAD(DREP, .local_id = FAR_ID + i, .remote_id = id + i));
    assert_true(wire.is_open);
    while (pass_time())
        continue;
    assert_int_equal(wire.sent, CONNECTIONS + AR_PROXY_TEARDOWN_TRIES - 1);
    assert_int_equal(last_message().type, AR_CM_DREQ);
    assert_int_equal(last_message().remote_id, FAR_ID);
    assert_false(wire.is_open);
}

TEST(an_idle_client_is_not_looked_at_until_it_rings)
{
    assert_true(reaches_wire(&first, datagram(first.qpn, FAR_QPN)));
    assert_int_equal(proxy.active_count, 1);
    fixture_now_ns += AR_SECOND;
    fixture_settle();
    assert_int_equal(proxy.active_count, 0);
    assert_true(fixture_put(&first, fixture_address(&here, &there), datagram(first.qpn, FAR_QPN)));
    assert_int_equal(ar_proxy_route(&proxy, fixture_now_ns), 0);
    fixture_settle();
    assert_int_equal(wire.sent, 2);
}

static void send_echo(struct guest *guest, enum ar_proxy_record_kind kind, uint32_t qpn)
{
    const struct ar_proxy_notice notice = {.index = ar_proxy_index_of(qpn), .stamp = 5};

    assert_true(fixture_put_notice(guest, kind, &here, notice));
    fixture_settle();
}

/* Returns its `has_lost`. */
static bool expect_echo(struct guest *guest, enum ar_proxy_record_kind kind, uint32_t from_qpn)
{
    struct ar_packet_ring_record record;
    const struct ar_proxy_notice *notice = (const void *)fixture_take(guest, &record);

    assert_non_null(notice);
    assert_int_equal(record.kind, kind);
    assert_int_equal(notice->index, ar_proxy_index_of(from_qpn));
    assert_int_equal(notice->stamp, 5);
    return notice->has_lost;
}

static bool echo_reports_loss(struct guest *asker, struct guest *peer)
{
    struct ar_packet_ring_record record;

    send_echo(asker, AR_PROXY_ECHO, peer->qpn);
    assert_null(fixture_take(asker, &record));
    expect_echo(peer, AR_PROXY_ECHO, asker->qpn);
    send_echo(peer, AR_PROXY_ECHO_REPLY, asker->qpn);
    return expect_echo(asker, AR_PROXY_ECHO_REPLY, peer->qpn);
}

TEST(an_echo_returns_by_way_of_the_peer_and_reports_losses)
{
    assert_false(echo_reports_loss(&first, &second));
    fill_ring_of(&second);
    send_here(&first, datagram(first.qpn, second.qpn));
    count_received(&second);
    assert_false(echo_reports_loss(&third, &second));
    assert_true(echo_reports_loss(&first, &second));
    assert_true(echo_reports_loss(&second, &first));
    assert_false(echo_reports_loss(&first, &second));

    send_echo(&second, AR_PROXY_ECHO, 0);
    assert_false(expect_echo(&second, AR_PROXY_ECHO_REPLY, 0));
    fixture_leave(&second);
    send_echo(&first, AR_PROXY_ECHO, second.qpn);
    assert_false(expect_echo(&first, AR_PROXY_ECHO_REPLY, second.qpn));
}

TEST(a_client_learns_of_losses_from_the_wire)
{
    fill_ring_of(&first);
    assert_int_equal(first.rings->wire_losses, 1);
    send_echo(&second, AR_PROXY_ECHO, 0);
    assert_int_equal(second.rings->wire_losses, 0);
    wire.drops = 40;
    fixture_now_ns += AR_SECOND;
    send_echo(&second, AR_PROXY_ECHO, 0);
    arrive(&there, &here, send_to(third.qpn));
    assert_int_equal(second.rings->wire_losses, 1);
    assert_int_equal(third.rings->wire_losses, 1);
}

TEST(a_neighbour_is_heard_before_its_connection_is_read)
{
    second.tables->peers[ar_number_slot(second.qpn)].gid = here;
    second.tables->peers[ar_number_slot(second.qpn)].qpn = first.qpn;
    send_here(&first, send_to(second.qpn));
    assert_int_equal(count_received(&second), 1);
}

/* With a lock of theirs, this would hang. */
TEST(ports_and_routes_wait_for_neither_other_thread)
{
    ar_proxy_lock_both(&proxy);
    for (enum ar_proxy_verb verb = AR_PROXY_FIND_ROUTE; verb <= AR_PROXY_RELEASE_PORT; verb++) {
        const struct ar_proxy_request request = {
            .version = ar_versions.proxy, .verb = verb, .bind_key = listening_on(PORT)};

        assert_true(ar_proxy_answer(&proxy, first.client, &request, sizeof(request), &last_reply,
                                    NULL) > 0);
        assert_int_equal(last_reply.error, 0);
    }
    ar_proxy_unlock_both(&proxy);
}

TEST(limits_are_refused_by_name)
{
    struct guest extra;

    proxy.config.max_qps = proxy.config.max_ports = 1;
    /* A client refuses this one itself, by name. */
    fixture_connect(&first, first.qpn, &there, FAR_QPN);
    fixture_connect(&first, first.qpn + 1, &there, FAR_QPN + 1);
    assert_true(reaches_wire(&first, send_to(FAR_QPN)));
    assert_false(reaches_wire(&first, send_to(FAR_QPN + 1)));
    assert_int_equal(ASK(&first, CLAIM_PORT, .bind_key = listening_on(1)), 0);
    assert_int_equal(ASK(&first, CLAIM_PORT, .bind_key = listening_on(2)), ENOMEM);
    assert_non_null(strstr(last_reply.reason, "max-ports"));
    proxy.descriptor_limit = AR_PROXY_OWN_DESCRIPTORS + AR_PROXY_SPARE_DESCRIPTORS + 7;
    assert_int_equal(fixture_join(&extra, 1, ""), EMFILE);
    assert_non_null(strstr(last_reply.reason, "ulimit -n"));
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
        CASE(every_neighbour_hears_of_a_death_however_full_its_ring),
        CASE(packets_do_not_keep_a_message_out),
        CASE(what_is_kept_for_a_stopped_client_is_bounded),
        CASE(client_that_never_reads_cannot_ask_for_endless_rejections),
        CASE(the_peer_of_a_stopped_listener_is_asked_to_wait),
        CASE(a_request_for_a_large_mtu_comes_with_that_of_the_way_back),
        CASE(a_fast_sender_of_messages_waits_and_loses_none),
        CASE(a_far_peer_is_told_of_a_death_until_it_answers),
        CASE(an_idle_client_is_not_looked_at_until_it_rings),
        CASE(an_echo_returns_by_way_of_the_peer_and_reports_losses),
        CASE(a_client_learns_of_losses_from_the_wire),
        CASE(a_neighbour_is_heard_before_its_connection_is_read),
        CASE(ports_and_routes_wait_for_neither_other_thread),
        CASE(limits_are_refused_by_name),
        CASE(users_and_devices_are_checked),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
