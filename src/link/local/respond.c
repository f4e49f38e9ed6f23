/* Handling the requests that arrive in a lane. */
#include "base/clock.h"
#include "link/local/connection.h"
#include "link/local/direct.h"

/*
 * A sender here can outrun a receiver's reposting as no network does. So where messages have been
 * flowing, one that finds no receive waits a little before it is refused or dropped.
 */
#define RELIABLE_GRACE_NS (100 * AR_US)
#define UNRELIABLE_GRACE_NS (20 * AR_MS)

/* Beyond the values of enum ar_verdict. */
enum {
    CANNOT_PULL = AR_OPERATION_ERROR + 1
};

enum {
    READ_AHEAD_LINES = 4
};

struct request {
    struct ar_channel *channel;
    const struct ar_record *record;
    struct ar_header header;
};

AR_INLINE struct ar_record *begin_response(const struct request *request, enum ar_response kind,
                                           uint32_t length)
{
    struct ar_record *record = ar_lane_reserve(&request->channel->responses_out);

    record->header = (struct ar_header){.opcode = kind,
                                        .length = (uint16_t)length,
                                        .dest_qpn = request->header.source_qpn,
                                        .ack = request->channel->requests_in.head,
                                        .remaining = request->header.remaining};
    return record;
}

AR_COLD static void send_nak(const struct request *request, enum ar_response kind, uint32_t verdict,
                             uint32_t rnr_timer)
{
    if (!(request->header.flags & AR_RECORD_RELIABLE)) {
        ar_engine_count(ar_channel_engine(request->channel), AR_COUNT_DROPPED_MESSAGES,
                        (request->header.flags & AR_RECORD_FIRST) && kind != AR_RESPONSE_VERDICT);
        return;
    }
    struct ar_record *record = begin_response(request, kind, 0);
    record->header.detail = verdict;
    record->header.remaining = rnr_timer;
    ar_lane_commit(&request->channel->responses_out, record, 0);
}

AR_COLD static bool look_for_room(struct ar_channel *channel, uint32_t length)
{
    ar_lane_release(&channel->responses_out, ar_load_acquire(&channel->theirs->response_head));
    if (ar_lane_has_room(&channel->responses_out, length))
        return true;
    ar_channel_starve(channel);
    return false;
}

/* Whether the message should stay in the lane for now. */
AR_COLD static bool waits_for_receive(const struct request *request,
                                      struct ar_connection *connection)
{
    struct ar_channel *channel = request->channel;
    const uint8_t flags = request->header.flags;

    if (!connection->flowing || ((flags & AR_RECORD_RELIABLE) && !(flags & AR_RECORD_PATIENT)))
        return false;
    const uint64_t now_ns = ar_now_ns();
    if (!channel->parked_until_ns)
        channel->parked_until_ns =
            now_ns + (flags & AR_RECORD_RELIABLE ? RELIABLE_GRACE_NS : UNRELIABLE_GRACE_NS);
    connection->flowing = now_ns < channel->parked_until_ns;
    return connection->flowing;
}

AR_INLINE struct ar_arrival arrival_of(const struct ar_header *header, uint32_t write_length)
{
    return (struct ar_arrival){header->opcode, header->flags & AR_RECORD_SOLICITED, header->imm,
                               write_length};
}

AR_NOINLINE static int pull_send(const struct request *request, struct ar_qp *qp)
{
    struct ar_reference source;
    struct ar_buffer buffer;

    ar_record_read_body(request->record, &source, sizeof(source));
    const enum ar_verdict verdict = ar_responder_open(qp, request->header.remaining, &buffer);
    if (verdict)
        return (int)verdict;
    if (!ar_direct_pull(request->channel, request->header.source_qpn, &source, &buffer,
                        request->header.remaining))
        return CANNOT_PULL;
    qp->incoming.offset += request->header.remaining;
    return AR_ACCEPTED;
}

AR_INLINE int take_send(const struct request *request, struct ar_qp *qp,
                        struct ar_connection *connection)
{
    const struct ar_header *header = &request->header;
    const struct ar_arrival arrival = arrival_of(header, 0);
    int verdict = AR_ACCEPTED;

    if (ar_likely((header->flags & (AR_RECORD_FIRST | AR_RECORD_ELSEWHERE)) == AR_RECORD_FIRST &&
                  header->length == header->remaining)) {
        verdict = (int)ar_responder_take_whole(qp, &arrival, request->record->body, header->length);
        connection->expected = 0;
        connection->flowing |= !verdict;
        return verdict;
    }
    if (header->flags & AR_RECORD_FIRST)
        verdict = (int)ar_responder_begin(qp);
    if (ar_unlikely(verdict))
        return verdict;
    if (ar_unlikely(header->flags & AR_RECORD_ELSEWHERE)) {
        verdict = pull_send(request, qp);
        connection->expected = 0;
    } else {
        verdict = (int)ar_responder_place(qp, request->record->body, header->length);
        connection->expected = header->remaining - header->length;
    }
    if (ar_unlikely(verdict) || connection->expected)
        return verdict;
    connection->flowing = true;
    return (int)ar_responder_deliver(qp, &arrival);
}

static enum ar_verdict take_write(const struct request *request, struct ar_qp *qp,
                                  struct ar_connection *connection)
{
    const struct ar_header *header = &request->header;
    const bool with_imm = header->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    const uint32_t length = header->length - (uint32_t)sizeof(struct ar_reference);
    enum ar_verdict verdict = AR_ACCEPTED;
    struct ar_reference target;

    if (header->length < sizeof(target))
        return AR_INVALID_REQUEST;
    ar_record_read_body(request->record, &target, sizeof(target));
    if (ar_unlikely(connection->refuses_next)) {
        connection->refuses_next = false;
        ar_key_explain(qp->number, "rkey", target.key, qp->pd_id, IBV_ACCESS_REMOTE_WRITE,
                       target.address, header->remaining);
        return AR_ACCESS_ERROR;
    }
    if (with_imm && (header->flags & AR_RECORD_FIRST))
        verdict = ar_responder_begin(qp);
    connection->expected = 0;
    if (!verdict && !(header->flags & AR_RECORD_ELSEWHERE)) {
        verdict = ar_responder_write(
            qp, &(struct ar_write_part){target.address, target.key, header->remaining,
                                        request->record->body + sizeof(target), length,
                                        header->flags & AR_RECORD_FIRST});
        connection->expected = header->remaining - length;
    }
    if (verdict || connection->expected || !with_imm)
        return verdict;
    connection->flowing = true;
    const struct ar_arrival arrival = arrival_of(header, target.extra);
    return ar_responder_deliver(qp, &arrival);
}

/* A read, an atomic or a flush. The lane has room for any response. */
static enum ar_verdict take_operation(const struct request *request, struct ar_qp *qp,
                                      struct ar_connection *connection)
{
    const uint8_t opcode = request->header.opcode;
    char *result = ar_lane_reserve(&request->channel->responses_out)->body;
    uint32_t length = sizeof(uint64_t);
    enum ar_verdict verdict;
    struct {
        struct ar_reference target;
        uint64_t words[2];
    } body;

    ar_record_read_body(request->record, &body, sizeof(body));
    connection->expected = 0;
    if (opcode == AR_WR_FLUSH)
        return ar_responder_flush(qp, body.target.key, body.target.address, body.target.extra,
                                  (uint8_t)body.words[0], (uint8_t)body.words[1]);
    if (opcode == IBV_WR_RDMA_READ) {
        length = (uint32_t)ar_min(body.target.extra, AR_FRAGMENT_BYTES);
        verdict = ar_responder_read(qp, body.target.key, body.target.address,
                                    request->header.remaining, result, length);
        connection->expected = request->header.remaining - length;
    } else {
        verdict = ar_responder_atomic(qp, opcode, body.target.key, body.target.address,
                                      body.words[0], body.words[1], (uint64_t *)result);
    }
    if (verdict)
        ar_lane_abandon(&request->channel->responses_out);
    else if (opcode != AR_WR_ATOMIC_WRITE)
        ar_lane_commit(&request->channel->responses_out,
                       begin_response(request, AR_RESPONSE_DATA, length), length);
    return verdict;
}

AR_NOINLINE static bool take_datagram(const struct request *request, struct ar_qp *qp,
                                      struct ar_connection *connection)
{
    const struct ar_header *header = &request->header;
    struct ar_datagram datagram = {
        .arrival = arrival_of(header, 0), .source_qpn = header->source_qpn, .qkey = header->detail};

    if (header->length < sizeof(datagram.address) || !(qp->opcodes >> header->opcode & 1) ||
        ar_load_relaxed(&ar_port_unplugged))
        return true;
    ar_record_read_body(request->record, &datagram.address, sizeof(datagram.address));
    datagram.address.is_global = request->record->body[offsetof(struct ar_address, is_global)] != 0;
    if (ar_gid_is_multicast(&datagram.address.dgid) && !ar_qp_in_group(qp, &datagram.address.dgid))
        return true;
    if (qp->rq->taken != qp->rq->posted)
        connection->flowing = true;
    else if (waits_for_receive(request, connection))
        return false;
    ar_responder_datagram(qp, &datagram, request->record->body + sizeof(datagram.address),
                          header->length - (uint32_t)sizeof(datagram.address));
    return true;
}

AR_INLINE enum ibv_qp_type responder_type(uint8_t flags)
{
    if (flags & AR_RECORD_RELIABLE)
        return flags & AR_RECORD_XRC ? IBV_QPT_XRC_RECV : IBV_QPT_RC;
    return flags & AR_RECORD_DATAGRAM ? IBV_QPT_UD : IBV_QPT_UC;
}

AR_INLINE bool is_in_sequence(const struct request *request, struct ar_connection *connection)
{
    const struct ar_header *header = &request->header;

    if (!(header->flags & AR_RECORD_FIRST))
        return connection->inbound == request->channel->serial && connection->expected &&
               connection->expected == header->remaining;
    if (ar_unlikely((header->flags & (AR_RECORD_RESUME | AR_RECORD_RELIABLE)) !=
                    AR_RECORD_RELIABLE))
        connection->inbound = ar_load_relaxed(&ar_port_unplugged) ? 0 : request->channel->serial;
    return connection->inbound == request->channel->serial;
}

AR_COLD static bool refuse(const struct request *request, struct ar_qp *qp, int verdict)
{
    struct ar_connection *connection = ar_connection_of(qp);

    if (verdict == AR_NOT_READY && waits_for_receive(request, connection))
        return false;
    connection->inbound = 0;
    if (verdict == CANNOT_PULL) {
        send_nak(request, AR_RESPONSE_SEND_THE_DATA, 0, 0);
        return true;
    }
    send_nak(request, AR_RESPONSE_VERDICT, (uint32_t)verdict, qp->attr.min_rnr_timer);
    if (qp->is_stand_in && verdict != AR_NOT_READY)
        ar_stand_in_report(qp, (enum ar_verdict)verdict);
    ar_responder_refuse(qp, (enum ar_verdict)verdict);
    return true;
}

AR_NOINLINE static int take_one_sided(const struct request *request, struct ar_qp *qp,
                                      struct ar_connection *connection)
{
    const struct ar_opcode *opcode = &ar_opcodes[request->header.opcode];

    request->channel->bulky |= request->header.remaining > AR_FRAGMENT_BYTES;
    if (opcode->traits & AR_OP_WRITES)
        return (int)take_write(request, qp, connection);
    if (!ar_qp_is_reliable(qp) || !opcode->name || (opcode->traits & AR_OP_LOCAL))
        return AR_INVALID_REQUEST;
    return (int)take_operation(request, qp, connection);
}

/* False if the request has to stay in the lane. */
AR_INLINE bool take_request(const struct request *request)
{
    const struct ar_header *header = &request->header;
    struct ar_engine *engine = ar_channel_engine(request->channel);
    struct ar_qp *qp = ar_qp_find(engine, header->dest_qpn);
    int verdict = AR_ACCEPTED;

    if (ar_unlikely(!qp) && (header->flags & AR_RECORD_XRC))
        qp = ar_stand_in_find(engine, header->dest_qpn);
    struct ar_connection *connection = qp ? ar_connection_of(qp) : NULL;
    if (ar_unlikely(!connection || qp->type != responder_type(header->flags) ||
                    (qp->type != IBV_QPT_UD && qp->attr.dest_qp_num != header->source_qpn))) {
        /* A QP whose process has yet to greet us is slow, not absent: ask for the request again. */
        const bool early =
            !qp && (header->flags & AR_RECORD_XRC) && ar_stand_in_awaits_owner(header->dest_qpn);

        send_nak(request, early ? AR_RESPONSE_OUT_OF_SEQUENCE : AR_RESPONSE_ABSENT, 0, 0);
        return true;
    }
    if (qp->type == IBV_QPT_UD)
        return take_datagram(request, qp, connection);
    if (ar_unlikely(!is_in_sequence(request, connection))) {
        send_nak(request, ar_port_unplugged ? AR_RESPONSE_ABSENT : AR_RESPONSE_OUT_OF_SEQUENCE, 0,
                 0);
        return true;
    }
    ar_responder_greet(qp);
    if (ar_unlikely(qp->type == IBV_QPT_XRC_RECV))
        verdict = (int)ar_responder_select_srq(qp, header->detail);
    if (ar_likely(!verdict))
        verdict = ar_opcodes[header->opcode].traits & AR_OP_SENDS
                      ? take_send(request, qp, connection)
                      : take_one_sided(request, qp, connection);
    return ar_likely(!verdict) || refuse(request, qp, verdict);
}

bool ar_respond(struct ar_channel *channel, uint32_t budget)
{
    struct ar_consumer *lane = &channel->requests_in;
    struct request request = {.channel = channel};
    const uint32_t start = lane->head;
    uint32_t ack = channel->requests_out.head;
    uint8_t flags = 0;

    while (lane->head - start < budget && (request.record = ar_lane_peek(lane))) {
        if (ar_unlikely(!ar_record_read_header(request.record, &request.header) ||
                        request.header.opcode >= AR_WR_OPCODE_COUNT)) {
            channel->broken = true;
            break;
        }
        /* In a stream, fetch the lines ahead while this one is being handled. */
        if (lane->head != start)
            __builtin_prefetch(ar_lane_at(lane->lane, lane->head + READ_AHEAD_LINES));
        /* What a message acknowledges completes before that message does. */
        if (request.header.ack != ack) {
            ack = request.header.ack;
            ar_requester_catch_up(channel, ack);
        }
        if (ar_unlikely(!ar_lane_has_room(&channel->responses_out, AR_FRAGMENT_BYTES)) &&
            !look_for_room(channel, AR_FRAGMENT_BYTES))
            break;
        if (ar_unlikely(!take_request(&request)))
            break;
        flags |= request.header.flags;
        lane->head += ar_record_lines(request.header.length);
        channel->parked_until_ns = 0;
        /* After a long copy the sender should not have to wait for the rest of the batch. */
        if (request.header.remaining > AR_CACHE_LINE * 16) {
            ar_store_release(&channel->mine->request_head, lane->head);
            budget -= (uint32_t)ar_min(budget, request.header.flags & AR_RECORD_ELSEWHERE ? 8 : 0);
        }
    }
    if (lane->head == start)
        return false;
    /* Pairs with the requester's load of the head: it then sees our responses and our writes. */
    ar_store_release(&channel->mine->request_head, lane->head);
    channel->replied = true;
    ar_channel_notify(channel, !(flags & AR_RECORD_RELIABLE));
    return true;
}
