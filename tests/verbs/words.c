/*
 * Aligned words are never seen half stored, and the last word of a write lands last. Each write
 * gives all its bytes one value, which is greater than that of the write before. Only a thread on
 * another core can see a word in the making.
 */
#include <sched.h>

#include "harness/harness.h"

#define SIZE (MIB + 64 * KIB)
#define SUSPECTS 12

struct shape {
    size_t start; /* at the target */
    size_t length;
    size_t source;
    size_t cuts[MAX_SGE - 1]; /* where one SGE ends and the next begins, or 0 */
    bool is_inline;
};

/* clang-format off */
static const struct shape fixed_shapes[] = {
    {.length = 4}, {.start = 4, .length = 4, .source = 1}, {.length = 8},
    {.length = 8, .is_inline = true}, {.length = 8, .source = 3, .cuts = {3}},
    {.start = 4, .length = 12}, {.length = 12, .source = 5}, {.start = 1, .length = 15},
    {.length = 16, .cuts = {4, 9, 15}, .is_inline = true}, {.start = 3, .length = 18},
    {.length = 64}, {.start = 7, .length = 121, .is_inline = true}, {.length = 4 * KIB},
    {.start = 4 * KIB - 3, .length = 11}, {.start = 3, .length = 4 * KIB + 5},
    {.start = 6, .length = 8 * KIB + 2, .source = 1}, {.length = 64 * KIB},
    {.start = 5, .length = 64 * KIB + 3, .cuts = {1001, 32 * KIB + 1, 64 * KIB}},
    {.start = 3, .length = 256 * KIB + 5, .source = 3},
    {.length = MIB}, {.start = 1, .length = MIB + 7, .source = 2},
};
/* clang-format on */

static struct shape choose_shape(size_t number, uint64_t *random)
{
    if (number < ar_countof(fixed_shapes))
        return fixed_shapes[number];

    struct shape shape = {.start = draw_below(random, 2 * dev.page)};
    /* A device may copy in another manner if both ends are aligned alike. */
    shape.source = draw_below(random, 2) ? shape.start % 64 : draw_below(random, 64);
    shape.length = 16 + draw_below(random, (size_t)16 << draw_below(random, 15));
    if (draw_below(random, 4))
        shape.length -= (shape.start + shape.length) % (number % 2 ? 4 : 8);
    for (size_t i = 0, cut = 0, cuts = draw_below(random, MAX_SGE); i < cuts; i++) {
        cut += 1 + draw_below(random, shape.length / MAX_SGE);
        shape.cuts[i] = cut;
    }
    return shape;
}

/* The SGEs lie apart, so that a device cannot join them. */
static size_t gap_before(size_t piece)
{
    return 3 * piece;
}

static int make_list(const struct buffer *buffer, const struct shape *shape, struct ibv_sge list[])
{
    size_t count = 0;

    for (size_t done = 0, cut = 0; done < shape->length; done = cut, count++) {
        cut = count < MAX_SGE - 1 && shape->cuts[count] ? shape->cuts[count] : shape->length;
        list[count] = sge_of(buffer, shape->source + done + gap_before(count), cut - done);
    }
    return (int)count;
}

/* Places in the request at which a device might end one copy and begin another. */
static void choose_suspects(const struct shape *shape, uint64_t *random, size_t suspects[])
{
    const size_t length = shape->length;
    const size_t mtu = (size_t)128 << dev.port.active_mtu;
    const size_t places[SUSPECTS] = {
        7,
        length - 1,
        length - 8,
        length / 2,
        shape->cuts[0],
        shape->cuts[1],
        shape->cuts[2],
        mtu,
        ar_align_down(length - 1, mtu),
        ar_align_down(draw_below(random, length), mtu),
        ar_align_down(draw_below(random, length), 16 * KIB),
        draw_below(random, length),
    };

    for (size_t i = 0; i < SUSPECTS; i++)
        suspects[i] = shape->start + places[i] % length;
}

static bool is_uniform(uint64_t word, size_t width)
{
    return word == (word & 0xff) * (UINT64_MAX / 0xff >> (64 - 8 * width));
}

/* Of the aligned words around `place`, the widest that lies wholly in the request. */
static size_t width_at(const struct shape *shape, size_t place)
{
    for (size_t width = 8; width >= 4; width /= 2) {
        if (ar_range_within(ar_align_down(place, width), width, shape->start, shape->length))
            return width;
    }
    return 1;
}

/* Loads that word at once, and returns the value of its bytes. */
static uint8_t look(const uint8_t *bytes, const struct shape *shape, size_t place)
{
    const size_t width = width_at(shape, place);
    const void *address = bytes + ar_align_down(place, width);
    uint64_t word = 0;

    if (width == 8)
        word = __atomic_load_n((const uint64_t *)address, __ATOMIC_ACQUIRE);
    else if (width == 4)
        word = __atomic_load_n((const uint32_t *)address, __ATOMIC_ACQUIRE);
    else
        word = __atomic_load_n((const uint8_t *)address, __ATOMIC_ACQUIRE);
    if (!is_uniform(word, width))
        FAIL("the %zu bytes around offset %zu are torn: %#jx", width, place, (uintmax_t)word);
    return (uint8_t)word;
}

static void watch(const uint8_t *bytes, const struct shape *shape, const size_t suspects[],
                  uint8_t last_value, struct ibv_cq *polled)
{
    const size_t last = shape->start + shape->length - 1;
    size_t roving = 0;
    uint8_t value = 0;

    for (const uint64_t start_ns = ar_now_ns(); value != last_value; sched_yield()) {
        CHECK(ar_now_ns() - start_ns < PATIENCE_NS);
        raise_flag(value + 1);
        for (size_t i = 0; i < 2000; i++) {
            const size_t place = i % 2 ? suspects[i / 2 % SUSPECTS] : shape->start + roving;

            CHECK(!polled || !poll_one(polled, &(struct ibv_wc){0}));
            value = look(bytes, shape, last);
            if (look(bytes, shape, place) < value)
                FAIL("the end of write %d landed before offset %zu", value, place);
            roving = (roving + 1021) % shape->length;
        }
    }
}

static void write_values(struct end *end, const struct shape *shape, uint8_t last_value)
{
    struct ibv_sge list[MAX_SGE];
    const int count = make_list(end->buffer, shape, list);

    for (int value = 1; value <= last_value; value++) {
        memset(end->buffer->bytes + shape->source, value, shape->length + gap_before(MAX_SGE));
        /* Or all could be over before the watcher is back on its core. */
        if (value % 64 == 1)
            AWAIT(peer_flag() == value);
        PERFORM(end, RDMA_WRITE, .list = list, .count = count, .remote = shape->start,
                .flags = shape->is_inline ? IBV_SEND_INLINE : 0);
    }
}

static void describe(const struct shape *shape)
{
    note("%zu bytes at %zu and %zu, cut at %zu, %zu and %zu", shape->length, shape->source,
         shape->start, shape->cuts[0], shape->cuts[1], shape->cuts[2]);
}

static uint8_t repeats_for(const struct shape *shape)
{
    if (shape->length > 128 * KIB)
        return 8;
    return shape->length > 16 * KIB ? 24 : 120;
}

static struct end *connect_over(bool is_shared)
{
    uint8_t *pages = is_shared ? map_shared(SHARED_ANONYMOUS, SIZE, NULL, NULL) : map_pages(SIZE);
    struct buffer *buffer = buffer_over(pages, SIZE, 0);

    only_anyrdma();
    forget_buffer(buffer);
    register_buffer(buffer, FULL_ACCESS);

    struct end *end = CONNECT(.buffer = buffer);
    warm_up(end);
    return end;
}

static atomic_bool is_over;

static void *poll_in_vain(void *argument)
{
    const struct end *end = argument;
    struct ibv_wc wc;

    for (unsigned i = 1; !is_over; i++) {
        CHECK(!poll_one(end->recv_cq, &wc));
        if (i % 256 == 0)
            sched_yield();
    }
    return NULL;
}

enum polling {
    NOBODY_POLLS,
    ANOTHER_THREAD_POLLS,
    WATCHER_POLLS, /* and so looks right after its own share of a copy */
};

static void watch_writes(bool is_shared, enum polling polling)
{
    struct end *end = connect_over(is_shared);
    uint64_t random = test_seed();
    pthread_t poller = 0;

    if (target() && polling == ANOTHER_THREAD_POLLS)
        CHECK_OK(pthread_create(&poller, NULL, poll_in_vain, end));
    take_own_core();
    for (size_t i = 0; i < ar_countof(fixed_shapes) + setting("STEPS", 300) / 15; i++) {
        const struct shape shape = choose_shape(i, &random);
        size_t suspects[SUSPECTS];

        describe(&shape);
        choose_suspects(&shape, &random, suspects);
        memset(end->buffer->bytes + shape.start, 0, shape.length);
        raise_flag(0);
        MEET();
        if (initiator())
            write_values(end, &shape, repeats_for(&shape));
        else
            watch(end->buffer->bytes, &shape, suspects, repeats_for(&shape),
                  polling == WATCHER_POLLS ? end->recv_cq : NULL);
        MEET();
    }
    is_over = true;
    if (poller)
        CHECK_OK(pthread_join(poller, NULL));
}

PAIR(writes_to_a_passive_target)
{
    watch_writes(false, NOBODY_POLLS);
}

PAIR(writes_to_a_target_that_polls)
{
    watch_writes(false, ANOTHER_THREAD_POLLS);
}

PAIR(writes_to_a_thread_that_polls_and_watches)
{
    watch_writes(false, WATCHER_POLLS);
}

PAIR(writes_to_shared_memory)
{
    watch_writes(true, NOBODY_POLLS);
}

/* Gives the suspect words ever new values, each in one store. */
static void keep_storing(uint8_t *bytes, const size_t suspects[], int round)
{
    for (const uint64_t start_ns = ar_now_ns(); peer_flag() != round; sched_yield()) {
        CHECK(ar_now_ns() - start_ns < PATIENCE_NS);
        for (uint64_t i = 0; i < 4000; i++) {
            uint64_t *word = (uint64_t *)(bytes + ar_align_down(suspects[i % SUSPECTS], 8));

            __atomic_store_n(word, i % 251 * (UINT64_MAX / 0xff), __ATOMIC_RELAXED);
        }
    }
}

static void read_values(struct end *end, const struct shape *shape, const size_t suspects[])
{
    static _Alignas(8) uint8_t seen[SIZE];
    struct ibv_sge list[MAX_SGE];
    const int count = make_list(end->buffer, shape, list);

    for (int i = 0; i < repeats_for(shape); i++) {
        size_t done = 0;

        PERFORM(end, RDMA_READ, .list = list, .count = count, .remote = shape->start);
        for (int j = 0; j < count; done += list[j++].length)
            memcpy(seen + shape->start + done, (void *)(uintptr_t)list[j].addr, list[j].length);
        for (size_t j = 0; j < SUSPECTS; j++)
            look(seen, shape, suspects[j]);
    }
}

static void watch_reads(bool is_shared)
{
    struct end *end = connect_over(is_shared);
    uint64_t random = test_seed();

    take_own_core();
    memset(end->buffer->bytes, 0, SIZE);
    for (size_t i = 0; i < ar_countof(fixed_shapes) + setting("STEPS", 300) / 15; i++) {
        struct shape shape = choose_shape(i, &random);
        size_t suspects[SUSPECTS];

        /* Each packet of a response is read by itself, and all but the last are full. */
        if (!dev.is_local)
            shape.start = ar_align_down(shape.start, 8);
        describe(&shape);
        choose_suspects(&shape, &random, suspects);
        MEET();
        if (initiator()) {
            read_values(end, &shape, suspects);
            raise_flag((int)i + 1);
        } else {
            keep_storing(end->buffer->bytes, suspects, (int)i + 1);
        }
    }
}

PAIR(reads_of_private_memory)
{
    watch_reads(false);
}

PAIR(reads_of_shared_memory)
{
    watch_reads(true);
}
