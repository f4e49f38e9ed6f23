/* The requests of one QP take effect in order, whichever way each travels. */
#include "harness/harness.h"

#define AREA (256 * KIB)

/* Sizes on both sides of every point at which a device might change its method. */
static size_t mixed_size(uint64_t *random)
{
    return 1 + draw_below(random, (size_t)8 << 3 * draw_below(random, 6) >> 1);
}

/* Its edge pages cannot be shared, so neighbouring requests take different ways. */
static struct end *connect_ragged(enum ibv_qp_type type)
{
    struct buffer *buffer = buffer_over(map_pages(4 * AREA) + 520, 3 * AREA, 520);

    register_buffer(buffer, FULL_ACCESS);
    return CONNECT(.type = type, .buffer = buffer);
}

static void overlap_writes(enum ibv_qp_type type)
{
    enum {
        BURST = 24
    };
    struct end *end = connect_ragged(type);
    uint64_t random = test_seed();

    for (size_t round = 0; round < 30; round++) {
        note("round %zu", round);
        if (target())
            POST_RECV(end, round, 0, 0);
        MEET();
        for (size_t i = 0; i < BURST; i++) {
            /* Nothing repeats what a UC QP loses when a socket overflows. */
            const size_t length =
                mixed_size(&random) % (type == IBV_QPT_UC && !dev.is_local ? 3000 : AREA);
            const size_t from = draw_below(&random, AREA);
            const size_t to = draw_below(&random, 2 * dev.page);

            if (initiator())
                POST(end, RDMA_WRITE, .local = from, .remote = to, .length = length,
                     .unsignaled = true);
            else
                expect_from_peer(end, to, length, from);
        }
        if (initiator())
            PERFORM(end, SEND, .id = round);
        else
            EXPECT_MESSAGE(end, round, 0, 0, 0);
        VERIFY(end->buffer);
    }
}

PAIR(rc_writes_are_whole_and_in_order_when_a_send_arrives)
{
    overlap_writes(IBV_QPT_RC);
}

PAIR(uc_writes_are_whole_and_in_order_when_a_send_arrives)
{
    overlap_writes(IBV_QPT_UC);
}

PAIR(read_sees_an_earlier_write)
{
    struct end *end = connect_ragged(IBV_QPT_RC);
    uint64_t random = test_seed();

    for (size_t i = 0; i < 100; i++) {
        const size_t length = mixed_size(&random);
        const size_t to = draw_below(&random, 2 * dev.page);
        const size_t tail = draw_below(&random, length);

        if (target()) {
            expect_from_peer(end, to, length, i);
            continue;
        }
        POST(end, RDMA_WRITE, .local = i, .remote = to, .length = length, .unsignaled = true);
        PERFORM(end, RDMA_READ, .local = 2 * AREA, .remote = to + tail, .length = length - tail);
        expect_bytes(end->buffer, 2 * AREA, length - tail, end->buffer->seed, i + tail);
        VERIFY_RANGE(end->buffer, 2 * AREA, length - tail);
    }
}

PAIR(atomic_sees_an_earlier_write)
{
    struct end *end = CONNECT(.size = 2 * AREA);

    for (size_t length = 8; length <= AREA; length *= 2) {
        uint64_t word = 0;

        write_pattern((uint8_t *)&word, 8, initiator() ? end->buffer->seed : end->peer.memory.seed,
                      length - 8);
        if (target()) {
            expect_from_peer(end, 0, length, 0);
            expect_word(end->buffer, length - 8, word + 5);
            continue;
        }
        POST(end, RDMA_WRITE, .length = length, .unsignaled = true);
        PERFORM(end, ATOMIC_FETCH_AND_ADD, .local = AREA, .remote = length - 8, .compare_add = 5);
        expect_word(end->buffer, AREA, word);
        VERIFY_RANGE(end->buffer, AREA, 8);
    }
}

PAIR(write_does_not_overtake_a_send_that_waits_for_a_receive)
{
    struct end *end = CONNECT();

    warm_up(end);
    if (initiator()) {
        POST(end, SEND, .id = 1, .local = 100, .length = 64);
        POST(end, RDMA_WRITE, .id = 2, .local = 200, .remote = 32, .length = 40 * KIB);
        EXPECT_EMPTY(end->send_cq);
        MEET();
        EXPECT_WC(end->send_cq, 1, SUCCESS);
        EXPECT_WC(end->send_cq, 2, SUCCESS);
        return;
    }
    MEET();
    VERIFY(end->buffer);
    POST_RECV(end, 3, 0, 64);
    EXPECT_WC(end->recv_cq, 3, SUCCESS);
    expect_from_peer(end, 0, 32, 100);
    expect_from_peer(end, 32, 40 * KIB, 200);
}

PAIR(fence_waits_for_reads)
{
    struct end *end = CONNECT(.size = 3 * AREA);

    for (size_t length = 3; length < AREA; length *= 5) {
        if (target()) {
            expect_bytes(end->buffer, 2 * AREA, length, end->buffer->seed, length);
            continue;
        }
        /* The write carries what the read brings. */
        POST(end, RDMA_READ, .remote = length, .length = length, .unsignaled = true);
        PERFORM(end, RDMA_WRITE, .remote = 2 * AREA, .length = length, .flags = IBV_SEND_FENCE);
        expect_from_peer(end, 0, length, length);
    }
}

PAIR(fenced_write_does_not_change_what_a_read_brings)
{
    struct end *end = CONNECT(.size = 2 * AREA);

    warm_up(end);
    if (target()) {
        expect_from_peer(end, AREA - 8, 8, AREA);
        return;
    }
    POST(end, RDMA_READ, .length = AREA, .unsignaled = true);
    PERFORM(end, RDMA_WRITE, .local = AREA, .remote = AREA - 8, .length = 8,
            .flags = IBV_SEND_FENCE);
    expect_from_peer(end, 0, AREA, 0);
}

static void watch_last_byte(const struct buffer *buffer, size_t length, uint8_t value)
{
    const uint8_t *last = buffer->bytes + length - 1;
    bool seen = false;

    UNTIL(seen) {
        for (int i = 0; i < 20000 && !seen; i++)
            seen = __atomic_load_n(last, __ATOMIC_ACQUIRE) == value;
    }
    /* Backwards, to look first at what a copy in either direction would leave late. */
    for (size_t i = 0; i < ar_min(length, 256); i++)
        CHECK_EQ(__atomic_load_n(last - i, __ATOMIC_RELAXED), value);
    CHECK_EQ(buffer->bytes[0], value);
    memset(buffer->shadow, value, length);
    VERIFY_RANGE(buffer, 0, length);
}

PAIR(last_byte_lands_last)
{
    static const size_t lengths[] = {2, 9, 17, 63, 200, 1000, 4097, 20000, AREA - 1};
    struct end *end = NEW_END(.size = AREA);

    only_anyrdma();
    memset(end->buffer->bytes, 0, AREA);
    connect_end(end);
    for (int round = 1; round < 200; round++) {
        const size_t length = lengths[round % ar_countof(lengths)];

        note("%zu bytes", length);
        if (target()) {
            raise_flag(round);
            watch_last_byte(end->buffer, length, (uint8_t)round);
            continue;
        }
        memset(end->buffer->bytes, round, length);
        AWAIT(peer_flag() == round);
        PERFORM(end, RDMA_WRITE, .length = length);
    }
    accept_bytes(end->buffer, 0, AREA);
}

PAIR(completions_come_in_the_order_of_posting)
{
    static const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE, IBV_WR_SEND,
                                                 IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_RDMA_WRITE};
    struct end *end = CONNECT(.size = 4 * AREA);
    uint64_t random = test_seed();

    for (size_t i = 0; i < DEPTH; i++) {
        const enum ibv_wr_opcode opcode = opcodes[i % ar_countof(opcodes)];
        const bool is_read = opcode == IBV_WR_RDMA_READ;
        const bool is_add = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
        const struct request request = {.opcode = opcode,
                                        .id = i,
                                        .local = is_read || is_add ? AREA : 0,
                                        .remote = is_read || is_add ? 0 : 2 * AREA,
                                        .length = is_add ? 8 : mixed_size(&random)};

        if (initiator())
            CHECK_OK(post(end, &request));
        else if (opcode == IBV_WR_SEND)
            POST_RECV(end, i, 2 * AREA, AREA);
        if (initiator() == (is_read || is_add))
            expect_from_peer(end, initiator() ? AREA : 2 * AREA, request.length, 0);
    }
    for (size_t i = 0; i < DEPTH; i++) {
        if (initiator())
            EXPECT_WC(end->send_cq, i, SUCCESS);
        else if (opcodes[i % ar_countof(opcodes)] == IBV_WR_SEND)
            EXPECT_WC(end->recv_cq, i, SUCCESS);
    }
}
