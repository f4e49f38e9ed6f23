/* Peers that are dead, absent, late or stopped. */
#include "harness/harness.h"

#define SIZE (256 * KIB)

static void expect_failure_then_flushes(struct end *end, enum ibv_wr_opcode opcode, size_t length)
{
    POST_RECV(end, 9, 0, 8);
    for (size_t i = 0; i < 3; i++)
        CHECK_OK(post(end, &(struct request){.opcode = opcode, .id = i, .length = length}));
    EXPECT_WC(end->send_cq, 0, RETRY_EXC_ERR);
    EXPECT_WC(end->send_cq, 1, WR_FLUSH_ERR);
    EXPECT_WC(end->send_cq, 2, WR_FLUSH_ERR);
    CHECK_EQ(state_of(end), IBV_QPS_ERR);
    EXPECT_WC(end->recv_cq, 9, WR_FLUSH_ERR);
}

PAIR(every_operation_to_a_killed_peer_fails)
{
    static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                                 IBV_WR_ATOMIC_FETCH_AND_ADD};
    struct end *ends[ar_countof(opcodes)];

    for (size_t i = 0; i < ar_countof(opcodes); i++) {
        ends[i] = CONNECT(.impatient = true);
        warm_up(ends[i]);
    }
    if (target())
        await_death();
    kill_peer();
    for (size_t i = 0; i < ar_countof(opcodes); i++) {
        note("opcode %d", opcodes[i]);
        expect_failure_then_flushes(ends[i], opcodes[i], 32 * KIB);
    }
}

PAIR(peer_dies_before_any_traffic)
{
    struct end *end = CONNECT(.impatient = true);

    if (target())
        await_death();
    kill_peer();
    EXPECT_EMPTY(end->send_cq);
    CHECK_EQ(state_of(end), IBV_QPS_RTS);
    expect_failure_then_flushes(end, IBV_WR_SEND, 8);
}

PAIR(peer_dies_before_the_connection_is_made)
{
    struct end *end = NEW_END(.impatient = true);

    swap_addresses(end);
    if (target())
        await_death();
    kill_peer();
    advance(end, IBV_QPS_RTS);
    expect_failure_then_flushes(end, IBV_WR_RDMA_WRITE, 8);
}

PAIR(peer_dies_while_a_send_waits_for_its_receive)
{
    struct end *end = CONNECT(.impatient = true);

    if (target())
        await_death();
    POST(end, SEND, .id = 1, .length = 8);
    EXPECT_EMPTY(end->send_cq);
    kill_peer();
    EXPECT_WC(end->send_cq, 1, RETRY_EXC_ERR);
}

PAIR(peer_replaces_itself_with_exec)
{
    struct end *end = CONNECT(.impatient = true);
    char path[64];
    char name[16] = "";

    warm_up(end);
    if (target()) {
        execlp("sleep", "sleep", "100", NULL);
        FAIL("cannot run sleep");
    }
    snprintf(path, sizeof(path), "/proc/%d/comm", peer_pid());
    UNTIL(strcmp(name, "sleep\n") == 0) {
        FILE *file = fopen(path, "re");

        CHECK(file && fgets(name, sizeof(name), file));
        fclose(file);
    }
    /* The kernel releases a device's files a little later. */
    while (!dev.is_anyrdma && post(end, REQUEST(RDMA_WRITE, .length = 0)) == 0 &&
           NEXT_WC(end->send_cq).status == IBV_WC_SUCCESS)
        continue;
    if (dev.is_anyrdma)
        expect_failure_then_flushes(end, IBV_WR_RDMA_WRITE, 32 * KIB);
    kill_peer();
}

PAIR(qp_that_was_destroyed_or_never_left_init)
{
    struct end *gone = CONNECT(.impatient = true);
    struct end *unready = NEW_END(.impatient = true);

    swap_addresses(unready);
    advance(unready, initiator() ? IBV_QPS_RTS : IBV_QPS_INIT);
    if (target())
        DESTROY(gone->qp);
    MEET();
    if (initiator()) {
        expect_failure_then_flushes(gone, IBV_WR_RDMA_WRITE, 8);
        expect_failure_then_flushes(unready, IBV_WR_RDMA_WRITE, 8);
    }
}

PAIR(qp_that_is_connected_to_another_takes_nothing)
{
    struct end *end = CONNECT();
    struct end *intruder = NEW_END(.impatient = true);

    /* A packet names no source QP; on the wire only the sequence number keeps it out. */
    only_local_link();
    if (initiator()) {
        intruder->peer = end->peer;
        advance(intruder, IBV_QPS_RTS);
        expect_failure_then_flushes(intruder, IBV_WR_RDMA_WRITE, 32 * KIB);
    }
    CHECK_ALIVE(end);
}

PAIR(late_peer_gets_what_was_sent_before_rtr)
{
    struct end *end = NEW_END();

    swap_addresses(end);
    advance(end, initiator() ? IBV_QPS_RTS : IBV_QPS_INIT);
    if (initiator()) {
        MEET();
        POST(end, RDMA_WRITE, .id = 1, .remote = 100, .length = 50);
        POST(end, SEND, .id = 2, .length = 60);
        EXPECT_EMPTY(end->send_cq);
        MEET();
        EXPECT_WC(end->send_cq, 1, SUCCESS);
        EXPECT_WC(end->send_cq, 2, SUCCESS);
        return;
    }
    POST_RECV(end, 3, 0, 60);
    MEET();
    MEET();
    VERIFY(end->buffer);
    advance(end, IBV_QPS_RTS);
    EXPECT_MESSAGE(end, 3, 0, 60, 0);
    expect_from_peer(end, 100, 50, 0);
}

PAIR(retries_last_as_long_as_asked)
{
    struct end *end = NEW_END();
    struct ibv_qp_attr attr;

    swap_addresses(end);
    if (target())
        return;
    advance(end, IBV_QPS_RTR);

    const int mask = transition(end, IBV_QPS_RTS, &attr);
    attr.timeout = 11;
    attr.retry_cnt = 3;
    CHECK_OK(ibv_modify_qp(end->qp, &attr, mask));

    const uint64_t start_ns = ar_now_ns();
    PERFORM_FAILS(end, RETRY_EXC_ERR, SEND, .length = 8);
    /* Only a lower bound, which a busy machine cannot break. */
    CHECK(ar_now_ns() - start_ns >= (UINT64_C(4096) << attr.timeout) * attr.retry_cnt);
}

PAIR(unreliable_sends_to_a_dead_peer_succeed)
{
    struct end *ends[] = {CONNECT(.type = IBV_QPT_UC), CONNECT(.type = IBV_QPT_UD)};

    CHECK_ALIVE(ends[0]);
    CHECK_ALIVE(ends[1]);
    if (target())
        await_death();
    kill_peer();
    for (size_t i = 0; i < 2000; i++)
        PERFORM(ends[i % 2], SEND, .length = 256);
    PERFORM(ends[0], RDMA_WRITE, .length = 32 * KIB);
    CHECK_EQ(state_of(ends[0]), IBV_QPS_RTS);
    CHECK_EQ(state_of(ends[1]), IBV_QPS_RTS);
}

PAIR(stopped_peer_causes_no_error)
{
    struct end *end = CONNECT(.size = 8 * SIZE, .impatient = true);

    only_local_link();
    if (target()) {
        POST_RECV(end, 1, 0, 4 * SIZE);
        MEET();
        EXPECT_MESSAGE(end, 1, 0, 4 * SIZE, 5);
        expect_from_peer(end, 4 * SIZE, SIZE, 0);
        return;
    }
    MEET();
    stop_peer();
    POST(end, RDMA_WRITE, .id = 1, .remote = 4 * SIZE, .length = SIZE);
    POST(end, SEND, .id = 2, .local = 5, .length = 4 * SIZE);
    sleep_us(50000); /* six times what the QP allows */
    continue_peer();
    EXPECT_WC(end->send_cq, 1, SUCCESS);
    EXPECT_WC(end->send_cq, 2, SUCCESS);
}

/* Each has CQs of its own, and so a word to say on the socket, which holds fewer. */
PAIR(stopped_peer_causes_no_error_on_hundreds_of_new_qps)
{
    struct end *first = CONNECT();
    struct end *ends[320];

    only_local_link();
    CHECK_ALIVE(first);
    for (size_t i = 0; i < ar_countof(ends); i++)
        ends[i] = CONNECT(.buffer = first->buffer, .depth = 1, .impatient = true);
    if (target())
        return;
    stop_peer();
    for (size_t i = 0; i < ar_countof(ends); i++)
        POST(ends[i], RDMA_WRITE, .id = i);
    sleep_us(50000);
    continue_peer();
    for (size_t i = 0; i < ar_countof(ends); i++)
        EXPECT_WC(ends[i]->send_cq, i, SUCCESS);
}

PAIR(stopped_peer_that_is_killed_fails_what_waited)
{
    struct end *end = CONNECT(.impatient = true);

    only_local_link();
    CHECK_ALIVE(end);
    if (target())
        await_death();
    stop_peer();
    POST(end, SEND, .id = 1, .length = 8);
    EXPECT_EMPTY(end->send_cq);
    kill_peer();
    EXPECT_WC(end->send_cq, 1, RETRY_EXC_ERR);
}

PAIR(datagrams_to_a_stopped_peer_complete_in_the_end)
{
    struct end *end = CONNECT(.type = IBV_QPT_UD);

    CHECK_ALIVE(end);
    if (target())
        await_death();
    stop_peer();
    for (size_t i = 0; i < 3000; i++)
        PERFORM(end, SEND, .length = 1024);
    kill_peer();
}

PAIR(teardown_does_not_wait_for_a_stopped_peer)
{
    struct end *end = CONNECT(.size = SIZE);

    warm_up(end);
    CHECK_ALIVE(end);
    if (target())
        await_death();
    stop_peer();
    POST(end, SEND, .length = SIZE);
    DESTROY(end->qp);
    DESTROY(end->buffer->mr);
    DESTROY(end->send_cq);
    kill_peer();
}

/* Sends and writes until the process is killed. */
static _Noreturn void babble(struct end *end)
{
    uint64_t random = test_seed() + (uint64_t)rank;

    for (;;) {
        const size_t length = 1 + draw_below(&random, (size_t)64 << 4 * draw_below(&random, 4));

        POST(end, RDMA_WRITE, .remote = 8 * SIZE, .length = length, .unsignaled = true);
        PERFORM(end, SEND, .length = length);
    }
}

struct hub {
    struct end *ends[MAX_PROCESSES];
    struct ibv_cq *cq;
};

/* Takes messages from anyone, until `count` have come from process `number`. */
static void serve_hub(struct hub *hub, int number, size_t count)
{
    while (count) {
        const struct ibv_wc wc = NEXT_WC(hub->cq);
        struct end *from = NULL;

        for (int i = 1; i < MAX_PROCESSES; i++)
            from = hub->ends[i]->qp->qp_num == wc.qp_num ? hub->ends[i] : from;
        CHECK(from);
        CHECK_EQ(wc.status, IBV_WC_SUCCESS);
        CHECK_PATTERN(from->buffer->bytes + wc.wr_id * SIZE, wc.byte_len, from->peer.memory.seed,
                      0);
        POST_RECV(from, wc.wr_id, wc.wr_id * SIZE, SIZE);
        count -= from == hub->ends[number];
    }
}

/* Each victim may take one receive with it: the one that its last message had begun to fill. */
static void harm_peers_of_a_shared_srq(void (*harm)(void))
{
    uint64_t random = test_seed();
    struct hub hub = {.cq = new_cq(DEPTH, NULL)};

    if (target()) {
        struct end *end = CONNECT(.size = SIZE);

        MEET();
        babble(end);
    }
    struct buffer *buffer = new_buffer(9 * SIZE);
    struct ibv_srq *srq = new_srq(8);
    for (int i = 1; i < MAX_PROCESSES; i++) {
        talk_to(i);
        hub.ends[i] = CONNECT(.buffer = buffer, .srq = srq, .recv_cq = hub.cq);
    }
    for (size_t i = 0; i < 8; i++)
        POST_RECV(hub.ends[1], i, i * SIZE, SIZE);
    talk_to(1);
    MEET();
    for (int i = 2; i < MAX_PROCESSES; i++) {
        talk_to(i);
        MEET();
        serve_hub(&hub, i, 3 + draw_below(&random, 10));
        harm();
        serve_hub(&hub, 1, 10);
    }
    for (int i = 1; i < MAX_PROCESSES; i++) {
        talk_to(i);
        kill_peer();
        DESTROY(hub.ends[i]->qp);
    }
    accept_bytes(buffer, 0, buffer->size);
}

GROUP(others_carry_on_when_senders_are_killed, MAX_PROCESSES)
{
    harm_peers_of_a_shared_srq(kill_peer);
}

GROUP(others_carry_on_when_senders_are_stopped, MAX_PROCESSES)
{
    harm_peers_of_a_shared_srq(stop_peer);
}

GROUP(targets_killed_with_work_in_flight, MAX_PROCESSES)
{
    static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};
    struct ibv_cq *cq = new_cq(4 * DEPTH, NULL);
    uint64_t random = test_seed();

    if (target()) {
        struct end *end = CONNECT(.size = SIZE);

        for (;;) {
            while (post_recv(end, 0, 0, SIZE) == 0)
                continue;
            NEXT_WC(end->recv_cq);
        }
    }
    for (int i = 1; i < MAX_PROCESSES; i++) {
        talk_to(i);
        struct end *end = CONNECT(.size = SIZE, .send_cq = cq, .impatient = true);
        struct request request = {.opcode = opcodes[i % 3], .length = SIZE};
        enum ibv_wc_status status = IBV_WC_SUCCESS;

        for (; request.id < 16; request.id++)
            CHECK_OK(post(end, &request));
        sleep_us(draw_below(&random, 1000));
        kill_peer();
        CHECK_OK(post(end, &request));
        for (uint64_t id = 0; id <= request.id; id++) {
            const struct ibv_wc wc = NEXT_WC(cq);

            CHECK_EQ(wc.wr_id, id);
            if (status != IBV_WC_SUCCESS)
                CHECK_EQ(wc.status, IBV_WC_WR_FLUSH_ERR);
            else if (wc.status != IBV_WC_SUCCESS)
                CHECK_EQ(status = wc.status, IBV_WC_RETRY_EXC_ERR);
        }
        CHECK_EQ(status, IBV_WC_RETRY_EXC_ERR);
        accept_bytes(end->buffer, 0, SIZE);
    }
}
