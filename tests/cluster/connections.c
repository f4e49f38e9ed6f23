/* rdma_cm between hosts. */
#include "support.h"

enum {
    SERVICE_PORT = 7471
};

static union location node2(uint16_t port)
{
    return parse_address("10.91.0.2", port);
}

static union location node2_on_rail1(uint16_t port)
{
    return parse_address("10.91.1.2", port);
}

static struct rdma_cm_id *connect_hosts(void)
{
    struct rdma_cm_id *id = establish(rendezvous_at(RDMA_PS_TCP, node2));

    exchange_messages(id);
    MEET();
    return id;
}

PAIR(the_address_chooses_the_rail)
{
    struct rdma_cm_id *id = establish(rendezvous_at(RDMA_PS_TCP, node2_on_rail1));

    CHECK_OK(strcmp(ibv_get_device_name(id->verbs->device), "anyrdma1"));
    CHECK(same_address(rdma_get_local_addr(id),
                       parse_address(initiator() ? "10.91.1.1" : "10.91.1.2", port_of(id))));
    exchange_messages(id);
    hang_up(id);
}

PAIR(each_host_has_ports_of_its_own)
{
    struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, parse_address("0.0.0.0", SERVICE_PORT), 0);

    MEET();
    exchange_messages(
        establish(initiator() ? route_to(RDMA_PS_TCP, node2(SERVICE_PORT)) : listener));
    if (initiator()) {
        request(route_to(RDMA_PS_TCP, parse_address("10.91.0.3", SERVICE_PORT)));
        EXPECT_STATUS(REJECTED, REJECT_NO_LISTENER);
    }
}

SOLO(an_address_that_no_host_has_does_not_resolve)
{
    union location outside = parse_address("192.0.2.1", SERVICE_PORT);

    CHECK(rdma_resolve_addr(new_id(RDMA_PS_TCP), NULL, &outside.any, PATIENCE_MS) == -1);
    CHECK_EQ(errno, ENETUNREACH);
}

PAIR(a_killed_process_has_its_peers_disconnected)
{
    struct rdma_cm_id *id = connect_hosts();

    if (target())
        await_death();
    kill_peer();
    CHECK(EXPECT(DISCONNECTED).event.id == id);
}

PAIR(but_not_across_a_partition)
{
    struct rdma_cm_id *id = connect_hosts();

    CLUSTER("partition", "node2");
    if (target())
        await_death();
    kill_peer();
    CHECK(!has_event(channel(), SILENCE_MS));
    ALONE("heal");
    CHECK(EXPECT(DISCONNECTED).event.id == id);
}

PAIR(a_crashed_host_says_nothing_until_it_is_asked)
{
    struct rdma_cm_id *id = connect_hosts();

    only_local_link();
    if (target())
        await_death();
    crash_peer();
    CHECK(!has_event(channel(), SILENCE_MS));
    ALONE("restart", "node2");
    CHECK(!has_event(channel(), SILENCE_MS));
    CHECK_OK(rdma_disconnect(id));
    CHECK(EXPECT(DISCONNECTED).event.id == id);
}

SOLO(a_request_waits_for_a_crashed_host_and_is_refused_once_that_is_back)
{
    ALONE("crash", "node2");
    request(route_to(RDMA_PS_TCP, node2(SERVICE_PORT)));
    CHECK(!has_event(channel(), 2 * SILENCE_MS));
    ALONE("restart", "node2");
    EXPECT_STATUS(REJECTED, REJECT_NO_LISTENER);
}

static void connect_across(const char *from, const char *to)
{
    struct rdma_cm_id *id = rendezvous_at(RDMA_PS_TCP, node2);
    const bool request_arrives = strcmp(from, "node2") == 0;

    CLUSTER("partition", "--one-way", "--rdma-only", from, to);
    if (initiator() || request_arrives)
        id = request(id);
    if (target() && request_arrives)
        CHECK_OK(rdma_accept(id, NULL));
    CHECK(!has_event(channel(), SILENCE_MS));
    CLUSTER("heal");
    if (target() && !request_arrives)
        CHECK_OK(rdma_accept(id = request(id), NULL));
    CHECK(EXPECT(ESTABLISHED).event.id == id);
    exchange_messages(id);
    CHECK(!has_event(channel(), QUIET_MS));
}

PAIR(a_lost_request_is_repeated)
{
    connect_across("node1", "node2");
}

PAIR(and_so_is_a_lost_reply)
{
    connect_across("node2", "node1");
}

PAIR(and_a_lost_disconnect)
{
    struct rdma_cm_id *id = connect_hosts();

    CLUSTER("partition", "node2");
    if (initiator())
        CHECK_OK(rdma_disconnect(id));
    CHECK(!has_event(channel(), SILENCE_MS));
    CLUSTER("heal");
    CHECK(EXPECT(DISCONNECTED).event.id == id);
    if (target())
        CHECK_OK(rdma_disconnect(id));
}

/* As Linux does: after 16 tries, 4.3 s apart. */
CASE(slowly_a_request_times_out, 1, 4)
{
    const uint64_t start_ns = ar_now_ns();

    ALONE("partition", "node2");
    request(route_to(RDMA_PS_TCP, node2(SERVICE_PORT)));
    CHECK(has_event(channel(), 100 * 1000));
    EXPECT_STATUS(UNREACHABLE, -ETIMEDOUT);
    CHECK(ar_now_ns() - start_ns >= 68 * AR_SECOND);
}
