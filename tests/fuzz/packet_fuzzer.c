/* Any bytes as a packet: what parses must build into the same packet, and pass its own ICRC. */
#include "fuzzer.h"
#include "link/roce/icrc.h"

static void check_round_trip(const struct ar_packet *packet, size_t size)
{
    static const struct ar_address address = {.dgid.raw = {[10] = 0xff, 0xff, 10, 0, 0, 1}};
    struct ar_envelope envelope = {&address, AR_ROCE_PORT, (uint16_t)packet->psn};
    uint8_t wire[AR_MAX_PACKET_BYTES + AR_ICRC_BYTES];
    uint8_t head[AR_MAX_HEAD_BYTES];
    uint8_t head_again[AR_MAX_HEAD_BYTES];
    struct ar_packet again;

    const struct ar_frame frame = ar_packet_build(packet, head);
    FUZZ_CHECK(ar_frame_length(&frame) == size);
    FUZZ_CHECK(ar_icrc_seal(&envelope, &frame, wire) == size + AR_ICRC_BYTES);
    envelope.ip_id = 0;
    FUZZ_CHECK(ar_icrc_check(&envelope, wire, size + AR_ICRC_BYTES));
    FUZZ_CHECK(envelope.ip_id == (uint16_t)packet->psn);

    FUZZ_CHECK(ar_packet_parse(wire, size, &again) == AR_PARSED);
    FUZZ_CHECK(ar_packet_build(&again, head_again).head_length == frame.head_length);
    FUZZ_CHECK(memcmp(head, head_again, frame.head_length) == 0);
    FUZZ_CHECK(again.payload_length == packet->payload_length);
    FUZZ_CHECK(memcmp(again.payload, packet->payload, again.payload_length) == 0);
}

static void check(const uint8_t *data, size_t size)
{
    struct ar_packet packet;

    if (ar_packet_parse(data, size, &packet) == AR_PARSED)
        check_round_trip(&packet, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t *mended = size >= AR_BTH_BYTES ? malloc(size & ~3UL) : NULL;

    check(data, size);
    /* Again with the version and the partition right, which chance seldom manages. */
    if (mended) {
        memcpy(mended, data, size & ~3UL);
        mended[1] &= 0xf0;
        mended[2] = mended[3] = 0xff;
        check(mended, size & ~3UL);
        free(mended);
    }
    return 0;
}
