/* The formats and the credit rules, with no device. */
#include <stdlib.h>

#include "kit/channel/flow.h"
#include "kit/handshake.h"
#include "perf/histogram.h"
#include "perf/pattern.h"
#include "support.h"

/* Released peers send exactly this. */
static const uint8_t request[] = {
    'A',  'R',  'C',  'M',  1,    1,    0,    36,   0,    2,    0,    0,    /* header */
    2,    2,    3,    16,   0,    0x11, 0x22, 0x33, 0,    0x44, 0x55, 0x66, /* to the PSN */
    0x41, 0x4e, 0x59, 0x52, 0x01, 0x02, 0,    0,    0xfe, 0x80, 0,    0,    /* into the GID */
    0,    0,    0,    0,    0,    0,    0,    0,    0,    0,    0,    9,    'h', 'i',
};

static void handshake_has_its_documented_bytes(void **state)
{
    uint8_t bytes[AR_HANDSHAKE_MAX_SIZE];
    struct ar_handshake message;

    (void)state;
    for (size_t length = 0; length < sizeof(request); length++)
        assert_gives(ar_handshake_decode(request, length, &message), 0);
    assert_gives(ar_handshake_decode(request, sizeof(request), &message), sizeof(request));

    const struct ar_endpoint *endpoint = &message.endpoint;

    assert_true(endpoint->qp_type == IBV_QPT_RC && endpoint->link_layer == IBV_LINK_LAYER_ETHERNET);
    assert_true(endpoint->mtu == IBV_MTU_1024 && endpoint->responder_depth == 16);
    assert_true(endpoint->qp_number == 0x112233 && endpoint->psn == 0x445566);
    assert_true(endpoint->qkey == ANYRDMA_QKEY && endpoint->lid == 0x102);
    assert_true(endpoint->gid.raw[0] == 0xfe && endpoint->gid.raw[15] == 9);
    assert_int_equal(ar_handshake_encode(&message, bytes), sizeof(request));
    assert_memory_equal(bytes, request, sizeof(request));
}

static void handshake_refuses_bad_fields(void **state)
{
    static const struct {
        size_t offset;
        uint8_t value;
        int status;
    } edits[] = {
        {0, 'G', -EPROTO}, {4, 2, -EPROTONOSUPPORT}, {5, 0, -EPROTO},  {5, 6, -EPROTO},
        {6, 1, -EPROTO},   {7, 35, -EPROTO},         {8, 4, -EPROTO},  {12, 1, -EPROTO},
        {12, 5, -EPROTO},  {13, 0, -EPROTO},         {14, 0, -EPROTO}, {14, 6, -EPROTO},
        {16, 1, -EPROTO},  {20, 1, -EPROTO},
    };
    uint8_t bytes[sizeof(request)];
    struct ar_handshake message;

    (void)state;
    for (size_t i = 0; i < ar_countof(edits); i++) {
        memcpy(bytes, request, sizeof(request));
        bytes[edits[i].offset] = edits[i].value;
        assert_gives(ar_handshake_decode(bytes, sizeof(bytes), &message), edits[i].status);
    }
    /* A later release may append fields. */
    memcpy(bytes, request, sizeof(request));
    bytes[7] = 37;
    bytes[9] = 1;
    assert_gives(ar_handshake_decode(bytes, sizeof(bytes), &message), sizeof(bytes));
    assert_memory_equal(message.private_data, "i", message.private_length);
}

static void channel_messages_have_their_documented_bytes(void **state)
{
    /* Released peers send the first 24 and 20 bytes of these, and read no more. */
    static const uint8_t hello[] = {'A', 'R', 'C', 'H', 0, 0, 0, 1, 0, 0, 0, 63, 0, 0, 32, 0,
                                    0,   0,   0,   1,   0, 0, 0, 0, 0, 0, 0, 1,  0, 0, 0,  32};
    static const uint8_t offer[] = {0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0,
                                    0, 0, 3, 4, 5, 6, 7, 8, 0, 0, 0, 1};
    struct ar_flow flow = {
        .owed = 5, .owed_fetches = 3, .owed_updates = 2, .local.max_message_size = 0x304};
    struct ar_flow_offer decoded;
    uint8_t bytes[sizeof(hello) + 2] = {0};

    (void)state;
    assert_gives(ar_flow_decode_hello(hello, 24, &flow.peer), 24);
    assert_int_equal(flow.peer.features, 0);
    assert_gives(ar_flow_decode_hello(hello, sizeof(hello), &flow.peer), sizeof(hello));
    assert_true(flow.peer.window == 63 && flow.peer.buffer_size == 8192 &&
                flow.peer.max_message_size == UINT64_C(1) << 32 &&
                flow.peer.features == AR_FLOW_TAKES_PIECES);
    ar_flow_encode_hello(&flow.peer, bytes);
    assert_memory_equal(bytes, hello, sizeof(hello));
    /* A later release may append fields, but not claim more than it sent. */
    bytes[31] = 33;
    assert_gives(ar_flow_decode_hello(bytes, sizeof(bytes), &flow.peer), 33);
    assert_gives(ar_flow_decode_hello(bytes, sizeof(hello), &flow.peer), -EPROTO);
    assert_gives(ar_flow_decode_hello(hello, 23, &flow.peer), -EPROTO);
    assert_gives(ar_flow_decode_hello(hello, sizeof(hello) - 1, &flow.peer), -EPROTO);

    ar_flow_encode_offer(&(struct ar_flow_offer){0x102, 0x304, 0x05060708, true}, bytes);
    assert_memory_equal(bytes, offer, sizeof(offer));
    assert_ok(ar_flow_decode_offer(&flow, offer, 20, &decoded));
    assert_true(decoded.rkey == 0x05060708 && !decoded.pushed);
    assert_int_equal(ar_flow_send(&flow, AR_FLOW_OFFER), 0xa000c005);
}

enum {
    MAX_IN_FLIGHT = 64
};

/* One end of a simulated channel. */
struct end {
    struct ar_flow flow;
    uint32_t receives; /* posted */
    uint32_t unread;
    uint32_t to_send;
    uint32_t in_flight; /* to this end */
    uint32_t headers[MAX_IN_FLIGHT];
};

static void put_on_wire(struct end *from, struct end *to, enum ar_flow_kind kind)
{
    assert_true(to->receives-- > 0); /* or the message would meet RNR */
    to->headers[to->in_flight++] = ar_flow_send(&from->flow, kind);
}

static bool take_step(struct end *end, struct end *peer, uint64_t action)
{
    uint8_t offer[AR_FLOW_OFFER_SIZE];
    struct ar_flow_arrival arrival = {0};

    if (action == 0 && end->to_send && end->flow.credits) {
        put_on_wire(end, peer, --end->to_send % 3 ? AR_FLOW_DATA : AR_FLOW_OFFER);
    } else if (action == 1 && ar_flow_wants_update(&end->flow)) {
        put_on_wire(end, peer, AR_FLOW_UPDATE);
    } else if (action == 2 && end->in_flight) {
        ar_flow_encode_offer(&(struct ar_flow_offer){.length = 1}, offer);
        assert_ok(ar_flow_receive(&end->flow, end->headers[0], offer, sizeof(offer), &arrival));
        memmove(end->headers, end->headers + 1, --end->in_flight * sizeof(*end->headers));
        *(arrival.kind == AR_FLOW_UPDATE ? &end->receives : &end->unread) += 1;
        end->flow.owed_fetches += arrival.kind == AR_FLOW_OFFER;
    } else if (action == 3 && end->unread > 1) { /* the program keeps one message for ever */
        end->unread--;
        end->receives++;
        end->flow.owed++;
    } else {
        return false;
    }
    return true;
}

/* In any order of steps there is no RNR, everything gets through, and the updates die down. */
static void credits_never_run_dry(void **state)
{
    (void)state;
    for (uint64_t run = 0; run < 20000; run++) {
        uint64_t seed = run;
        struct end ends[2] = {0};
        int steps = 0;

        for (size_t i = 0; i < 2; i++) {
            ends[i].flow.local = (struct ar_flow_hello){2 + next_random(&seed) % 6, 64, 64, 0};
            ends[i].receives = ends[i].flow.local.window + AR_FLOW_UPDATE_CREDITS;
            ends[i].to_send = next_random(&seed) % 30;
        }
        ar_flow_start(&ends[0].flow, &ends[1].flow.local);
        ar_flow_start(&ends[1].flow, &ends[0].flow.local);
        for (uint64_t refused = 0; refused != 0xff;) {
            const uint64_t choice = next_random(&seed) % 8;

            if (take_step(&ends[choice & 1], &ends[~choice & 1], choice >> 1)) {
                refused = 0;
                assert_true(++steps < 2000);
            } else {
                refused |= 1U << choice;
            }
        }
        for (size_t i = 0; i < 2; i++)
            assert_int_equal(ends[i].to_send + ends[i].flow.offers_out, 0);
    }
}

static void histogram_gives_the_percentiles(void **state)
{
    static const struct {
        const char *name;
        double value;
    } wanted[] = {{"min", 2},        {"p50", 100000}, {"p90", 180000}, {"p99", 198000},
                  {"p99_9", 199800}, {"max", 200000}, {"mean", 100001}};
    struct ar_histogram *parts = calloc(2, sizeof(*parts));
    json_t *result = json_object();
    json_int_t total = 0;

    (void)state;
    for (uint64_t ticks = 1; ticks <= 100000; ticks++)
        ar_histogram_add(&parts[ticks % 2], ticks);
    ar_histogram_merge(&parts[0], &parts[1]);
    ar_histogram_describe(parts, 2, result);
    for (size_t i = 0; i < ar_countof(wanted); i++)
        assert_float_equal(
            json_real_value(json_object_get(json_object_get(result, "latency_ns"), wanted[i].name)),
            wanted[i].value, wanted[i].value / 200);

    const json_t *bins = json_object_get(result, "histogram");

    for (size_t i = 0; i < json_array_size(bins); i++) {
        json_int_t from;
        json_int_t to;
        json_int_t count;

        assert_ok(json_unpack(json_array_get(bins, i), "{sIsIsI}", "from_ns", &from, "to_ns", &to,
                              "count", &count));
        if (from < 200000)
            assert_true(llabs(2 * count - (to - from)) <= 2 + to / 100);
        total += count;
    }
    assert_int_equal(total, 100000);
    json_decref(result);
    free(parts);
}

static void pattern_shows_any_wrong_byte(void **state)
{
    uint8_t bytes[29];

    (void)state;
    ar_pattern_fill(bytes, sizeof(bytes), 5);
    assert_int_equal(ar_pattern_check(bytes, sizeof(bytes), 5), sizeof(bytes));
    assert_true(ar_pattern_check(bytes, sizeof(bytes), 6) < 8);
    assert_true(ar_pattern_check(bytes + 8, 16, 5) < 8);
    for (size_t i = sizeof(bytes); i--;) {
        bytes[i] ^= 1;
        assert_int_equal(ar_pattern_check(bytes, sizeof(bytes), 5), i);
    }
}

int run_protocol_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(handshake_has_its_documented_bytes),
        cmocka_unit_test(handshake_refuses_bad_fields),
        cmocka_unit_test(channel_messages_have_their_documented_bytes),
        cmocka_unit_test(credits_never_run_dry),
        cmocka_unit_test(histogram_gives_the_percentiles),
        cmocka_unit_test(pattern_shows_any_wrong_byte),
    };

    return cmocka_run_group_tests_name("protocol", tests, NULL, NULL);
}
