/*
 * A QP of any type against a peer that sends anything, while its program posts and time passes.
 * Its memory is one allocation, so a sanitizer sees what goes astray; the first half is only
 * readable, and must stay as it was.
 */
#include "../wire/fixture.h"
#include "base/clock.h"
#include "core/verbs/mr.h"
#include "fuzzer.h"
#include "link/roce/packet.h"

enum {
    HALF_BYTES = 2048,
    MTU = 256,
};

static struct fixture_end end;
static struct ibv_mr *readable;
static struct ibv_mr *writable;

static void check_sent(struct fixture_end *from, const struct ar_frame *frame)
{
    uint8_t bytes[AR_MAX_PACKET_BYTES];
    struct ar_packet packet;

    (void)from;
    FUZZ_CHECK(ar_frame_length(frame) <= sizeof(bytes));
    ar_frame_flatten(frame, bytes);
    FUZZ_CHECK(ar_packet_parse(bytes, ar_frame_length(frame), &packet) == AR_PARSED);
}

/* Mostly small, or near a multiple of the MTU, and sometimes huge. */
static uint32_t take_size(struct fuzz_input *input)
{
    const uint32_t byte = fuzz_take(input, 1);

    return byte == 255 ? fuzz_take(input, 4) : byte / 16 * MTU + byte % 16;
}

/* Random bytes would seldom get past the sequence number and the key, so these are made likely. */
static void receive_plausible(struct fuzz_input *input)
{
    static const uint8_t ones[AR_MAX_PAYLOAD_BYTES] = {1, 1, 1, 1, 1, 1, 1, 1};
    const uint32_t choices = fuzz_take(input, 1);
    struct ar_packet packet = {
        .opcode = end.transport.service | (fuzz_take(input, 1) & AR_OPERATION_MASK),
        .ack_request = choices & 1,
        .rkey = (choices & 2 ? readable : writable)->rkey,
        .srq_number = end.srq_number,
        .qkey = FIXTURE_QKEY,
        .swap_add = 1,
        .payload = ones,
    };
    const uint32_t traits = ar_packet_traits(packet.opcode);
    uint8_t bytes[AR_MAX_PACKET_BYTES];
    uint8_t head[AR_MAX_HEAD_BYTES];

    packet.psn = traits & AR_PACKET_RESPONSE ? end.transport.requester.acked_psn
                                             : end.transport.responder.expected_psn;
    packet.psn += choices & 4 ? (int8_t)fuzz_take(input, 1) : 0;
    packet.imm = packet.rkey;
    packet.aeth_syndrome = packet.flush_placement = fuzz_take(input, 1);
    packet.address = (int32_t)take_size(input) + (int64_t)HALF_BYTES / 2;
    packet.dma_length = take_size(input);
    if (traits & AR_HAS_PAYLOAD)
        packet.payload_length = (choices & 8 ? take_size(input) : packet.dma_length) % sizeof(ones);
    end.from_peer.traffic_class = choices >> 4;

    const struct ar_frame frame = ar_packet_build(&packet, head);
    ar_frame_flatten(&frame, bytes);
    fixture_receive(&end, bytes, ar_frame_length(&frame));
}

static void receive_raw(struct fuzz_input *input)
{
    const size_t wanted = fuzz_take(input, 1);
    const size_t length = ar_min(wanted, input->size);

    fixture_receive(&end, input->data, length);
    input->data += length;
    input->size -= length;
}

static void post(struct fuzz_input *input, bool receive)
{
    struct ibv_sge sge = fixture_sge(&end, HALF_BYTES, take_size(input) % HALF_BYTES);
    struct ibv_send_wr wr = {.sg_list = &sge, .num_sge = 1};

    wr.opcode = fuzz_take(input, 1) % (IBV_WR_ATOMIC_FETCH_AND_ADD + 1);
    if (receive && end.qp->qp_type != IBV_QPT_XRC_SEND)
        fixture_post_receive(&end, 0, sge.addr, sge.length);
    else if (end.qp->qp_type != IBV_QPT_XRC_RECV && end.qp->qp_type != IBV_QPT_UD)
        fixture_post_send(&end, &wr);
}

static void step(struct fuzz_input *input)
{
    const uint32_t action = fuzz_take(input, 1) % 8;

    if (action < 2) {
        post(input, action);
    } else if (action == 2) {
        fixture_settle(&end, true);
    } else if (action == 3) {
        if (fixture_deadline(&end) != AR_NEVER)
            fixture_now_ns = ar_max(fixture_now_ns, fixture_deadline(&end));
        fixture_tick(&end);
    } else if (action == 4) {
        receive_raw(input);
    } else {
        receive_plausible(input);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND,
                                             IBV_QPT_XRC_RECV};
    static const uint8_t zeros[HALF_BYTES];
    struct fuzz_input input = {data, size};

    fixture_open(&end, FUZZ_PICK(&input, types), 2 * HALF_BYTES, check_sent);
    readable = ar_reg_mr_iova2(fixture_pd, end.memory, HALF_BYTES, 0, IBV_ACCESS_REMOTE_READ);
    writable = ar_reg_mr_iova2(fixture_pd, end.memory + HALF_BYTES, HALF_BYTES, HALF_BYTES,
                               IBV_ACCESS_LOCAL_WRITE | FIXTURE_REMOTE_ACCESS);
    FUZZ_CHECK(readable && writable);
    fixture_connect(&end, fixture_defaults());
    while (input.size && end.transport.qp)
        step(&input);
    FUZZ_CHECK(memcmp(end.memory, zeros, HALF_BYTES) == 0);
    FUZZ_CHECK(ar_dereg_mr(readable) == 0 && ar_dereg_mr(writable) == 0);
    fixture_close(&end);
    return 0;
}
