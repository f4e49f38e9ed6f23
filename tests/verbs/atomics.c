/* Fetch-and-add, compare-and-swap and atomic write. */
#include "harness/harness.h"

#define WORD 4096 /* where the target keeps it */

static struct end *connect_with_word(uint64_t value)
{
    NEED(dev.limits.atomic_cap != IBV_ATOMIC_NONE, "atomics");
    struct end *end = NEW_END();

    store_word(end->buffer, WORD, value);
    return connect_end(end);
}

PAIR(fetch_and_add_wraps)
{
    struct end *end = connect_with_word(UINT64_MAX - 1);

    if (target()) {
        expect_word(end->buffer, WORD, 0x0102030405060706);
        return;
    }
    const struct ibv_wc wc =
        PERFORM(end, ATOMIC_FETCH_AND_ADD, .remote = WORD, .compare_add = 0x0102030405060708);
    CHECK_EQ(wc.byte_len, 8);
    expect_word(end->buffer, 0, UINT64_MAX - 1);
    /* Only the remote address has to be aligned. */
    PERFORM(end, ATOMIC_FETCH_AND_ADD, .local = 13, .remote = WORD);
    expect_word(end->buffer, 13, 0x0102030405060706);
}

PAIR(compare_and_swap_swaps_only_on_a_match)
{
    const uint64_t first = 0x1122334455667788;
    struct end *end = connect_with_word(first);

    if (target()) {
        expect_word(end->buffer, WORD, ~first);
        return;
    }
    PERFORM(end, ATOMIC_CMP_AND_SWP, .remote = WORD, .compare_add = (uint32_t)first, .swap = 1);
    PERFORM(end, ATOMIC_CMP_AND_SWP, .local = 8, .remote = WORD, .compare_add = first,
            .swap = ~first);
    PERFORM(end, ATOMIC_CMP_AND_SWP, .local = 16, .remote = WORD, .compare_add = first, .swap = 2);
    expect_word(end->buffer, 0, first);
    expect_word(end->buffer, 8, first);
    expect_word(end->buffer, 16, ~first);
}

PAIR(more_in_flight_than_max_rd_atomic)
{
    struct end *end = connect_with_word(100);

    if (target()) {
        expect_word(end->buffer, WORD, 100 + DEPTH);
        return;
    }
    for (size_t i = 0; i < DEPTH; i++) {
        POST(end, ATOMIC_FETCH_AND_ADD, .id = i, .local = 8 * i, .remote = WORD, .compare_add = 1);
        expect_word(end->buffer, 8 * i, 100 + i);
    }
    for (size_t i = 0; i < DEPTH; i++)
        EXPECT_WC(end->send_cq, i, SUCCESS);
}

/* Returns the sum of the values that it fetched. */
static uint64_t add_often(struct end *end, size_t times)
{
    uint64_t sum = 0;

    for (size_t done = 0; done < times; done += DEPTH) {
        for (size_t i = 0; i < DEPTH; i++)
            POST(end, ATOMIC_FETCH_AND_ADD, .local = 8 * i, .remote = WORD, .compare_add = 1,
                 .unsignaled = i + 1 < DEPTH);
        EXPECT_WC(end->send_cq, 0, SUCCESS);
        for (size_t i = 0; i < DEPTH; i++)
            sum += load_word(end->buffer, 8 * i);
    }
    accept_bytes(end->buffer, 0, sizeof(uint64_t) * DEPTH);
    return sum;
}

GROUP(four_processes_never_fetch_the_same_value, 4)
{
    const uint64_t each = UINT64_C(20) * DEPTH;
    const uint64_t total = 4 * each;
    struct end *own_end = NEW_END();

    store_word(own_end->buffer, WORD, 0);
    if (target()) {
        exchange_number(add_often(connect_end(own_end), each));
        return;
    }
    join_ends(own_end, own_end);
    for (int i = 1; i < 4; i++) {
        talk_to(i);
        CONNECT(.buffer = own_end->buffer);
    }
    uint64_t sum = add_often(own_end, each);
    for (int i = 1; i < 4; i++) {
        talk_to(i);
        sum += exchange_number(0);
    }
    CHECK_EQ(sum, total * (total - 1) / 2);
    expect_word(own_end->buffer, WORD, total);
}

PAIR(atomic_against_the_targets_cpu)
{
    const uint64_t times = UINT64_C(20) * DEPTH;
    uint64_t added = 0;

    NEED(dev.is_anyrdma || dev.limits.atomic_cap == IBV_ATOMIC_GLOB, "global atomics");
    struct end *end = connect_with_word(0);
    if (initiator()) {
        add_often(end, times);
        raise_flag(1);
        return;
    }
    UNTIL(peer_flag()) {
        for (int i = 0; i < 1000; i++, added++)
            __atomic_fetch_add((uint64_t *)(end->buffer->bytes + WORD), 1, __ATOMIC_RELAXED);
    }
    expect_word(end->buffer, WORD, times + added);
}

PAIR(misaligned_address_is_an_invalid_request)
{
    struct end *end = connect_with_word(0);

    if (initiator())
        PERFORM_FAILS(end, REM_INV_REQ_ERR, ATOMIC_FETCH_AND_ADD, .remote = WORD + 4,
                      .compare_add = 1);
}

static struct end *connect_for_atomic_write(void)
{
    dev.extended = true;
    return CONNECT(.more_ops = IBV_QP_EX_WITH_ATOMIC_WRITE);
}

PAIR(atomic_write_is_never_seen_in_part)
{
    const uint64_t ones = 0x0101010101010101;
    struct end *end = connect_for_atomic_write();

    store_word(end->buffer, WORD, 0);
    MEET();
    if (initiator()) {
        for (uint64_t i = 1; i <= 255; i++) {
            store_word(end->buffer, 0, i * ones);
            PERFORM(end, ATOMIC_WRITE, .remote = WORD, .length = 8);
        }
        return;
    }
    UNTIL(load_word(end->buffer, WORD) == UINT64_MAX) {
        for (int i = 0; i < 1000; i++)
            CHECK_EQ(load_word(end->buffer, WORD) % ones, 0);
    }
    expect_word(end->buffer, WORD, UINT64_MAX);
}

PAIR(atomic_write_needs_alignment_and_write_access)
{
    struct end *end = connect_for_atomic_write();

    if (initiator())
        PERFORM_FAILS(end, REM_INV_REQ_ERR, ATOMIC_WRITE, .remote = WORD + 1, .length = 8);
    reconnect(end);
    register_buffer(end->buffer, FULL_ACCESS & ~IBV_ACCESS_REMOTE_WRITE);
    share(end, remote_of(end->buffer));
    if (initiator())
        PERFORM_FAILS(end, REM_ACCESS_ERR, ATOMIC_WRITE, .remote = WORD, .length = 8);
}
