/* Every byte of sends, writes and reads, at odd sizes and alignments, and in lists. */
#include "harness/harness.h"

#define AREA (320 * KIB) /* sources lie in a buffer's first area, destinations in its second */

static const size_t sizes[] = {0,    1,    2,    3,    7,     8,     9,     15,    16,     17,
                               31,   32,   33,   39,   40,    41,    47,    48,    49,     63,
                               64,   65,   127,  129,  255,   257,   1023,  1024,  1025,   4095,
                               4096, 4097, 8193, 9001, 16385, 32767, 65536, 65537, 131073, 300007};

struct move {
    size_t from;
    size_t to;
    size_t length;
};

static size_t largest_message(const struct end *end)
{
    return end->options.type == IBV_QPT_UD ? (size_t)128 << dev.port.active_mtu : AREA;
}

static bool is_send(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

static bool has_immediate(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static void read_one(struct end *end, struct move move)
{
    const struct ibv_wc wc =
        PERFORM(end, RDMA_READ, .local = move.to, .remote = move.from, .length = move.length);

    CHECK_EQ(wc.byte_len, move.length);
    expect_from_peer(end, move.to, move.length, move.from);
    VERIFY_RANGE(end->buffer, move.to - 64, move.length + 128);
}

static void push_one(struct end *end, enum ibv_wr_opcode opcode, unsigned flags, struct move move)
{
    MEET();
    AT(perform(end,
               &(struct request){.opcode = opcode,
                                 .id = move.from,
                                 .local = move.from,
                                 .remote = move.to,
                                 .length = move.length,
                                 .flags = flags,
                                 .immediate = ~(uint32_t)move.to},
               IBV_WC_SUCCESS));
    /* An unreliable write completes before it arrives, but a later send arrives after it. */
    if (opcode == IBV_WR_RDMA_WRITE && end->options.type == IBV_QPT_UC)
        PERFORM(end, SEND, .length = 0);
    else if (opcode == IBV_WR_RDMA_WRITE)
        MEET();
}

static void take_one(struct end *end, enum ibv_wr_opcode opcode, struct move move)
{
    struct ibv_wc wc = {0};

    if (is_send(opcode))
        POST_RECV(end, move.to, move.to, end->header + move.length + move.from % 3 * 5);
    else if (has_immediate(opcode) || end->options.type == IBV_QPT_UC)
        POST_RECV(end, move.to, 0, 0);
    MEET();
    if (is_send(opcode)) {
        wc = EXPECT_MESSAGE(end, move.to, move.to, move.length, move.from);
    } else if (has_immediate(opcode)) {
        wc = EXPECT_WC(end->recv_cq, move.to, SUCCESS);
        CHECK_EQ(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
        CHECK_EQ(wc.byte_len, move.length);
    } else if (end->options.type == IBV_QPT_UC) {
        EXPECT_MESSAGE(end, move.to, 0, 0, 0);
    } else {
        MEET();
    }
    CHECK_EQ(wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV),
             has_immediate(opcode) ? IBV_WC_WITH_IMM : 0);
    if (has_immediate(opcode))
        CHECK_EQ(wc.imm_data, ~(uint32_t)move.to);
    expect_from_peer(end, move.to + end->header, move.length, move.from);
    VERIFY_RANGE(end->buffer, move.to - 64, move.length + 192);
}

static void move_one(struct end *end, enum ibv_wr_opcode opcode, unsigned flags, struct move move)
{
    note("%zu bytes from %zu to %zu", move.length, move.from, move.to);
    if (opcode == IBV_WR_RDMA_READ && initiator())
        read_one(end, move);
    else if (opcode != IBV_WR_RDMA_READ && initiator())
        push_one(end, opcode, flags, move);
    else if (opcode != IBV_WR_RDMA_READ)
        take_one(end, opcode, move);
}

static void sweep(enum ibv_qp_type type, enum ibv_wr_opcode opcode, unsigned flags)
{
    struct end *end = CONNECT(.type = type, .size = 2 * AREA);
    const size_t largest = flags & IBV_SEND_INLINE ? MAX_INLINE : largest_message(end);
    uint64_t random = test_seed() + opcode;

    for (size_t i = 0; i < ar_countof(sizes); i++) {
        const size_t from = draw_below(&random, 8 * KIB);
        const size_t to = AREA + draw_below(&random, 8 * KIB);

        move_one(end, opcode, flags, (struct move){from, to, ar_min(sizes[i], largest)});
        if (sizes[i] >= largest)
            break;
    }
}

#define SWEEP(title, type, opcode, flags)              \
    PAIR(title)                                        \
    {                                                  \
        sweep(IBV_QPT_##type, IBV_WR_##opcode, flags); \
    }

SWEEP(rc_send, RC, SEND, 0)
SWEEP(rc_send_with_immediate, RC, SEND_WITH_IMM, 0)
SWEEP(rc_send_inline, RC, SEND, IBV_SEND_INLINE)
SWEEP(rc_write, RC, RDMA_WRITE, 0)
SWEEP(rc_write_with_immediate, RC, RDMA_WRITE_WITH_IMM, 0)
SWEEP(rc_write_inline, RC, RDMA_WRITE, IBV_SEND_INLINE)
SWEEP(rc_read, RC, RDMA_READ, 0)
SWEEP(uc_send, UC, SEND, 0)
SWEEP(uc_send_with_immediate, UC, SEND_WITH_IMM, 0)
SWEEP(uc_send_inline_with_immediate, UC, SEND_WITH_IMM, IBV_SEND_INLINE)
SWEEP(uc_write, UC, RDMA_WRITE, 0)
SWEEP(uc_write_with_immediate, UC, RDMA_WRITE_WITH_IMM, 0)
SWEEP(ud_send, UD, SEND, 0)
SWEEP(ud_send_with_immediate, UD, SEND_WITH_IMM, 0)
SWEEP(ud_send_inline, UD, SEND, IBV_SEND_INLINE)

PAIR(requests_take_the_forced_way)
{
    static const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};

    if (!way_counter())
        skip("no way is forced");
    struct end *end = CONNECT(.size = 2 * AREA);
    warm_up(end);
    for (size_t i = 0; i < 8; i++) {
        const uint64_t before = counter(way_counter());

        move_one(end, opcodes[i % 2], 0, (struct move){i, AREA + i, (size_t)8 << 2 * i});
        if (initiator())
            CHECK_EQ(counter(way_counter()) - before, 1);
    }
}

PAIR(megabytes_at_once)
{
    const size_t length = 5 * MIB + 3;
    struct end *end = CONNECT(.size = 11 * MIB);

    move_one(end, IBV_WR_SEND, 0, (struct move){1, length + 100, length});
    move_one(end, IBV_WR_RDMA_WRITE, 0, (struct move){2, length + 203, length});
    move_one(end, IBV_WR_RDMA_READ, 0, (struct move){3, length + 301, length});
}

/* Cuts `length` bytes into pieces that lie in reverse order, with gaps, from `base` on. */
static void cut(struct end *end, uint64_t *random, size_t base, size_t length, size_t offsets[],
                struct ibv_sge list[])
{
    size_t place = base + length + (size_t)MAX_SGE * 32;

    for (size_t i = 0; i < MAX_SGE; i++) {
        const size_t later = MAX_SGE - 1 - i;
        const size_t piece = later ? 1 + draw_below(random, length - later) : length;

        length -= piece;
        place -= piece + draw_below(random, 32);
        offsets[i] = place;
        list[i] = sge_of(end->buffer, place, piece);
    }
}

/* Writes what a peer's list holds, end to end. */
static void gather(const struct end *end, const size_t offsets[], const struct ibv_sge list[],
                   uint8_t *bytes)
{
    for (size_t i = 0; i < MAX_SGE; bytes += list[i++].length)
        write_pattern(bytes, list[i].length, end->peer.memory.seed, offsets[i]);
}

static void expect_scattered(struct end *end, const size_t offsets[], const struct ibv_sge list[],
                             const uint8_t *bytes)
{
    for (size_t i = 0; i < MAX_SGE; bytes += list[i++].length)
        memcpy(end->buffer->shadow + offsets[i], bytes, list[i].length);
    VERIFY(end->buffer);
}

static void move_lists(struct end *end, uint64_t *random, size_t length, unsigned flags)
{
    static uint8_t message[AREA];
    struct ibv_sge from[MAX_SGE];
    struct ibv_sge to[MAX_SGE];
    size_t from_offsets[MAX_SGE];
    size_t to_offsets[MAX_SGE];

    note("%zu bytes", length);
    cut(end, random, 0, length, from_offsets, from);
    cut(end, random, AREA, length, to_offsets, to);
    if (initiator()) {
        MEET();
        PERFORM(end, RDMA_WRITE, .list = from, .count = MAX_SGE, .remote = 2 * AREA,
                .flags = flags);
        PERFORM(end, SEND, .list = from, .count = MAX_SGE, .flags = flags);
        PERFORM(end, RDMA_READ, .list = to, .count = MAX_SGE, .remote = 5);
        write_pattern(message, length, end->peer.memory.seed, 5);
    } else {
        CHECK_OK(post_recv_list(end, 1, to, MAX_SGE));
        MEET();
        CHECK_EQ(EXPECT_WC(end->recv_cq, 1, SUCCESS).byte_len, length);
        gather(end, from_offsets, from, message);
        memcpy(end->buffer->shadow + 2 * AREA, message, length);
    }
    expect_scattered(end, to_offsets, to, message);
}

PAIR(scatter_and_gather)
{
    struct end *end = CONNECT(.size = 3 * AREA);
    uint64_t random = test_seed();

    for (size_t i = 4; i < ar_countof(sizes); i += 2) {
        move_lists(end, &random, sizes[i], 0);
        if (sizes[i] <= MAX_INLINE)
            move_lists(end, &random, sizes[i], IBV_SEND_INLINE);
    }
}

PAIR(longest_lists_over_many_regions)
{
    enum {
        MOST = 64,
        PIECE = 101
    };
    const int count = (int)ar_min(ar_min(dev.limits.max_sge, dev.limits.max_sge_rd), MOST);
    struct end *end = CONNECT(.sge = (uint32_t)count);
    struct buffer *parts[MOST];
    struct ibv_sge list[MOST];

    for (int i = 0; i < count; i++) {
        parts[i] = new_buffer(PIECE + 1);
        list[i] = sge_of(parts[i], 1, PIECE);
        expect_bytes(parts[i], 1, PIECE, target() ? end->buffer->seed : end->peer.memory.seed,
                     (size_t)i * PIECE);
    }
    if (target())
        CHECK_OK(post_recv_list(end, 1, list, count));
    MEET();
    if (initiator()) {
        PERFORM(end, RDMA_READ, .list = list, .count = count);
        PERFORM(end, SEND, .list = list, .count = count);
    } else {
        CHECK_EQ(EXPECT_WC(end->recv_cq, 1, SUCCESS).byte_len, count * PIECE);
    }
}

PAIR(short_message_leaves_the_rest_of_a_list)
{
    struct end *end = CONNECT();
    struct ibv_sge list[] = {sge_of(end->buffer, 900, 10), sge_of(end->buffer, 500, 100),
                             sge_of(end->buffer, 100, 100)};

    if (initiator()) {
        PERFORM(end, SEND, .length = 25);
        return;
    }
    CHECK_OK(post_recv_list(end, 1, list, 3));
    CHECK_EQ(EXPECT_WC(end->recv_cq, 1, SUCCESS).byte_len, 25);
    expect_from_peer(end, 900, 10, 0);
    expect_from_peer(end, 500, 15, 10);
}

/* The first send finds no receive, and is sent again. */
PAIR(inline_requests_are_counted_once)
{
    struct end *end = CONNECT();

    only_anyrdma();
    warm_up(end);
    if (initiator()) {
        const uint64_t before = counter("inline_requests");
        struct ibv_sge list[] = {sge_of(end->buffer, 0, 5), sge_of(end->buffer, 5, 3)};

        POST(end, SEND, .id = 1, .length = 8, .flags = IBV_SEND_INLINE);
        sleep_us(QUIET_MS * 1000);
        MEET();
        EXPECT_WC(end->send_cq, 1, SUCCESS);
        for (unsigned flags = 0; flags <= IBV_SEND_INLINE; flags += IBV_SEND_INLINE) {
            PERFORM(end, SEND, .length = 8, .flags = flags);
            PERFORM(end, RDMA_WRITE, .list = list, .count = 2, .flags = flags);
            PERFORM(end, RDMA_WRITE, .length = 8, .flags = flags | IBV_SEND_FENCE);
            PERFORM(end, RDMA_WRITE, .length = 8, .flags = flags);
        }
        CHECK(counter("inline_requests") - before == 5);
    } else {
        MEET();
        for (size_t i = 1; i <= 3; i++) {
            POST_RECV(end, i, i * KIB, 8);
            EXPECT_MESSAGE(end, i, i * KIB, 8, 0);
        }
        expect_from_peer(end, 0, 8, 0);
    }
    MEET();
}

PAIR(inline_data_is_copied_at_once_and_needs_no_key)
{
    struct end *end = CONNECT();
    uint8_t bytes[MAX_INLINE];
    struct ibv_sge sge = {(uintptr_t)bytes, sizeof(bytes), 0xbad};

    if (initiator()) {
        /* With no receive posted yet, the device has to send it again later. */
        write_pattern(bytes, sizeof(bytes), end->buffer->seed, 7);
        POST(end, SEND, .id = 1, .list = &sge, .count = 1, .flags = IBV_SEND_INLINE);
        explicit_bzero(bytes, sizeof(bytes));
        MEET();
        EXPECT_WC(end->send_cq, 1, SUCCESS);
    } else {
        MEET();
        POST_RECV(end, 2, 0, MAX_INLINE);
        EXPECT_MESSAGE(end, 2, 0, MAX_INLINE, 7);
    }
}

PAIR(empty_write_and_read_check_no_key)
{
    struct end *end = CONNECT();

    if (initiator()) {
        end->peer.memory.addr = 0;
        PERFORM(end, RDMA_WRITE, .rkey = 0xbad);
        PERFORM(end, RDMA_READ, .rkey = 0xbad);
    }
}

PAIR(region_that_starts_and_ends_inside_pages)
{
    const size_t size = 5 * dev.page + 77;
    struct buffer *buffer = buffer_over(map_pages(8 * dev.page) + 1001, size, 1000);
    const size_t first_whole = dev.page - 1001;
    const struct move moves[] = {
        {0, 0, size},
        {9, first_whole - 1, 2},
        {5, first_whole, 4 * dev.page},
        {3, first_whole + 1, 4 * dev.page},
        {1, size - 1, 1},
    };

    register_buffer(buffer, FULL_ACCESS);
    struct end *end = CONNECT(.buffer = buffer);
    for (size_t i = 0; i < ar_countof(moves); i++) {
        if (initiator())
            PERFORM(end, RDMA_WRITE, .local = moves[i].from, .remote = moves[i].to,
                    .length = moves[i].length);
        else
            expect_from_peer(end, moves[i].to, moves[i].length, moves[i].from);
        MEET();
        VERIFY(buffer);
        MEET();
    }
}

PAIR(both_directions_with_full_queues)
{
    enum {
        SLOT = 3000,
        ROUNDS = 20
    };
    struct end *end = CONNECT(.size = 2 * AREA);

    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < DEPTH; i++)
            POST_RECV(end, i, AREA + i * SLOT, SLOT);
        for (size_t i = 0; i < DEPTH; i++)
            POST(end, SEND, .id = i, .local = round + i, .length = (round * 131 + i * i) % SLOT);
        for (size_t i = 0; i < DEPTH; i++)
            EXPECT_MESSAGE(end, i, AREA + i * SLOT, (round * 131 + i * i) % SLOT, round + i);
        for (size_t i = 0; i < DEPTH; i++)
            EXPECT_WC(end->send_cq, i, SUCCESS);
    }
}

static void move_within_process(struct end *from, struct end *to)
{
    join_ends(from, to);
    for (size_t i = 0; i < ar_countof(sizes); i += 3) {
        note("%zu bytes", sizes[i]);
        POST_RECV(to, i, AREA + 1, sizes[i]);
        PERFORM(from, SEND, .local = i, .length = sizes[i]);
        EXPECT_MESSAGE(to, i, AREA + 1, sizes[i], i);
        PERFORM(from, RDMA_WRITE, .local = i + 1, .remote = AREA + 2, .length = sizes[i]);
        expect_from_peer(to, AREA + 2, sizes[i], i + 1);
        VERIFY(to->buffer);
        PERFORM(from, RDMA_READ, .local = AREA + 3, .remote = i + 2, .length = sizes[i]);
        expect_from_peer(from, AREA + 3, sizes[i], i + 2);
        VERIFY(from->buffer);
    }
}

SOLO(qp_connected_to_itself)
{
    struct end *end = NEW_END(.size = 2 * AREA);

    move_within_process(end, end);
}

SOLO(two_contexts_of_one_process)
{
    struct end *from = NEW_END(.size = 2 * AREA);

    open_device();
    move_within_process(from, NEW_END(.size = 2 * AREA));
}
