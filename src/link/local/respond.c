#include "link/local/respond.h"

#include "core/queue/receive.h"
#include "core/queue/responder.h"
#include "link/local/bell.h"
#include "link/local/direct.h"
#include "link/local/local_qp.h"
#include "link/local/outcome.h"
#include "link/local/wake.h"
#include "link/local/xrc_shadow.h"

enum {
    CANNOT_PULL = AR_OPERATION_ERROR + 1, /* beyond the values of enum ar_syndrome */
    SHORT_BYTES = 1024,
    WRITE_FLAGS = AR_RECORD_FIRST | AR_RECORD_RELIABLE | AR_RECORD_ADDRESSED | AR_RECORD_ELSEWHERE,
};

struct request {
    struct ar_ring_pair *pair;
    const struct ar_record *record;
    struct ar_header header;
};

static bool is_port_disabled(const struct request *request)
{
    return ar_port_is_down(request->pair->peer->device);
}

AR_INLINE struct ar_record *begin_response(const struct request *request, enum ar_response kind,
                                           uint32_t length)
{
    struct ar_record *record = ar_ring_reserve(&request->pair->responses_out);

    record->header = (struct ar_header){.opcode = kind,
                                        .length = (uint16_t)length,
                                        .dest_qpn = request->header.source_qpn,
                                        .ack = request->pair->requests_in.head,
                                        .remaining = request->header.remaining};
    return record;
}

AR_COLD static void send_nak(const struct request *request, enum ar_response kind,
                             uint32_t syndrome, uint32_t rnr_timer)
{
    if (!(request->header.flags & AR_RECORD_RELIABLE)) {
        ar_engine_count(ar_ring_pair_engine(request->pair), AR_COUNT_DROPPED_MESSAGES,
                        (request->header.flags & AR_RECORD_FIRST) && kind != AR_RESPONSE_NAK);
        return;
    }
    struct ar_record *record = begin_response(request, kind, 0);
    request->pair->batch_marks |= AR_BATCH_NAK;
    record->header.detail = syndrome;
    record->header.remaining = rnr_timer;
    ar_ring_commit(&request->pair->responses_out, record, 0);
}

AR_COLD static bool look_for_room(struct ar_ring_pair *pair, uint32_t length)
{
    ar_ring_release(&pair->responses_out, ar_load_acquire(&pair->theirs->response_head));
    if (ar_ring_has_room(&pair->responses_out, length))
        return true;
    ar_ring_pair_starve(pair);
    return false;
}

/* Whether the message should stay in the ring for now. */
AR_COLD static bool waits_for_receive(const struct request *request, struct ar_local_qp *local_qp)
{
    struct ar_ring_pair *pair = request->pair;
    const uint8_t flags = request->header.flags;

    if (!(flags & AR_RECORD_RELIABLE)) {
        pair->parked_until_ns = ar_grace_lasts(local_qp, pair) ? AR_NEVER : 0;
        return pair->parked_until_ns;
    }
    if (!local_qp->flowing || !(flags & AR_RECORD_RNR_FOREVER))
        return false;

    const uint64_t now_ns = ar_now_ns();
    pair->parked_until_ns = pair->parked_until_ns ?: now_ns + AR_RELIABLE_GRACE_NS;
    local_qp->flowing = now_ns < pair->parked_until_ns;
    return local_qp->flowing;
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
    const enum ar_syndrome syndrome = ar_responder_open(qp, request->header.remaining, &buffer);
    if (syndrome)
        return (int)syndrome;
    if (!ar_direct_pull(request->pair, request->header.source_qpn, &source, &buffer,
                        request->header.remaining))
        return CANNOT_PULL;
    qp->incoming.offset += request->header.remaining;
    return AR_ACCEPTED;
}

AR_INLINE int take_send(const struct request *request, struct ar_qp *qp,
                        struct ar_local_qp *local_qp)
{
    const struct ar_header *header = &request->header;
    const struct ar_arrival arrival = arrival_of(header, 0);
    int syndrome = AR_ACCEPTED;

    if (ar_likely((header->flags & (AR_RECORD_FIRST | AR_RECORD_ELSEWHERE)) == AR_RECORD_FIRST &&
                  header->length == header->remaining)) {
        syndrome =
            (int)ar_responder_take_whole(qp, &arrival, request->record->body, header->length);
        local_qp->expected = 0;
        if (!syndrome)
            ar_local_qp_note_receive(local_qp);
        return syndrome;
    }
    if (header->flags & AR_RECORD_FIRST)
        syndrome = (int)ar_responder_begin(qp);
    if (ar_unlikely(syndrome))
        return syndrome;
    if (ar_unlikely(header->flags & AR_RECORD_ELSEWHERE)) {
        syndrome = pull_send(request, qp);
        local_qp->expected = 0;
    } else {
        syndrome = (int)ar_responder_place(qp, request->record->body, header->length);
        local_qp->expected = header->remaining - header->length;
    }
    if (ar_unlikely(syndrome) || local_qp->expected)
        return syndrome;
    ar_local_qp_note_receive(local_qp);
    return (int)ar_responder_deliver(qp, &arrival);
}

static enum ar_syndrome take_write(const struct request *request, struct ar_qp *qp,
                                   struct ar_local_qp *local_qp)
{
    const struct ar_header *header = &request->header;
    const bool with_imm = header->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    const uint32_t length = header->length - (uint32_t)sizeof(struct ar_reference);
    enum ar_syndrome syndrome = AR_ACCEPTED;
    struct ar_reference target;

    if (header->length < sizeof(target))
        return AR_INVALID_REQUEST;
    ar_record_read_body(request->record, &target, sizeof(target));
    if (ar_unlikely(local_qp->refuses_next)) {
        local_qp->refuses_next = false;
        ar_key_explain(qp->device, qp->number, "rkey", target.key, qp->target->pd_id,
                       IBV_ACCESS_REMOTE_WRITE, target.address, header->remaining);
        return AR_ACCESS_ERROR;
    }
    request->pair->was_written = !with_imm;
    if (request->pair->requests_out.head == request->pair->requests_out.tail)
        request->pair->answer_by_ns = 0;

    struct ar_write_part part = {target.address, target.key, header->remaining,
                                 .first = header->flags & AR_RECORD_FIRST};
    if (with_imm && part.first) {
        /* On a network only the last packet has the immediate data, and takes the receive. */
        part.has_receive = header->remaining <= qp->mtu_bytes;
        if (!part.has_receive && !(header->flags & AR_RECORD_ELSEWHERE))
            syndrome = ar_responder_write(qp, &part);
        syndrome = syndrome ?: ar_responder_begin(qp);
    }
    local_qp->expected = 0;
    if (!syndrome && !(header->flags & AR_RECORD_ELSEWHERE)) {
        part.data = request->record->body + sizeof(target);
        part.length = length;
        syndrome = ar_responder_write(qp, &part);
        local_qp->expected = header->remaining - length;
    } else if (!syndrome) {
        qp->served_bytes += header->remaining;
    }
    if (syndrome || local_qp->expected || !with_imm)
        return syndrome;
    ar_local_qp_note_receive(local_qp);
    const struct ar_arrival arrival = arrival_of(header, target.extra);
    return ar_responder_deliver(qp, &arrival);
}

/* A read, an atomic or a flush. The ring has room for any response. */
static enum ar_syndrome take_operation(const struct request *request, struct ar_qp *qp,
                                       struct ar_local_qp *local_qp)
{
    const uint8_t opcode = request->header.opcode;
    char *result = ar_ring_reserve(&request->pair->responses_out)->body;
    uint32_t length = sizeof(uint64_t);
    enum ar_syndrome syndrome;
    struct ar_operands body;

    ar_record_read_body(request->record, &body, sizeof(body));
    local_qp->expected = 0;
    request->pair->batch_marks |= AR_BATCH_DATA;
    if (opcode == AR_WR_FLUSH)
        return ar_responder_persist(qp, body.target.key, body.target.address, body.target.extra,
                                    (uint8_t)body.words[0], (uint8_t)body.words[1]);
    if (opcode == IBV_WR_RDMA_READ) {
        const struct ar_read_part part = {body.target.address, body.target.key,
                                          request->header.remaining, qp->target->pd_id, false};

        length = (uint32_t)ar_min(body.target.extra, AR_FRAGMENT_BYTES);
        syndrome = ar_responder_read(qp, &part, result, length);
        local_qp->expected = request->header.remaining - length;
    } else {
        syndrome = ar_responder_atomic(qp, opcode, body.target.key, body.target.address,
                                       body.words[0], body.words[1], (uint64_t *)result);
    }
    qp->served_bytes += syndrome ? 0 : length;
    if (syndrome)
        ar_ring_abandon(&request->pair->responses_out);
    else if (opcode != AR_WR_ATOMIC_WRITE)
        ar_ring_commit(&request->pair->responses_out,
                       begin_response(request, AR_RESPONSE_DATA, length), length);
    return syndrome;
}

AR_NOINLINE static bool take_datagram(const struct request *request, struct ar_qp *qp,
                                      struct ar_local_qp *local_qp)
{
    const struct ar_header *header = &request->header;
    struct ar_datagram datagram = {
        .arrival = arrival_of(header, 0), .source_qpn = header->source_qpn, .qkey = header->detail};

    if (header->length < sizeof(datagram.address) || !(qp->opcodes >> header->opcode & 1) ||
        is_port_disabled(request))
        return true;
    ar_record_read_body(request->record, &datagram.address, sizeof(datagram.address));
    datagram.address.is_global = request->record->body[offsetof(struct ar_address, is_global)] != 0;
    if (ar_gid_is_multicast(&datagram.address.dgid) && !ar_qp_in_group(qp, &datagram.address.dgid))
        return true;
    if (qp->target->rq->taken != qp->target->rq->posted)
        ar_local_qp_note_receive(local_qp);
    else if (waits_for_receive(request, local_qp))
        return false;
    ar_responder_datagram(qp, &datagram, request->record->body + sizeof(datagram.address),
                          header->length - (uint32_t)sizeof(datagram.address));
    return true;
}

/* A first record that resumes, or is unreliable, ends refusals: its pair becomes the `inbound`. */
AR_INLINE bool is_in_sequence(const struct request *request, struct ar_local_qp *local_qp)
{
    const struct ar_header *header = &request->header;

    if (!(header->flags & AR_RECORD_FIRST))
        return local_qp->inbound == request->pair->serial && local_qp->expected &&
               local_qp->expected == header->remaining;
    if (ar_unlikely((header->flags & (AR_RECORD_RESUME | AR_RECORD_RELIABLE)) !=
                    AR_RECORD_RELIABLE))
        local_qp->inbound = is_port_disabled(request) ? 0 : request->pair->serial;
    return local_qp->inbound == request->pair->serial;
}

AR_INLINE void count_packets(const struct ar_header *header, struct ar_qp *qp,
                             const struct ar_local_qp *local_qp)
{
    if (!(header->flags & AR_RECORD_FIRST))
        return;
    if (ar_unlikely(ar_qp_is_shadow(qp)))
        local_qp->bypassed->packets += ar_qp_count_packets(qp, header->remaining);
    else
        qp->received_packets += ar_qp_count_packets(qp, header->remaining);
}

AR_COLD static bool refuse(const struct request *request, struct ar_qp *qp, int syndrome)
{
    struct ar_local_qp *local_qp = ar_local_qp_of(qp);

    if (syndrome == AR_RNR_NAK && waits_for_receive(request, local_qp))
        return false;
    local_qp->inbound = 0;
    if (!ar_qp_is_reliable(qp))
        count_packets(&request->header, qp, local_qp);
    if (syndrome == CANNOT_PULL) {
        send_nak(request, AR_RESPONSE_SEND_THE_DATA, 0, 0);
        return true;
    }
    send_nak(request, AR_RESPONSE_NAK, (uint32_t)syndrome, qp->attr.min_rnr_timer);
    if (ar_qp_is_shadow(qp) && syndrome != AR_RNR_NAK)
        ar_xrc_shadow_report(qp, (enum ar_syndrome)syndrome);
    ar_responder_refuse(qp, (enum ar_syndrome)syndrome);
    return true;
}

/* Whether a whole write follows the request, for the same QP. If so, it becomes the request. */
static bool go_to_next_write(struct request *request, struct ar_qp *qp,
                             struct ar_local_qp *local_qp)
{
    struct ar_ring_pair *pair = request->pair;
    const struct ar_header *header = &request->header;
    struct ar_consumer ring = pair->requests_in;
    struct request next = {.pair = pair};

    ar_ring_consume(&ring, header->length);
    next.record = ring.next;
    if (local_qp->expected || ring.head - pair->batch_start >= AR_RING_LINES ||
        !ar_ring_pair_look_ahead(pair, &ring, &next.header) ||
        next.header.opcode != IBV_WR_RDMA_WRITE || next.header.dest_qpn != header->dest_qpn ||
        next.header.source_qpn != header->source_qpn || next.header.detail != header->detail ||
        (next.header.flags & WRITE_FLAGS) != ((header->flags & WRITE_FLAGS) | AR_RECORD_FIRST))
        return false;
    count_packets(header, qp, local_qp);
    pair->batch_flags |= header->flags;
    ar_ring_consume(&pair->requests_in, header->length);
    *request = next;
    return true;
}

/* Takes the writes that may overtake an unlanded one, with no acknowledgement between them. */
AR_COLD static enum ar_syndrome take_run_of_writes(struct request *request, struct ar_qp *qp,
                                                   struct ar_local_qp *local_qp,
                                                   enum ar_syndrome syndrome)
{
    while (!syndrome && qp->has_unlanded && go_to_next_write(request, qp, local_qp))
        syndrome = take_write(request, qp, local_qp);
    ar_responder_land(qp);
    return syndrome;
}

AR_NOINLINE static int take_one_sided(struct request *request, struct ar_qp *qp,
                                      struct ar_local_qp *local_qp)
{
    const struct ar_opcode *opcode = &ar_opcodes[request->header.opcode];

    request->pair->bulky |= request->header.remaining > AR_FRAGMENT_BYTES;
    if (opcode->traits & AR_OP_WRITES) {
        const enum ar_syndrome syndrome = take_write(request, qp, local_qp);

        return (int)(ar_unlikely(qp->has_unlanded)
                         ? take_run_of_writes(request, qp, local_qp, syndrome)
                         : syndrome);
    }
    if (!ar_qp_is_reliable(qp) || !opcode->name || (opcode->traits & AR_OP_LOCAL))
        return AR_INVALID_REQUEST;
    return (int)take_operation(request, qp, local_qp);
}

/* A send that follows needs none of the checks in take_request(), until one of them may fail. */
static void admit(const struct request *request, struct ar_qp *qp, struct ar_local_qp *local_qp)
{
    struct ar_ring_pair *pair = request->pair;

    if (qp->type != IBV_QPT_RC || qp->recv_ops != &ar_receive_ops || qp->incoming.active ||
        local_qp->expected || !local_qp->flowing || (qp->sq.notices & AR_SQ_HOLDING))
        return;
    pair->admitted = qp;
    pair->admitted_qpns = ar_record_qpns(request->header.dest_qpn, request->header.source_qpn);
    local_qp->admitted_by = pair;
}

/* False if the request has to stay in the ring. */
AR_INLINE bool take_request(struct request *request)
{
    const struct ar_header *header = &request->header;
    struct ar_engine *engine = ar_ring_pair_engine(request->pair);
    struct ar_qp *qp = ar_qp_find(engine, header->dest_qpn);
    int syndrome = AR_ACCEPTED;

    if (ar_unlikely(!qp) && ar_record_type(header->flags) == IBV_QPT_XRC_RECV)
        qp = ar_xrc_shadow_find(engine, header->dest_qpn);
    struct ar_local_qp *local_qp = qp ? ar_local_qp_of(qp) : NULL;
    if (ar_unlikely(!local_qp || qp->type != ar_record_type(header->flags) ||
                    (qp->type != IBV_QPT_UD && qp->attr.dest_qp_num != header->source_qpn))) {
        /* If the XRC QP's process has not sent its HELLO yet, ask for the request again. */
        const bool early = !qp && ar_record_type(header->flags) == IBV_QPT_XRC_RECV &&
                           ar_xrc_shadow_awaits_owner(engine->device, header->dest_qpn);

        send_nak(request, early ? AR_RESPONSE_OUT_OF_SEQUENCE : AR_RESPONSE_ABSENT, 0, 0);
        return true;
    }
    if (qp->type == IBV_QPT_UD)
        return take_datagram(request, qp, local_qp);
    ar_ring_pair_dismiss(local_qp->admitted_by);
    if (ar_unlikely(!is_in_sequence(request, local_qp))) {
        send_nak(request,
                 is_port_disabled(request) ? AR_RESPONSE_ABSENT : AR_RESPONSE_OUT_OF_SEQUENCE, 0,
                 0);
        return true;
    }
    ar_responder_note_request(qp);
    if (ar_unlikely(qp->type == IBV_QPT_XRC_RECV))
        syndrome = (int)ar_responder_select_srq(qp, header->detail);
    if (ar_likely(!syndrome))
        syndrome = ar_opcodes[header->opcode].traits & AR_OP_SENDS
                       ? take_send(request, qp, local_qp)
                       : take_one_sided(request, qp, local_qp);
    if (ar_unlikely(syndrome))
        return refuse(request, qp, syndrome);
    count_packets(header, qp, local_qp);
    admit(request, qp, local_qp);
    return true;
}

/* The requests that a message acknowledges must complete before its own receive does. */
AR_INLINE void take_ack(struct ar_ring_pair *pair, uint32_t ack)
{
    if (ar_position_before(pair->requests_out.head, ack))
        ar_requester_catch_up(pair, ack);
}

/* False if it stays in the ring. */
AR_NOINLINE static bool take_record(struct ar_ring_pair *pair)
{
    struct ar_consumer *ring = &pair->requests_in;
    struct request request = {.pair = pair, .record = ring->next};
    const struct ar_header *header = &request.header;

    if (ar_unlikely(!ar_record_read_header(request.record, &request.header) ||
                    header->opcode >= AR_WR_OPCODE_COUNT)) {
        ar_ring_pair_break(pair);
        return false;
    }
    if (ar_unlikely(!ar_ring_has_room(&pair->responses_out, AR_FRAGMENT_BYTES)) &&
        !look_for_room(pair, AR_FRAGMENT_BYTES))
        return false;
    ar_ring_pair_dismiss(pair);
    if (header->source_qpn != pair->last_source && ring->head != pair->batch_start)
        pair->batch_marks |= AR_BATCH_MANY_QPS;
    pair->last_source = header->source_qpn;
    if (ar_unlikely(!take_request(&request)))
        return false;
    ar_ring_consume(ring, header->length);
    pair->batch_flags |= header->flags;
    pair->parked_until_ns = 0;
    /* After a long copy the sender should not have to wait for the rest of the batch. */
    if (header->remaining > SHORT_BYTES)
        ar_store_release(&pair->mine->request_head, ring->head);
    return true;
}

AR_INLINE bool deliver_short(struct ar_ring_pair *pair, const struct ar_record *record,
                             enum ibv_wr_opcode opcode, union ar_record_kind kind)
{
    struct ar_qp *qp = pair->admitted;
    const struct ar_arrival arrival = {
        opcode, kind.flags & AR_RECORD_SOLICITED,
        opcode == IBV_WR_SEND ? 0 : ar_load_narrow(record->header.imm), 0};

    if (ar_unlikely(!qp || kind.length > SHORT_BYTES || kind.length != record->header.remaining ||
                    record->qpns != pair->admitted_qpns ||
                    !ar_receive_at_once(qp, &qp->own_target, &arrival, record->body, kind.length)))
        return false;
    qp->received_packets += ar_qp_count_packets(qp, kind.length);
    pair->batch_flags |= kind.flags;
    ar_ring_consume(&pair->requests_in, kind.length);
    return true;
}

/* A short send in one record, for the admitted QP. False if it needs take_record(). */
AR_INLINE bool take_admitted(struct ar_ring_pair *pair)
{
    const struct ar_record *record = pair->requests_in.next;
    /* The peer can change a record at any time, so what is both checked and used is read once. */
    const union ar_record_kind kind = {ar_load_narrow(record->kind)};
    const uint8_t whole = AR_RECORD_FIRST | AR_RECORD_RELIABLE;
    const union ar_record_kind mask = {.opcode = UINT8_MAX,
                                       .flags = whole | AR_RECORD_ADDRESSED | AR_RECORD_ELSEWHERE};
    const uint32_t seen = kind.word & mask.word;

    if (ar_likely(seen == (union ar_record_kind){.opcode = IBV_WR_SEND, .flags = whole}.word))
        return deliver_short(pair, record, IBV_WR_SEND, kind);
    return seen == (union ar_record_kind){.opcode = IBV_WR_SEND_WITH_IMM, .flags = whole}.word &&
           deliver_short(pair, record, IBV_WR_SEND_WITH_IMM, kind);
}

void ar_respond(struct ar_ring_pair *pair, int32_t budget)
{
    struct ar_consumer *ring = &pair->requests_in;

    for (;;) {
        take_ack(pair, ar_load_narrow(ring->next->header.ack));
        if (!take_admitted(pair) && ar_unlikely(!take_record(pair))) {
            /* What follows in the ring has no turn, so its ACKs must come from the head. */
            ar_requester_catch_up(pair, ar_load_acquire(&pair->theirs->request_head));
            if (ring->head == pair->batch_start)
                return;
            break;
        }
        if (!ar_ring_peek(ring))
            break;
        /* Such a record is short, but its copy is not. */
        budget -= pair->batch_flags & AR_RECORD_ELSEWHERE ? 8 : 0;
        if ((int32_t)(ring->head - pair->batch_start) >= budget)
            break;
        /* In a stream, prefetch later lines while this record is handled. */
        __builtin_prefetch(ar_ring_at(ring->ring, ring->head + AR_READ_AHEAD_LINES));
    }
    /* Pairs with the requester's load of the head: it then sees our responses and our writes. */
    ar_store_release(&pair->mine->request_head, ring->head);
    if (!ar_ring_pair_is_watched(pair))
        ar_wake_for_acks(pair);
    pair->batch_start = ring->head;
    pair->batch_marks = pair->batch_flags = 0;
}
