/* The form of CM messages, against MADs that Linux's Soft-RoCE sent for rping. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "cm/protocol/message.h"

#include <cmocka.h>

/* Each is followed by zeros. */
static const char linux_req[] =
    "0107020300000000000000025b945f4d0010000000000000"
    "4d5f945b000000000000000001061c0600000afffe4d0003000000000000000000001d0100000001"
    "000000a07a869aa7ffff37f0ffffffff00000000000000000000ffff0a4d0003"
    "00000000000000000000ffff0a4d0002769f300000400098"
    "00000000000000000000000000000000000000000000"
    "00000000000000000000000000000000000000000000"
    "0040c0730000000000000000000000000a4d00030000000000000000000000000a4d0002";
static const char linux_rep[] =
    "0107020300000000000000025b945f4d0013000000000000"
    "d746da354d5f945b0000000000001d000000000063ab9300010178e000000afffe4d0002";
static const char linux_dreq[] = "0107020300000000000000025b945f4d0015000000000000"
                                 "4d5f945bd746da3500001d";
static const char linux_rej[] = "0107020300000000000000025b945f4c0012000000000000"
                                "000000004c5f945b00000008";

static void from_hex(const char *text, uint8_t mad[AR_CM_MAD_BYTES])
{
    memset(mad, 0, AR_CM_MAD_BYTES);
    for (size_t i = 0; text[2 * i]; i++)
        mad[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], 0}, NULL, 16);
}

/* Also checks that we would send the same bytes. */
static struct ar_cm_message decode(const char *text, enum ar_cm_type type)
{
    uint8_t mad[AR_CM_MAD_BYTES];
    uint8_t again[AR_CM_MAD_BYTES];
    struct ar_cm_message message;

    from_hex(text, mad);
    assert_true(ar_cm_message_decode(mad, sizeof(mad), &message));
    assert_int_equal(message.type, type);
    ar_cm_message_encode(&message, again);
    assert_memory_equal(again, mad, sizeof(mad));
    return message;
}

static void reads_a_request_from_linux(void **state)
{
    const struct ar_cm_message message = decode(linux_req, AR_CM_REQ);

    (void)state;
    assert_int_equal(message.transaction, 0x25b945f4d);
    assert_int_equal(message.local_id, 0x4d5f945b);
    assert_int_equal(message.service_id, 0x1060000 + 7174);
    assert_int_equal(message.guid, 0xafffe4d0003);
    assert_int_equal(message.qpn, 0x1d);
    assert_int_equal(message.psn, 0x7a869a);
    assert_int_equal(message.responder_resources, 1);
    assert_int_equal(message.initiator_depth, 1);
    assert_int_equal(message.transport, AR_CM_TRANSPORT_RC);
    assert_int_equal(message.local_response_timeout, 20);
    assert_int_equal(message.remote_response_timeout, 20);
    assert_int_equal(message.max_retries, 15);
    assert_int_equal(message.retry_count, 7);
    assert_int_equal(message.rnr_retry_count, 7);
    assert_int_equal(message.mtu, IBV_MTU_1024);
    assert_int_equal(message.flow_label, 0x769f3);
    assert_int_equal(message.hop_limit, 64);
    assert_int_equal(message.ack_timeout, 19);
    assert_int_equal(message.local_gid.raw[15], 3);
    assert_int_equal(message.remote_gid.raw[15], 2);
    assert_memory_equal(message.private_data, "\x00\x40\xc0\x73", 4);
}

static void reads_answers_from_linux(void **state)
{
    const struct ar_cm_message reply = decode(linux_rep, AR_CM_REP);
    const struct ar_cm_message rejection = decode(linux_rej, AR_CM_REJ);

    (void)state;
    assert_int_equal(reply.local_id, 0xd746da35);
    assert_int_equal(reply.remote_id, 0x4d5f945b);
    assert_int_equal(reply.qpn, 0x1d);
    assert_int_equal(reply.psn, 0x63ab93);
    assert_int_equal(reply.ack_delay, 15);
    assert_int_equal(reply.rnr_retry_count, 7);
    assert_int_equal(reply.guid, 0xafffe4d0002);
    assert_int_equal(rejection.remote_id, 0x4c5f945b);
    assert_int_equal(rejection.reason, AR_CM_REJECT_NO_LISTENER);
    assert_int_equal(decode(linux_dreq, AR_CM_DREQ).qpn, 0x1d);
}

static void a_value_that_is_too_wide_spares_its_neighbours(void **state)
{
    struct ar_cm_message message = {.type = AR_CM_REQ, .transport = UINT32_MAX, .qpn = UINT32_MAX};
    uint8_t mad[AR_CM_MAD_BYTES];

    (void)state;
    ar_cm_message_encode(&message, mad);
    assert_true(ar_cm_message_decode(mad, sizeof(mad), &message));
    assert_int_equal(message.transport, 3);
    assert_int_equal(message.qpn, 0xffffff);
    assert_int_equal(message.flow_control + message.remote_response_timeout, 0);
    assert_int_equal(message.responder_resources, 0);
}

static void refuses_other_mads(void **state)
{
    static const struct {
        size_t offset;
        uint8_t value;
    } changes[] = {{0, 2}, {1, 3}, {2, 1}, {3, 0x81}, {16, 1}, {17, 0}, {17, 0x0f}, {17, 0x19}};
    uint8_t mad[AR_CM_MAD_BYTES];
    struct ar_cm_message message;

    (void)state;
    from_hex(linux_req, mad);
    assert_false(ar_cm_message_decode(mad, sizeof(mad) - 1, &message));
    for (size_t i = 0; i < ar_countof(changes); i++) {
        from_hex(linux_req, mad);
        mad[changes[i].offset] = changes[i].value;
        assert_false(ar_cm_message_decode(mad, sizeof(mad), &message));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_a_request_from_linux),
        cmocka_unit_test(reads_answers_from_linux),
        cmocka_unit_test(a_value_that_is_too_wide_spares_its_neighbours),
        cmocka_unit_test(refuses_other_mads),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
