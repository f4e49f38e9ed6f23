/* On one host, UC and UD messages wait for a receiver that is stopped, and hold up nobody else. */
#include "harness/harness.h"

#define COUNT 3000 /* many times what a ring holds */
#define LENGTH 1000
#define SLOT (LENGTH + GRH_SIZE)

static struct end *connect_with_receives(enum ibv_qp_type type)
{
    only_local_link();
    struct end *end = CONNECT(.type = type, .depth = COUNT, .size = COUNT * SLOT);

    for (size_t i = 0; target() && i < COUNT; i++)
        POST_RECV(end, i, i * SLOT, SLOT);
    MEET();
    return end;
}

static void expect_all_in_order(struct end *end, size_t count)
{
    for (size_t i = 0; i < count; i++)
        EXPECT_MESSAGE(end, i, i * SLOT, LENGTH, i);
}

/* It stops before first contact, amid the traffic, and then once more. */
static void send_past_stops(enum ibv_qp_type type)
{
    struct end *end = connect_with_receives(type);

    if (target()) {
        expect_all_in_order(end, COUNT);
        return;
    }
    for (size_t i = 0; i < COUNT; i++) {
        if (i % (COUNT / 3) == 0)
            stop_peer();
        PERFORM(end, SEND, .local = i, .length = LENGTH);
        if (i % (COUNT / 3) == COUNT / 4)
            continue_peer();
    }
}

PAIR(datagrams_wait_for_a_stopped_receiver)
{
    send_past_stops(IBV_QPT_UD);
}

PAIR(uc_messages_wait_for_a_stopped_receiver)
{
    send_past_stops(IBV_QPT_UC);
}

/* The response to the read does not fit its ring, so the receiver leaves UC messages in theirs. */
PAIR(spool_does_not_overtake_the_ring)
{
    struct end *end = connect_with_receives(IBV_QPT_UC);
    struct end *reader = CONNECT(.size = 4 * MIB, .send_cq = end->send_cq, .recv_cq = end->recv_cq);

    warm_up(reader);
    if (target()) {
        expect_all_in_order(end, COUNT);
        return;
    }
    stop_peer();
    POST(reader, RDMA_READ, .length = 2 * MIB, .unsignaled = true);
    for (size_t i = 0; i < COUNT; i++)
        PERFORM(end, SEND, .local = i, .length = LENGTH);
    continue_peer();
    PERFORM(reader, RDMA_WRITE);
    expect_from_peer(reader, 0, 2 * MIB, 0);
}

PAIR(datagrams_outlive_their_qp)
{
    struct end *end = connect_with_receives(IBV_QPT_UD);

    if (target()) {
        expect_all_in_order(end, 10);
        return;
    }
    stop_peer();
    for (size_t i = 0; i < 10; i++)
        PERFORM(end, SEND, .local = i, .length = LENGTH);
    DESTROY(end->qp);
    continue_peer();
}

GROUP(stopped_receiver_holds_up_no_other, 3)
{
    only_local_link();
    struct end *end = NEW_END(.type = IBV_QPT_UD);

    connect_end(end);
    if (rank == 1) {
        MEET();
        await_death();
    }
    if (rank == 2) {
        POST_RECV(end, 1, 0, SLOT);
        MEET();
        EXPECT_MESSAGE(end, 1, 0, LENGTH, 0);
        return;
    }
    MEET();
    stop_peer();
    for (size_t i = 0; i < COUNT; i++)
        PERFORM(end, SEND, .length = LENGTH);
    talk_to(2);
    swap_addresses(end);
    end->ah = OWN(ibv_create_ah(dev.pd, (struct ibv_ah_attr[]){path_to(&end->peer)}));
    MEET();
    MEET();
    PERFORM(end, SEND, .length = LENGTH);
    talk_to(1);
    kill_peer();
}

/* The datagram would get 20 ms to find a receive, if nothing came behind it. */
PAIR(datagram_without_a_receive_does_not_hold_up_a_reliable_qp)
{
    only_local_link();
    struct end *reliable = CONNECT();
    uint64_t shortest_ns = UINT64_MAX;

    for (int round = 0; round < 50; round++) {
        struct end *datagrams =
            CONNECT(.type = IBV_QPT_UD, .send_cq = reliable->send_cq, .recv_cq = reliable->recv_cq);

        CHECK_ALIVE(datagrams);
        if (target())
            POST_RECV(reliable, 2, 0, 0);
        MEET();
        if (initiator()) {
            const uint64_t start_ns = ar_now_ns();

            PERFORM(datagrams, SEND, .length = 8);
            PERFORM(reliable, SEND);
            shortest_ns = ar_min(shortest_ns, ar_now_ns() - start_ns);
        } else {
            EXPECT_WC(reliable->recv_cq, 2, SUCCESS);
        }
        if (exchange_number(shortest_ns) < 10 * AR_MS || shortest_ns < 10 * AR_MS)
            return;
    }
    FAIL("the reliable send waited for the datagram in every round");
}
