/* Sending a request: straight into the peer's memory where that is best, else through the lane. */
#include "base/options.h"
#include "base/sys.h"
#include "link/local/connection.h"
#include "link/local/direct.h"
#include "link/local/split.h"

enum {
    /* From this size on, one mapped copy by the receiver beats two through the lane. */
    MAPPED_PULL_BYTES = 4096,
    PATIENCE_POLLS = 256,
    WRITE_AHEAD_LINES = 8,
};

/* The record at the tail, with the fields that every request has. */
AR_INLINE struct ar_record *begin_record(struct ar_connection *connection, const struct ar_wqe *wqe,
                                         uint32_t body_bytes, uint8_t flags)
{
    const struct ar_channel *channel = connection->channel;
    struct ar_record *record = ar_lane_reserve(&channel->requests_out);

    record->header = (struct ar_header){
        .opcode = wqe->opcode,
        .flags = connection->flags | flags | (connection->offset ? 0 : AR_RECORD_FIRST) |
                 (wqe->flags & IBV_SEND_SOLICITED ? AR_RECORD_SOLICITED : 0),
        .length = (uint16_t)body_bytes,
        .dest_qpn = connection->qp->attr.dest_qp_num,
        .source_qpn = connection->qp->number,
        .ack = channel->requests_in.head,
        .remaining = wqe->length - connection->offset,
        .imm = ar_load_narrow(wqe->imm),
        .detail = ar_load_narrow(wqe->target),
    };
    return record;
}

AR_INLINE void commit_record(struct ar_connection *connection, struct ar_wqe *wqe,
                             struct ar_record *record, uint32_t body_bytes)
{
    struct ar_channel *channel = connection->channel;

    if (!connection->offset)
        wqe->link_scratch[0] = channel->requests_out.tail;
    ar_lane_commit(&channel->requests_out, record, body_bytes);
    connection->flags &= (uint8_t)~AR_RECORD_RESUME;
    connection->sent_message = ar_wqe_traits(wqe) & (AR_OP_SENDS | AR_OP_IMM);
    connection->last_end = channel->requests_out.tail;
    ar_channel_notify(channel, false);
}

AR_INLINE enum ar_send_result finish(struct ar_connection *connection)
{
    struct ar_channel *channel = connection->channel;

    connection->offset = 0;
    ar_engine_count(ar_channel_engine(channel), AR_COUNT_RING_REQUESTS, 1);
    if (!(connection->flags & AR_RECORD_RELIABLE))
        return AR_SEND_COMPLETE;
    channel->flights[channel->end_flight++ % AR_LANE_LINES] =
        (struct ar_flight){connection->qp, channel->requests_out.tail};
    channel->patience = channel->replied ? PATIENCE_POLLS : 0;
    channel->replied = false;
    if (ar_unlikely(!channel->watched))
        ar_channel_watch(channel);
    return AR_SEND_IN_FLIGHT;
}

AR_COLD static enum ar_send_result wait_for_room(struct ar_connection *connection)
{
    const enum ar_send_result result = ar_connection_wait(connection);

    if (result == AR_SEND_COMPLETE) {
        connection->offset = 0;
        ar_engine_count(ar_qp_engine(connection->qp), AR_COUNT_DROPPED_MESSAGES, 1);
    }
    return result;
}

/* The next message starts afresh, and the responder abandons this one. */
AR_COLD static enum ar_send_result fault(struct ar_connection *connection)
{
    ar_lane_abandon(&connection->channel->requests_out);
    if (ar_sq_is_caught_up(&connection->qp->sq))
        connection->offset = 0;
    return AR_SEND_FAULT;
}

AR_INLINE enum ar_send_result send_data(struct ar_connection *connection, struct ar_wqe *wqe,
                                        const struct ar_buffer *buffer, bool writes)
{
    const uint32_t prefix = writes ? sizeof(struct ar_reference) : 0;

    do {
        const uint32_t length =
            (uint32_t)ar_min(wqe->length - connection->offset, AR_FRAGMENT_BYTES);

        if (ar_unlikely(!ar_lane_has_room(&connection->channel->requests_out, prefix + length)))
            return wait_for_room(connection);
        /* The first line comes last, since the peer may be reading it over and over. */
        char *body = ar_lane_reserve(&connection->channel->requests_out)->body;
        if (ar_unlikely(!ar_buffer_gather(buffer, connection->offset, body + prefix, length)))
            return fault(connection);
        struct ar_record *record = begin_record(connection, wqe, prefix + length, 0);
        if (writes)
            *(struct ar_reference *)body = (struct ar_reference){
                wqe->remote_address + connection->offset, wqe->rkey, wqe->length};
        commit_record(connection, wqe, record, prefix + length);
        connection->offset += length;
    } while (connection->offset < wqe->length);
    return finish(connection);
}

/* One line: a reference, and up to two words. */
static bool send_reference(struct ar_connection *connection, struct ar_wqe *wqe, uint8_t flags,
                           struct ar_reference reference, uint64_t first, uint64_t second)
{
    const struct {
        struct ar_reference reference;
        uint64_t words[2];
    } body = {reference, {first, second}};

    if (!ar_lane_has_room(&connection->channel->requests_out, sizeof(body)))
        return false;
    struct ar_record *record = begin_record(connection, wqe, sizeof(body), flags);
    memcpy(record->body, &body, sizeof(body));
    commit_record(connection, wqe, record, sizeof(body));
    return true;
}

/* Each part has its own request, so the responder needs no state and answers with one record. */
static enum ar_send_result send_read(struct ar_connection *connection, struct ar_wqe *wqe)
{
    do {
        const uint64_t address = wqe->remote_address + connection->offset;
        /* Parts end between words, so that each word is read at once. */
        const uint32_t length = (uint32_t)ar_min(wqe->length - connection->offset,
                                                 AR_FRAGMENT_BYTES - address % AR_WORD);
        const struct ar_reference part = {address, wqe->rkey, length};

        if (!send_reference(connection, wqe, 0, part, 0, 0))
            return wait_for_room(connection);
        connection->offset += length;
    } while (connection->offset < wqe->length);
    return finish(connection);
}

static enum ar_send_result send_operands(struct ar_connection *connection, struct ar_wqe *wqe,
                                         const struct ar_buffer *buffer)
{
    struct ar_reference reference = {wqe->remote_address, wqe->rkey, 0};
    uint64_t first = wqe->atomic.compare_add;
    uint64_t second = wqe->atomic.swap;

    if (wqe->opcode == AR_WR_FLUSH) {
        reference.extra = wqe->flush.length;
        first = wqe->flush.placement;
        second = wqe->flush.level;
    } else if (wqe->opcode == AR_WR_ATOMIC_WRITE && !ar_buffer_gather(buffer, 0, &first, 8)) {
        return AR_SEND_FAULT;
    }
    return send_reference(connection, wqe, 0, reference, first, second) ? finish(connection)
                                                                        : wait_for_room(connection);
}

static bool receiver_should_pull(struct ar_connection *connection, const struct ar_wqe *wqe,
                                 const struct ar_buffer *buffer)
{
    struct ar_channel *channel = connection->channel;
    struct ar_grant region;

    if (!(connection->flags & AR_RECORD_RELIABLE) || connection->offset || wqe->sge_count != 1 ||
        !ar_buffer_is_simple(buffer) || !ar_key_read_own(wqe->sges[0].lkey, &region) ||
        (region.flags & AR_KEY_REMAPPED))
        return false;
    if (channel->by_value) {
        channel->by_value--;
        return false;
    }
    if (channel->theirs->pulls && ar_options()->process_vm == AR_ALWAYS)
        return true;
    if (channel->peer->is_self)
        return ar_options()->zerocopy != AR_OFF;

    /* The lane's two copies run on two cores, and beat the kernel's one unless we can help. */
    if (!(region.flags & AR_KEY_MAPPABLE))
        return wqe->length >= AR_SPLIT_BYTES && channel->theirs->pulls && channel->watched &&
               channel->peer->process_vm && !ar_channel_prefers_lane(channel);

    const uint64_t first_page = ar_align_up(region.host, ar_page_size());
    const uint64_t end_page = ar_align_down(region.host + region.length, ar_page_size());
    return ar_range_within((uintptr_t)buffer->spans[0].data, wqe->length, first_page,
                           end_page - first_page);
}

AR_NOINLINE static enum ar_send_result
send_large(struct ar_connection *connection, struct ar_wqe *wqe, const struct ar_buffer *buffer)
{
    if (!receiver_should_pull(connection, wqe, buffer))
        return send_data(connection, wqe, buffer, false);

    const struct ar_reference source = {wqe->sges[0].addr, wqe->sges[0].lkey,
                                        ar_own_record(connection->qp->number)->resets};
    return send_reference(connection, wqe, AR_RECORD_ELSEWHERE, source, 0, 0)
               ? finish(connection)
               : wait_for_room(connection);
}

AR_NOINLINE static enum ar_send_result
send_one_sided(struct ar_connection *connection, struct ar_wqe *wqe, const struct ar_buffer *buffer)
{
    const uint8_t traits = ar_wqe_traits(wqe);

    if (wqe->length > AR_FRAGMENT_BYTES)
        ar_channel_publish_cpu(connection->channel);
    if (traits & AR_OP_WRITES)
        return send_data(connection, wqe, buffer, true);
    return traits & AR_OP_READS ? send_read(connection, wqe)
                                : send_operands(connection, wqe, buffer);
}

/* The data is in place, and the lane, being empty of our requests, was checked for room. */
static enum ar_send_result announce_write(struct ar_connection *connection, struct ar_wqe *wqe)
{
    const struct ar_reference written = {wqe->remote_address, wqe->rkey, wqe->length};

    send_reference(connection, wqe, AR_RECORD_ELSEWHERE, written, 0, 0);
    return finish(connection);
}

static enum ar_send_result send_datagram_to(struct ar_connection *connection, struct ar_wqe *wqe,
                                            const struct ar_buffer *buffer, uint32_t qpn)
{
    const uint32_t body_bytes = sizeof(wqe->address) + wqe->length;
    const enum ar_send_result routed = ar_connection_route(connection, qpn);

    if (ar_unlikely(routed != AR_SEND_IN_FLIGHT))
        return routed;
    if (ar_unlikely(!ar_lane_has_room(&connection->channel->requests_out, body_bytes)))
        return wait_for_room(connection);

    char *body = ar_lane_reserve(&connection->channel->requests_out)->body;
    if (ar_unlikely(!ar_buffer_gather(buffer, 0, body + sizeof(wqe->address), wqe->length)))
        return fault(connection);
    memcpy(body, &wqe->address, sizeof(wqe->address));
    struct ar_record *record = begin_record(connection, wqe, body_bytes, 0);
    record->header.dest_qpn = qpn;
    record->header.detail = wqe->rkey;
    commit_record(connection, wqe, record, body_bytes);
    return finish(connection);
}

static enum ar_send_result send_to_all(struct ar_connection *connection, struct ar_wqe *wqe,
                                       const struct ar_buffer *buffer)
{
    const struct ar_qp *qp = connection->qp;
    enum ar_send_result result = AR_SEND_COMPLETE;
    uint32_t member;

    if (ar_likely(wqe->target != AR_MULTICAST_QPN))
        return send_datagram_to(connection, wqe, buffer, wqe->target);
    while (result == AR_SEND_COMPLETE &&
           (member = ar_group_next_member(&wqe->address.dgid, connection->member))) {
        if (member != qp->number || !(qp->create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB))
            result = send_datagram_to(connection, wqe, buffer, member);
        if (result == AR_SEND_BLOCKED)
            return result;
        connection->member = member;
    }
    connection->member = 0;
    return result;
}

AR_NOINLINE static enum ar_send_result
send_datagram(struct ar_connection *connection, struct ar_wqe *wqe, const struct ar_buffer *buffer)
{
    char *copy =
        ar_unlikely(!ar_list_empty(&connection->copies)) ? ar_copies_find(connection) : NULL;
    struct ar_buffer copied;

    if (copy)
        ar_buffer_set(&copied, (struct ar_span){copy, wqe->length, 0});
    const enum ar_send_result result = connection->paused
                                           ? AR_SEND_BLOCKED
                                           : send_to_all(connection, wqe, copy ? &copied : buffer);
    if (ar_unlikely(result == AR_SEND_BLOCKED) && ar_connection_makes_contact(connection->qp))
        ar_copies_take(connection);
    return result;
}

AR_NOINLINE static enum ar_send_result send_anything(struct ar_qp *qp, struct ar_wqe *wqe,
                                                     const struct ar_buffer *buffer)
{
    struct ar_connection *connection = ar_connection_of(qp);

    /* An unreliable QP outlives a request that fails half-way, as when its key is closed. */
    if (connection->under_way != qp->sq.next) {
        connection->under_way = qp->sq.next;
        connection->offset = 0;
        connection->member = 0;
    }
    if (qp->type == IBV_QPT_UD)
        return send_datagram(connection, wqe, buffer);
    if (ar_unlikely(connection->paused))
        return AR_SEND_BLOCKED;
    if (ar_unlikely(connection->result_lost))
        return AR_SEND_FAULT;
    if (ar_unlikely(!connection->channel || qp->type > IBV_QPT_UC)) {
        const uint32_t target = qp->type == IBV_QPT_XRC_SEND ? wqe->target : qp->attr.dest_qp_num;
        if (!connection->channel || connection->target != target) {
            const enum ar_send_result routed = ar_connection_route(connection, target);
            if (routed == AR_SEND_COMPLETE)
                connection->offset = 0;
            if (routed != AR_SEND_IN_FLIGHT)
                return routed;
        }
    }
    if (ar_wqe_traits(wqe) & AR_OP_SENDS)
        return ar_likely(wqe->length < MAPPED_PULL_BYTES)
                   ? send_data(connection, wqe, buffer, false)
                   : send_large(connection, wqe, buffer);

    switch (ar_direct_access(connection, wqe, buffer)) {
    case AR_DIRECT_DONE:
        connection->troubled_since_ns = 0;
        return ar_unlikely(ar_wqe_traits(wqe) & AR_OP_IMM) ? announce_write(connection, wqe)
                                                           : AR_SEND_COMPLETE;
    case AR_DIRECT_UNCONFIRMED:
        return announce_write(connection, wqe);
    case AR_DIRECT_LATER:
        return wait_for_room(connection);
    default:
        if (ar_unlikely(connection->result_lost))
            return AR_SEND_FAULT;
        return connection->paused ? AR_SEND_BLOCKED : send_one_sided(connection, wqe, buffer);
    }
}

AR_NOINLINE static enum ar_send_result send_short(struct ar_connection *connection,
                                                  struct ar_wqe *wqe, const char *data)
{
    struct ar_channel *channel = connection->channel;
    const struct ar_producer *lane = &channel->requests_out;
    const uint32_t length = wqe->length;

    /* In a stream, take the lines ahead from the peer's cache before our stores wait for them. */
    if (channel->end_flight - channel->first_flight > 1)
        ar_prefetch_for_writing(ar_lane_at(lane->lane, lane->tail + WRITE_AHEAD_LINES));
    if (ar_unlikely(!ar_copy_in(ar_lane_reserve(lane)->body, data, length)))
        return fault(connection);
    commit_record(connection, wqe, begin_record(connection, wqe, length, 0), length);
    return finish(connection);
}

/* The lane is never wrong, so a recent verdict in its favour stands while the target answers. */
AR_INLINE bool keeps_to_lane(struct ar_connection *connection, const struct ar_wqe *wqe)
{
    if (!connection->lane_spell || connection->lane_key != wqe->rkey ||
        wqe->length > AR_FRAGMENT_BYTES || connection->channel->passive_for ||
        !(ar_load_relaxed(&connection->channel->theirs->bell) & AR_BELL_WATCHED))
        return false;
    connection->lane_spell--;
    return true;
}

enum ar_send_result ar_request_send(struct ar_qp *qp, struct ar_wqe *wqe,
                                    const struct ar_buffer *buffer)
{
    struct ar_connection *connection = ar_connection_of(qp);

    if (ar_likely(connection->channel && !connection->paused && !connection->offset &&
                  qp->type <= IBV_QPT_UC && ar_buffer_is_simple(buffer))) {
        if (!(ar_wqe_traits(wqe) & AR_OP_SENDS)) {
            if (keeps_to_lane(connection, wqe))
                return send_one_sided(connection, wqe, buffer);
            return ar_direct_repeat(qp, wqe, buffer->spans[0].data)
                       ? AR_SEND_COMPLETE
                       : send_anything(qp, wqe, buffer);
        }
        if (ar_likely(wqe->length < MAPPED_PULL_BYTES &&
                      ar_lane_has_room(&connection->channel->requests_out, wqe->length)))
            return send_short(connection, wqe, buffer->spans[0].data);
    }
    return send_anything(qp, wqe, buffer);
}
