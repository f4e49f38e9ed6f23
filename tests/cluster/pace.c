/* With --latency 20ms and --rate 100M. A busy machine only adds to times, so each has a floor. */
#include "support.h"

#define LATENCY_NS (20 * AR_MS)
#define BYTE_NS 80

static uint64_t time_of(struct end *end, const struct request *request)
{
    const uint64_t start_ns = ar_now_ns();

    AT(perform(end, request, IBV_WC_SUCCESS));
    return ar_now_ns() - start_ns;
}

PAIR(a_message_takes_the_latency_and_its_completion_twice_that)
{
    struct end *end = CONNECT();

    POST_RECV(end, 1, 0, 8);
    const uint64_t start_ns = exchange_number(ar_now_ns());
    if (initiator()) {
        const uint64_t posted_ns = ar_now_ns();

        CHECK(time_of(end, REQUEST(SEND, .length = 8)) >= 2 * LATENCY_NS);
        exchange_number(posted_ns);
        CHECK(time_of(end, REQUEST(RDMA_READ, .length = 8)) >= 2 * LATENCY_NS);
        accept_bytes(end->buffer, 0, 8);
    } else {
        EXPECT_MESSAGE(end, 1, 0, 8, 0);

        const uint64_t arrived_ns = ar_now_ns();
        CHECK(arrived_ns >= ar_max(start_ns, exchange_number(0)) + LATENCY_NS);
    }
}

/* One after the other they would take longer than the case may. */
PAIR(requests_are_under_way_side_by_side)
{
    enum {
        COUNT = 4000
    };
    struct end *end = CONNECT(.depth = COUNT);

    for (uint64_t id = 0; initiator() && id < COUNT; id++)
        POST(end, RDMA_WRITE, .id = id, .local = id, .remote = id, .length = 1,
             .unsignaled = id % 4 != 3);
    for (uint64_t id = 3; initiator() && id < COUNT; id += 4)
        EXPECT_WC(end->send_cq, id, SUCCESS);
    MEET();
    if (target())
        expect_from_peer(end, 0, COUNT, 0);
}

PAIR(an_error_comes_after_the_completions_before_it)
{
    struct end *end = CONNECT();

    if (initiator()) {
        POST(end, RDMA_WRITE, .id = 1, .length = 8);
        POST(end, RDMA_WRITE, .id = 2, .length = 8, .rkey = BAD_KEY);
        POST(end, RDMA_WRITE, .id = 3, .length = 16);
        EXPECT_WC(end->send_cq, 1, SUCCESS);
        EXPECT_WC(end->send_cq, 2, REM_ACCESS_ERR);
        EXPECT_WC(end->send_cq, 3, WR_FLUSH_ERR);
    } else {
        EXPECT_EVENT(IBV_EVENT_QP_ACCESS_ERR, end->qp);
        expect_from_peer(end, 0, 8, 0);
    }
}

/* With a fault that fails the second write. */
PAIR(faulty_requests_do_not_take_earlier_ones_along)
{
    struct end *end = CONNECT();

    if (initiator()) {
        POST(end, RDMA_WRITE, .id = 1, .length = 0);
        POST(end, RDMA_WRITE, .id = 2, .length = 0);
        EXPECT_WC(end->send_cq, 1, SUCCESS);
        EXPECT_WC(end->send_cq, 2, RETRY_EXC_ERR);
    }
}

PAIR(a_request_completes_before_its_answer)
{
    struct ibv_cq *cq = OWN(ibv_create_cq(dev.context, 8, NULL, NULL, 0));
    struct end *end = CONNECT(.send_cq = cq, .recv_cq = cq);

    for (uint64_t id = 0; id < 40; id += 2) {
        POST_RECV(end, id + 1, 100, 8);
        if (initiator()) {
            POST(end, SEND, .id = id, .length = 8);
            EXPECT_WC(end->send_cq, id, SUCCESS);
        }
        EXPECT_MESSAGE(end, id + 1, 100, 8, 0);
        if (target())
            POST(end, SEND, .id = id, .length = 8, .unsignaled = true);
    }
    MEET();
}

PAIR(a_fenced_request_sets_out_only_after_the_answer)
{
    struct end *end = CONNECT();
    const uint64_t start_ns = ar_now_ns();

    if (initiator()) {
        POST(end, RDMA_READ, .length = 0, .unsignaled = true);
        PERFORM(end, RDMA_WRITE, .length = 0, .flags = IBV_SEND_FENCE);
        CHECK(ar_now_ns() - start_ns >= 4 * LATENCY_NS);
    }
}

/* Its ACK left before whatever told the program to stop. */
PAIR(a_request_that_has_arrived_is_not_flushed)
{
    struct end *end = CONNECT();

    if (initiator()) {
        POST(end, RDMA_WRITE, .id = 1, .length = 8);
        AWAIT(counter("sent_requests") > 0);
        CHECK_OK(set_state(end, IBV_QPS_ERR));
        EXPECT_WC(end->send_cq, 1, SUCCESS);
    }
    MEET();
    if (target())
        expect_from_peer(end, 0, 8, 0);
}

PAIR(a_program_that_sleeps_is_woken_only_for_the_completion)
{
    struct ibv_comp_channel *events = OWN(ibv_create_comp_channel(dev.context));
    struct end *end = CONNECT(.channel = events);
    struct ibv_cq *cq;
    struct ibv_wc wc;
    void *context;

    for (uint64_t id = 0; id < 3; id++) {
        if (target()) {
            POST_RECV(end, id, 0, 8);
            EXPECT_MESSAGE(end, id, 0, 8, 0);
            continue;
        }

        const uint64_t start_ns = ar_now_ns();
        CHECK_OK(ibv_req_notify_cq(end->send_cq, 0));
        POST(end, SEND, .id = id, .length = 8);
        CHECK(is_readable(events->fd, PATIENCE_MS));
        CHECK(ar_now_ns() - start_ns >= 2 * LATENCY_NS);
        CHECK_OK(ibv_get_cq_event(events, &cq, &context));
        ibv_ack_cq_events(cq, 1);
        CHECK(poll_one(cq, &wc) && wc.wr_id == id && !wc.status);
    }
}

PAIR(writes_and_reads_take_the_time_of_their_bytes)
{
    struct end *end = CONNECT(.size = 2 * MIB);

    if (initiator()) {
        CHECK(time_of(end, REQUEST(RDMA_WRITE, .length = MIB)) >= MIB * BYTE_NS + 2 * LATENCY_NS);
        CHECK(time_of(end, REQUEST(RDMA_READ, .local = MIB, .remote = MIB, .length = MIB)) >=
              MIB * BYTE_NS + 2 * LATENCY_NS);
    }
    MEET();
    expect_from_peer(end, initiator() ? MIB : 0, MIB, initiator() ? MIB : 0);
}
