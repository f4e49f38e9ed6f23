/* Headers and the ICRC, against packets that Linux's Soft-RoCE sent. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "link/roce/crc32.h"
#include "link/roce/icrc.h"

/* From the IP header on. */
static const char send_only[] =
    "4500006c946d4000401191750a4d00030a4d0002c12112b7005800000430ffff0000001180f37e767b7b7b7b"
    "7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b"
    "7b7b7b7b7b7b7b7b7b7b7b7b7b0000000fd4ffa9";
static const char ack[] =
    "4500003021654000401104ba0a4d00020a4d0003c12112b7001c00001100ffff0000001100f37e761f000001"
    "82476183";
static const char write_with_imm[] =
    "450000609c304000401189be0a4d00030a4d0002c2a412b7004c00000b00ffff0000001a8000006400005587"
    "23f630e000000b5a00000020112233447468697274792d74776f206279746573206f66207465737420706179"
    "6c6f6164b0e773c9";
static const char read_request[] =
    "4500003c982c400040118de60a4d00030a4d0002c1e412b7002800000c00ffff0000001680b20fae00005649"
    "12fc8000000007e5000009c4070359c3";
static const char fetch_add[] =
    "450000489862400040118da40a4d00030a4d0002c21112b7003400001400ffff0000001780092206000055a2"
    "15a6d0000000083300000000000000010000000000000000211b2ff5";
static const char atomic_ack[] =
    "4500003828d140004011fd450a4d00020a4d0003c21112b7002400001200ffff00000017000922061f000001"
    "13b9cb64f4f86341f14beb6f";
static const char rnr_nak[] =
    "450000302e2140004011f7fd0a4d00020a4d0003c2d912b7001c00001100ffff0000001b0000006434000000"
    "3df04a92";
static const char datagram[] =
    "450000749783400040118e570a4d00030a4d0002e8ea12b7006000006430ffff0000001400d1e2df11111111"
    "000000147b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b"
    "7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b7b000000c6015946";
static const char ack_over_ipv6[] =
    "60000000001c1140fd770000000000000000000000000002fd770000000000000000000000000003c16912b7"
    "001c00001100ffff00000013003d0a1c1f00000184471252";

struct sample {
    uint8_t bytes[256];
    struct ar_address address;
    struct ar_envelope envelope;
    uint8_t *packet;
    size_t length; /* with the ICRC */
    struct ar_packet parsed;
};

static void load(struct sample *sample, const char *hex)
{
    const size_t total = strlen(hex) / 2;
    const uint8_t *ip = sample->bytes;
    struct ar_address *address = &sample->address;

    *sample = (struct sample){.envelope.address = address};
    for (size_t i = 0; i < total; i++)
        sample->bytes[i] = strtoul((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16);
    if (ip[0] >> 4 == 4) {
        address->sgid = address->dgid = (union ibv_gid){.raw = {[10] = 0xff, 0xff}};
        memcpy(address->sgid.raw + 12, ip + 12, 4);
        memcpy(address->dgid.raw + 12, ip + 16, 4);
        address->hop_limit = ip[8];
        sample->packet = sample->bytes + 28;
    } else {
        memcpy(address->sgid.raw, ip + 8, 16);
        memcpy(address->dgid.raw, ip + 24, 16);
        address->hop_limit = ip[7];
        sample->packet = sample->bytes + 48;
    }
    sample->envelope.source_port = sample->packet[-8] << 8 | sample->packet[-7];
    sample->length = total - (sample->packet - sample->bytes);
    assert_int_equal(
        ar_packet_parse(sample->packet, sample->length - AR_ICRC_BYTES, &sample->parsed),
        AR_PARSED);
}

static uint32_t crc_bit_by_bit(uint32_t crc, const uint8_t *data, size_t length)
{
    for (size_t bit = 0; bit < 8 * length; bit++)
        crc = crc >> 1 ^ ((crc ^ data[bit / 8] >> bit % 8) & 1 ? 0xedb88320 : 0);
    return crc;
}

static void every_crc_method_agrees_with_the_definition(void **state)
{
    static uint8_t data[4300];
    static uint8_t copy[sizeof(data)];
    ar_crc32_method *const *methods;
    const size_t count = ar_crc32_methods(&methods);

    (void)state;
    assert_int_equal(~ar_crc32(UINT32_MAX, "123456789", 9), 0xcbf43926);
    for (size_t i = 0; i < sizeof(data); i++)
        data[i] = (uint8_t)(i * i * 31 >> 3);
    for (size_t length = 0; length < 4200; length += length < 800 ? 1 : 61) {
        const uint8_t *from = data + length % 7;
        const uint32_t expected = crc_bit_by_bit(length * 77777, from, length);

        for (size_t i = 0; i < count; i++) {
            memset(copy, 0xa5, sizeof(copy));
            assert_int_equal(methods[i](length * 77777, NULL, from, length), expected);
            assert_int_equal(methods[i](length * 77777, copy + 1, from, length), expected);
            assert_memory_equal(copy + 1, from, length);
            assert_true(copy[0] == 0xa5 && copy[length + 1] == 0xa5);
        }
    }
}

static void captured_packets_are_rebuilt_byte_for_byte(void **state)
{
    const char *const all[] = {send_only,  ack,     write_with_imm, read_request, fetch_add,
                               atomic_ack, rnr_nak, datagram,       ack_over_ipv6};
    struct sample sample;

    (void)state;
    for (size_t i = 0; i < ar_countof(all); i++) {
        uint8_t built[sizeof(sample.bytes)];

        load(&sample, all[i]);
        assert_true(ar_icrc_check(&sample.envelope, sample.packet, sample.length));

        const size_t at = ar_envelope_build(&sample.envelope, sample.length, built);
        const struct ar_frame raw = {sample.packet, NULL, sample.length - AR_ICRC_BYTES, 0};
        assert_int_equal(ar_icrc_seal(&sample.envelope, &raw, built + at), sample.length);
        assert_memory_equal(built, sample.bytes, at + sample.length);

        /* Adapters set the migration bit, as we do, and Soft-RoCE does not. */
        uint8_t head[AR_MAX_HEAD_BYTES];
        const struct ar_frame frame = ar_packet_build(&sample.parsed, head);
        sample.packet[1] |= 0x40;
        ar_frame_flatten(&frame, built);
        assert_int_equal(ar_frame_length(&frame), raw.head_length);
        assert_memory_equal(built, sample.packet, raw.head_length);
    }
}

static void fields_are_where_soft_roce_puts_them(void **state)
{
    struct sample sample;
    const struct ar_packet *packet = &sample.parsed;

    (void)state;
    load(&sample, send_only);
    assert_int_equal(packet->opcode, AR_SERVICE_RC | AR_SEND_ONLY);
    assert_int_equal(packet->payload_length, 61);
    assert_true(packet->ack_request);
    load(&sample, write_with_imm);
    assert_memory_equal(&packet->imm, "\x11\x22\x33\x44", 4);
    assert_int_equal(packet->dma_length, packet->payload_length);
    load(&sample, read_request);
    assert_int_equal(packet->dma_length, 2500);
    load(&sample, fetch_add);
    assert_int_equal(packet->swap_add, 1);
    load(&sample, rnr_nak);
    assert_int_equal(packet->aeth_syndrome, AR_AETH_RNR | 0x14);
    load(&sample, datagram);
    assert_int_equal(packet->qkey, 0x11111111);
}

static void any_flipped_bit_fails_the_icrc(void **state)
{
    const char *const both[] = {send_only, ack_over_ipv6};
    struct sample sample;

    (void)state;
    for (size_t i = 0; i < ar_countof(both); i++) {
        load(&sample, both[i]);
        for (size_t bit = 0; bit < 8 * sample.length; bit++) {
            const bool switches_may_change_it = bit / 8 == 4;

            sample.packet[bit / 8] ^= 1 << bit % 8;
            assert_int_equal(ar_icrc_check(&sample.envelope, sample.packet, sample.length),
                             switches_may_change_it);
            sample.packet[bit / 8] ^= 1 << bit % 8;
        }
        sample.address.sgid.raw[15]++;
        assert_false(ar_icrc_check(&sample.envelope, sample.packet, sample.length));
    }
}

static void short_and_foreign_packets_are_malformed(void **state)
{
    struct sample sample;
    struct ar_packet packet;

    (void)state;
    load(&sample, fetch_add);
    for (size_t length = 0; length < 64; length++)
        assert_int_equal(ar_packet_parse(sample.packet, length, &packet),
                         length == 40 ? AR_PARSED : AR_PARSE_MALFORMED);
    sample.packet[0] = 0x1f;
    assert_int_equal(ar_packet_parse(sample.packet, 40, &packet), AR_PARSED_UNKNOWN_OPCODE);
    sample.packet[3] = 1; /* the partition */
    assert_int_equal(ar_packet_parse(sample.packet, 40, &packet), AR_PARSE_MALFORMED);

    load(&sample, send_only);
    assert_int_equal(ar_packet_parse(sample.packet, AR_BTH_BYTES, &packet), AR_PARSE_MALFORMED);
    sample.packet[1] |= 1; /* the version */
    assert_int_equal(ar_packet_parse(sample.packet, 16, &packet), AR_PARSE_MALFORMED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_crc_method_agrees_with_the_definition),
        cmocka_unit_test(captured_packets_are_rebuilt_byte_for_byte),
        cmocka_unit_test(fields_are_where_soft_roce_puts_them),
        cmocka_unit_test(any_flipped_bit_fails_the_icrc),
        cmocka_unit_test(short_and_foreign_packets_are_malformed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
