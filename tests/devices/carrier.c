/* Devices that are tied to the interfaces rail0 and rail1. */
#include "rails.h"

enum {
    PIECES = 16,
    PIECE_BYTES = 4 * KIB,
};

/* Without the library: a sanitizer that comes with it would fail ip for its own leaks. */
static void set_rail(const char *state)
{
    if (initiator())
        RUN("env", "-u", "LD_PRELOAD", "ip", "link", "set", "rail0", state);
}

/* Its GID goes and comes with an interface that is switched off, in either order. */
static void await_port(enum ibv_port_state state)
{
    const enum ibv_event_type wanted =
        state == IBV_PORT_ACTIVE ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR;
    struct ibv_async_event event;
    struct ibv_port_attr port;

    use_device(0);
    do {
        CHECK(is_readable(dev.context->async_fd, PATIENCE_NS / AR_MS));
        CHECK_OK(ibv_get_async_event(dev.context, &event));
        ibv_ack_async_event(&event);
    } while (event.event_type == IBV_EVENT_GID_CHANGE);
    CHECK_EQ(event.event_type, wanted);
    CHECK_OK(ibv_query_port(dev.context, PORT, &port));
    CHECK_EQ(port.state, state);
}

static enum ibv_wc_status write_piece(struct end *end, size_t piece)
{
    POST(end, RDMA_WRITE, .local = piece * PIECE_BYTES, .remote = piece * PIECE_BYTES,
         .length = PIECE_BYTES);
    return NEXT_WC(end->send_cq).status;
}

/* One buffer, with a region on each device. */
static void connect_rails(struct end *ends[2])
{
    ends[0] = connect_end(END_ON(0, .impatient = true, .size = (size_t)PIECES * PIECE_BYTES));
    use_device(1);
    struct buffer *same = OWN(malloc(sizeof(*same)));
    *same = *ends[0]->buffer;
    same->mr = OWN(ibv_reg_mr(dev.pd, same->bytes, same->size, FULL_ACCESS));
    ends[1] = connect_end(END_ON(1, .buffer = same));
}

PAIR(a_transfer_fails_over_to_the_other_rail_and_back)
{
    struct end *ends[2];
    size_t piece = 0;

    connect_rails(ends);
    for (; initiator() && piece < PIECES / 2; piece++)
        CHECK_EQ(write_piece(ends[0], piece), IBV_WC_SUCCESS);
    set_rail("down");
    await_port(IBV_PORT_DOWN);
    if (initiator())
        CHECK_EQ(write_piece(ends[0], piece), IBV_WC_RETRY_EXC_ERR);
    for (; initiator() && piece < PIECES - 1; piece++)
        CHECK_EQ(write_piece(ends[1], piece), IBV_WC_SUCCESS);
    use_device(1);
    EXPECT_NO_EVENT();

    MEET();
    set_rail("up");
    await_port(IBV_PORT_ACTIVE);
    ends[0]->options.impatient = false;
    reconnect(ends[0]);
    if (initiator())
        CHECK_EQ(write_piece(ends[0], piece), IBV_WC_SUCCESS);
    MEET();
    if (target())
        expect_from_peer(ends[0], 0, (size_t)PIECES * PIECE_BYTES, 0);
}

PAIR(a_cut_that_is_mended_in_time_loses_nothing)
{
    struct end *end = CONNECT();

    CHECK_ALIVE(end);
    MEET();
    set_rail("down");
    await_port(IBV_PORT_DOWN);
    if (initiator()) {
        POST(end, RDMA_WRITE, .id = 1, .length = PIECE_BYTES);
        EXPECT_EMPTY(end->send_cq);
    }
    MEET();
    set_rail("up");
    await_port(IBV_PORT_ACTIVE);
    if (initiator())
        EXPECT_WC(end->send_cq, 1, SUCCESS);
    MEET();
    if (target())
        expect_from_peer(end, 0, PIECE_BYTES, 0);
}

/* Its peer's port is up, and would take them. */
SOLO(nothing_leaves_by_a_port_that_is_down)
{
    struct end *reliable = END_ON(0, .impatient = true);
    struct end *datagrams = END_ON(0, .type = IBV_QPT_UD);
    struct end *receiver = END_ON(1, .type = IBV_QPT_UD);

    only_local_link();
    join_across(reliable, END_ON(1));
    join_across(datagrams, receiver);
    POST_RECV(receiver, 1, 0, KIB);
    PERFORM(reliable, RDMA_WRITE);
    set_rail("down");
    await_port(IBV_PORT_DOWN);
    PERFORM(datagrams, SEND);
    PERFORM_FAILS(reliable, RETRY_EXC_ERR, RDMA_WRITE, .length = 8);
    EXPECT_EMPTY(receiver->recv_cq);
    set_rail("up");
    await_port(IBV_PORT_ACTIVE);
}

PAIR(the_rest_of_a_message_does_not_leave_either)
{
    only_local_link();
    use_device(rank);
    struct end *end = CONNECT(.impatient = true, .size = 4 * MIB);

    CHECK_ALIVE(end);
    if (target())
        POST_RECV(end, 1, 0, 2 * MIB);
    MEET();
    if (initiator()) {
        /* With two buffers, it cannot be fetched in one piece. */
        struct ibv_sge halves[] = {sge_of(end->buffer, 0, MIB), sge_of(end->buffer, MIB, MIB)};

        stop_peer();
        POST(end, SEND, .id = 2, .list = halves, .count = 2);
        set_rail("down");
        await_port(IBV_PORT_DOWN);
        continue_peer();
        EXPECT_WC(end->send_cq, 2, RETRY_EXC_ERR);
        set_rail("up");
        await_port(IBV_PORT_ACTIVE);
    }
    MEET();
    CHECK_OK(set_state(end, IBV_QPS_ERR));
    if (target())
        EXPECT_WC(end->recv_cq, 1, WR_FLUSH_ERR);
    accept_bytes(end->buffer, 0, 2 * MIB);
}

SOLO(a_qp_can_be_aimed_at_an_interface_that_is_switched_off)
{
    struct end *off = END_ON(0);
    struct end *on = END_ON(1);

    set_rail("down");
    await_port(IBV_PORT_DOWN);
    on->peer = off->self;
    off->peer = on->self;
    use_device(1);
    advance(on, IBV_QPS_RTS);
    set_rail("up");
    await_port(IBV_PORT_ACTIVE);
    advance(off, IBV_QPS_RTS);
    PERFORM(on, RDMA_WRITE);
}
