/*
 * One client sends any request, writes any packet and overwrites its shared memory, and the wire
 * brings anything. Another client's connection and port must stay its own, and nothing may leak.
 */
#include "../proxy/fixture.h"
#include "base/sys.h"
#include "cm/protocol/bind_key.h"
#include "fuzzer.h"
#include "link/roce/management.h"
#include "proxy/daemon/clients.h"
#include "proxy/daemon/connections.h"
#include "proxy/daemon/ports.h"
#include "proxy/daemon/requests.h"

enum {
    GUARDED_QPN = 0x123456,
};

static struct guest wild, tame;

/* Blocks are random, so the input picks among the values that matter. */
static uint32_t take_qpn(struct fuzz_input *input)
{
    const uint32_t qpns[] = {wild.qpn, wild.qpn + 1, tame.qpn, GUARDED_QPN, 0, 1, 77, 0xffffff};

    return FUZZ_PICK(input, qpns);
}

static uint32_t take_id(struct fuzz_input *input)
{
    const uint32_t ids[] = {0, wild.id, wild.id + 1, tame.id, 5, UINT32_MAX};

    return FUZZ_PICK(input, ids);
}

static union ibv_gid take_gid(struct fuzz_input *input)
{
    const union ibv_gid gids[] = {here, there, {.raw = {[10] = 0xff, 0xff, 239}}, {.raw = {0xff}}};

    return FUZZ_PICK(input, gids);
}

static struct ar_address take_address(struct fuzz_input *input)
{
    const union ibv_gid from = take_gid(input);
    const union ibv_gid to = take_gid(input);

    return fixture_address(&from, &to);
}

static struct ar_packet take_packet(struct fuzz_input *input)
{
    static uint8_t payload[AR_MAX_PAYLOAD_BYTES];
    struct ar_packet packet = {.opcode = (uint8_t)fuzz_take(input, 1), .payload = payload};

    if (!ar_packet_traits(packet.opcode)) {
        struct ar_cm_message message = {.type = AR_CM_REQ + packet.opcode % 9};

        message.local_id = take_id(input);
        message.remote_id = take_id(input);
        message.qpn = take_qpn(input);
        message.service_id = RDMA_PS_TCP << 16 | fuzz_take(input, 1) % 4;
        ar_cm_message_encode(&message, payload);
        return ar_management_packet(payload, 0);
    }
    packet.dest_qpn = take_qpn(input);
    packet.source_qpn = take_qpn(input);
    packet.payload_length = fuzz_take(input, 2) % (AR_MAX_PAYLOAD_BYTES + 1);
    return packet;
}

static uint64_t listening_on(uint16_t port)
{
    const struct ar_cm_address any = {.family = AF_INET, .space = RDMA_PS_TCP, .port = port};

    return ar_cm_bind_key(&any, true, AR_CM_USE_LISTENING, AR_CM_NOBODY);
}

static void ask(struct fuzz_input *input)
{
    struct ar_proxy_request request = {.verb = fuzz_take(input, 1) % (AR_PROXY_VERBS + 1)};

    request.gid = take_gid(input);
    request.ifindex = FIXTURE_IFINDEX;
    request.bind_key = listening_on(fuzz_take(input, 1) % 4);
    request.bind_key ^= (uint64_t)fuzz_take(input, 2) << 26;
    fixture_ask(&wild, request);
}

static void notify(struct fuzz_input *input)
{
    const uint32_t kind = fuzz_take(input, 1) % (AR_PROXY_ECHO_REPLY + 2);
    const union ibv_gid gid = take_gid(input);
    struct ar_proxy_notice notice = {.qpn = take_qpn(input)};

    notice.remote_qpn = take_qpn(input);
    notice.index = ar_proxy_index_of(notice.qpn) + fuzz_take(input, 1) / 255 * AR_PROXY_INDEXES;
    if (kind == AR_PROXY_CONNECT) {
        fixture_connect(&wild, notice.qpn, &gid, notice.remote_qpn);
    } else {
        fixture_put_notice(&wild, kind, &gid, notice);
        fixture_settle();
    }
}

/* The first message of a connection, as raw bytes. */
static void knock(struct fuzz_input *input)
{
    struct ar_proxy_client *stranger = ar_proxy_client_create(-1);
    const size_t size = fuzz_take(input, 1) % (sizeof(struct ar_proxy_request) + 2);
    struct ar_proxy_request request = {0};
    struct ar_proxy_reply reply;
    int fds[] = {-1, -1};

    fuzz_take_bytes(input, &request, sizeof(request));
    ar_proxy_answer(&proxy, stranger, &request, size, &reply, fds);
    FUZZ_CHECK(!stranger->block || (request.verb == AR_PROXY_OPEN && !reply.error));
    ar_proxy_client_destroy(&proxy, stranger);
    ar_sys_close(fds[0]);
    ar_sys_close(fds[1]);
}

static void arrive(struct fuzz_input *input)
{
    const struct ar_address address = take_address(input);
    const struct ar_packet packet = take_packet(input);
    uint8_t head[AR_MAX_HEAD_BYTES];
    uint8_t bytes[AR_MAX_PACKET_BYTES];
    const struct ar_frame frame = ar_packet_build(&packet, head);

    ar_frame_flatten(&frame, bytes);
    fixture_arrive(address, bytes, ar_frame_length(&frame));
}

static void step(struct fuzz_input *input)
{
    struct ar_address address;

    switch (fuzz_take(input, 1) % 10) {
    case 0:
        ask(input);
        break;
    case 1:
        knock(input);
        break;
    case 2:
        arrive(input);
        break;
    case 3:
        fuzz_take_bytes(input, (uint8_t *)wild.rings + fuzz_take(input, 2), 4);
        break;
    case 4:
        wild.rings->outbound.written += fuzz_take(input, 1) * AR_CACHE_LINE;
        ar_bell_ring(wild.bell);
        fixture_settle();
        break;
    case 5:
        notify(input);
        break;
    case 6:
        fixture_now_ns += fuzz_take(input, 1) * AR_MS;
        fixture_settle();
        break;
    case 7:
        /* It makes room, or says that it has. */
        wild.rings->inbound.released += fuzz_take(input, 2) * AR_CACHE_LINE;
        wild.rings->taken_mads += fuzz_take(input, 1);
        ar_bell_ring(wild.bell);
        fixture_settle();
        break;
    default:
        address = take_address(input);
        fixture_send(&wild, address, take_packet(input));
    }
}

/* The tame client sends nothing. */
static void inspect_sent(void)
{
    struct ar_packet packet;

    FUZZ_CHECK(ar_packet_parse(wire.packet, wire.length, &packet) == AR_PARSED);
    FUZZ_CHECK(ar_gid_equal(&wire.address.sgid, &here));
    if (packet.traits & AR_HAS_DETH)
        FUZZ_CHECK(packet.dest_qpn == AR_MANAGEMENT_QPN ||
                   ar_proxy_owner(&proxy, packet.source_qpn) != tame.client);
    else
        FUZZ_CHECK(packet.dest_qpn != GUARDED_QPN || !ar_gid_equal(&wire.address.dgid, &there));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct ar_cm_address port = {.space = RDMA_PS_TCP, .port = 1, .gid = here};
    struct fuzz_input input = {data, size};

    fixture_start();
    FUZZ_CHECK(!fixture_join(&tame, 1001, "") && !fixture_join(&wild, 1002, ""));
    fixture_connect(&tame, tame.qpn, &there, GUARDED_QPN);
    FUZZ_CHECK(!fixture_ask(&tame, (struct ar_proxy_request){.verb = AR_PROXY_CLAIM_PORT,
                                                             .bind_key = listening_on(1)}));
    wire.inspect = inspect_sent;
    while (input.size)
        step(&input);
    FUZZ_CHECK(ar_proxy_peer_of(&proxy, &there, GUARDED_QPN) == tame.client);
    FUZZ_CHECK(ar_proxy_listener(&proxy, &port) == tame.client && !tame.client->is_shut);
    fixture_leave(&wild);
    fixture_leave(&tame);
    ar_proxy_teardowns_finish(&proxy);
    FUZZ_CHECK(!wire.is_open && !wire.groups && ar_list_empty(&proxy.mad_senders) &&
               !proxy.early_count);
    return 0;
}
