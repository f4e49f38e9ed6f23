/* The local link's ring, with both ends in one process. */
#include <stdlib.h>
#include <string.h>

#include "base/guard.h"
#include "link/local/ring.h"
#include "unit.h"

enum {
    ONE_LINE_BODY = AR_CACHE_LINE - sizeof(struct ar_record),
    THREADED_RECORDS = 20000,
};

/* Far enough before 2^32 that every line has been written by then, as in a real ring. */
#define NEAR_WRAP ((uint32_t)(-2 * AR_RING_LINES))

static struct ar_ring ring;
static struct ar_producer producer;
static struct ar_consumer consumer;

static void start_at(uint32_t position)
{
    memset(&ring, 0, sizeof(ring));
    producer = (struct ar_producer){
        .ring = &ring, .tail = position, .head = position, .dirty_until = position};
    consumer = ar_consumer_at(&ring, position);
}

/* The worst payload: each line is full of the stamp that it will be due `laps` laps later. */
static void make_body(char *body, uint32_t position, uint32_t bytes, uint32_t laps)
{
    for (uint32_t at = 0; at < bytes; at += 4) {
        const uint32_t line = (uint32_t)(sizeof(struct ar_record) + at) / AR_CACHE_LINE;
        const uint32_t stamp = position + line + laps * AR_RING_LINES + 1;

        memcpy(body + at, &stamp, ar_min(bytes - at, 4U));
    }
}

static void produce(uint32_t serial, uint32_t bytes)
{
    struct ar_record *record = ar_ring_reserve(&producer);

    record->header = (struct ar_header){.length = (uint16_t)bytes, .imm = serial};
    make_body(record->body, producer.tail, bytes, 1);
    ar_ring_commit(&producer, record, bytes);
}

/* False unless the next record is there, and is the one that produce() made of these. */
static bool consume(uint32_t serial, uint32_t bytes)
{
    const struct ar_record *record = ar_ring_peek(&consumer) ? consumer.next : NULL;
    static char expected[AR_FRAGMENT_BYTES];
    struct ar_header header;

    if (!record || !ar_record_read_header(record, &header) || header.imm != serial ||
        header.length != bytes)
        return false;
    make_body(expected, consumer.head, bytes, 1);
    ar_ring_consume(&consumer, bytes);
    return memcmp(record->body, expected, bytes) == 0;
}

static void pass_one(uint32_t serial, uint32_t bytes)
{
    assert_false(ar_ring_peek(&consumer));
    assert_true(ar_ring_has_room(&producer, bytes));
    produce(serial, bytes);
    assert_true(consume(serial, bytes));
    assert_true(ar_ring_release(&producer, consumer.head));
}

static uint32_t random_size(unsigned int *seed)
{
    const uint32_t most = rand_r(seed) % 16 ? 3 * AR_CACHE_LINE : AR_FRAGMENT_BYTES;

    return (uint32_t)rand_r(seed) % (most + 1);
}

static void a_record_is_unseen_until_it_is_committed(void **state)
{
    (void)state;
    start_at(0);

    struct ar_record *record = ar_ring_reserve(&producer);
    record->header = (struct ar_header){.length = ONE_LINE_BODY};
    assert_false(ar_ring_peek(&consumer));
    ar_ring_commit(&producer, record, ONE_LINE_BODY);
    assert_true(ar_ring_peek(&consumer));
    assert_ptr_equal(consumer.next, record);
    assert_int_equal(producer.tail, 1);
    assert_int_equal(ar_record_lines(ONE_LINE_BODY + 1), 2);
}

static void positions_wrap_at_2_to_the_32(void **state)
{
    (void)state;
    for (unsigned int run = 0; run < 20; run++) {
        unsigned int seed = run;

        start_at(NEAR_WRAP);
        for (uint32_t serial = 0; producer.tail - NEAR_WRAP < 4 * AR_RING_LINES; serial++)
            pass_one(serial, run ? random_size(&seed) : 0);
        assert_in_range(consumer.head, 2 * AR_RING_LINES, 3 * AR_RING_LINES);
    }
    assert_true(ar_position_before(UINT32_MAX, 0));
    assert_false(ar_position_before(0, UINT32_MAX));
    assert_false(ar_position_before(7, 7));
}

static void a_full_ring_keeps_one_line_free_and_loses_nothing(void **state)
{
    uint32_t count = 0;

    (void)state;
    start_at(UINT32_MAX - 100);
    while (count <= AR_RING_LINES && ar_ring_has_room(&producer, 0))
        produce(count++, 0);
    assert_int_equal(count, AR_RING_LINES - 1);

    assert_true(consume(0, 0));
    assert_false(ar_ring_has_room(&producer, 0));
    assert_true(ar_ring_release(&producer, consumer.head));
    assert_true(ar_ring_has_room(&producer, ONE_LINE_BODY));
    assert_false(ar_ring_has_room(&producer, ONE_LINE_BODY + 1));
    for (uint32_t serial = 1; serial < count; serial++)
        assert_true(consume(serial, 0));
    assert_false(ar_ring_peek(&consumer));
}

static void the_largest_record_fits_the_margin(void **state)
{
    const uint32_t lines = ar_record_lines(sizeof(struct ar_reference) + AR_FRAGMENT_BYTES);

    (void)state;
    start_at(AR_RING_LINES - 1);
    assert_true((char *)ar_ring_reserve(&producer) + (size_t)lines * AR_CACHE_LINE <=
                (char *)(&ring + 1));
    pass_one(0, AR_FRAGMENT_BYTES);
    pass_one(1, 0);
}

static void old_payload_does_not_pass_for_a_stamp(void **state)
{
    (void)state;
    start_at(0);
    pass_one(0, AR_FRAGMENT_BYTES);
    assert_int_equal(ar_ring_at(&ring, 1)->stamp, AR_RING_LINES + 2);
    while (producer.tail < 2 * AR_RING_LINES)
        pass_one(producer.tail, 0);
}

static void an_abandoned_payload_does_not_pass_for_a_stamp(void **state)
{
    (void)state;
    start_at(0);
    make_body(ar_ring_reserve(&producer)->body, 0, AR_FRAGMENT_BYTES, 0);
    ar_ring_abandon(&producer);
    assert_int_equal(ar_ring_at(&ring, 1)->stamp, 2);
    while (producer.tail < AR_RING_LINES)
        pass_one(producer.tail, 0);
}

static void old_and_impossible_heads_are_ignored(void **state)
{
    const uint32_t start = UINT32_MAX - 4;
    const uint32_t bad[] = {start, start - 1, start + 11, start + AR_RING_LINES, start + INT32_MAX};

    (void)state;
    start_at(start);
    assert_false(ar_ring_release(&producer, start + 1));
    for (uint32_t serial = 0; serial < 10; serial++)
        produce(serial, 0);
    for (size_t i = 0; i < ar_countof(bad); i++) {
        assert_false(ar_ring_release(&producer, bad[i]));
        assert_int_equal(producer.head, start);
    }
    assert_true(ar_ring_release(&producer, start + 7));
    assert_false(ar_ring_release(&producer, start + 6));
    assert_true(ar_ring_release(&producer, start + 10));
    assert_int_equal(producer.head, producer.tail);
}

static void a_header_is_refused_if_its_body_could_leave_the_ring(void **state)
{
    struct ar_record *last = ar_ring_at(&ring, AR_RING_LINES - 1);
    const size_t room = (size_t)((char *)(&ring + 1) - last->body);
    struct ar_header header;

    (void)state;
    for (uint32_t length = 0; length <= UINT16_MAX; length++) {
        last->header.length = (uint16_t)length;
        if (ar_record_read_header(last, &header))
            assert_true(length <= room);
        else
            assert_true(length > sizeof(struct ar_reference) + AR_FRAGMENT_BYTES);
        assert_int_equal(header.length, length);
    }
}

static _Atomic uint32_t published_head;
static _Atomic bool consumer_left;

static void *produce_all(void *unused)
{
    unsigned int seed = 1;

    for (uint32_t serial = 0; serial < THREADED_RECORDS; serial++) {
        const uint32_t bytes = random_size(&seed);

        for (uint32_t round = 0; !ar_ring_has_room(&producer, bytes); ar_backoff(&round)) {
            if (consumer_left)
                return unused;
            ar_ring_release(&producer, published_head);
        }
        produce(serial, bytes);
    }
    return unused;
}

static void two_threads_pass_every_record_whole_and_in_order(void **state)
{
    unsigned int seed = 1;
    uint32_t serial = 0;

    (void)state;
    start_at(NEAR_WRAP);
    published_head = NEAR_WRAP;

    const pthread_t thread = start_thread(produce_all, NULL);
    for (; serial < THREADED_RECORDS; serial++) {
        for (uint32_t round = 0; !ar_ring_peek(&consumer);)
            ar_backoff(&round);
        if (!consume(serial, random_size(&seed)))
            break;
        published_head = consumer.head;
    }
    consumer_left = true;
    join_thread(thread);
    assert_int_equal(serial, THREADED_RECORDS);
    assert_int_equal(consumer.head, producer.tail);
    assert_false(ar_ring_peek(&consumer));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_record_is_unseen_until_it_is_committed),
        cmocka_unit_test(positions_wrap_at_2_to_the_32),
        cmocka_unit_test(a_full_ring_keeps_one_line_free_and_loses_nothing),
        cmocka_unit_test(the_largest_record_fits_the_margin),
        cmocka_unit_test(old_payload_does_not_pass_for_a_stamp),
        cmocka_unit_test(an_abandoned_payload_does_not_pass_for_a_stamp),
        cmocka_unit_test(old_and_impossible_heads_are_ignored),
        cmocka_unit_test(a_header_is_refused_if_its_body_could_leave_the_ring),
        cmocka_unit_test(two_threads_pass_every_record_whole_and_in_order),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
