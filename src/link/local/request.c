#include "link/local/request.h"

#include "base/options.h"
#include "base/sys.h"
#include "core/device/numbers.h"
#include "core/queue/sq.h"
#include "link/local/direct.h"
#include "link/local/groups.h"
#include "link/local/record.h"
#include "link/local/route.h"
#include "link/local/split.h"
#include "link/local/spool.h"

/* The record at the tail. `length`: the bytes of the message that it stands for. */
static struct ar_record *begin_record(const struct ar_local_qp *local_qp, const struct ar_wqe *wqe,
                                      uint32_t body_bytes, uint32_t length, uint8_t flags)
{
    struct ar_record *record = ar_ring_reserve(&local_qp->pair->requests_out);
    const uint32_t remaining = wqe->length - local_qp->offset;

    ar_record_fill(record, local_qp, local_qp->pair, wqe->opcode,
                   flags | ar_record_flags(wqe, !local_qp->offset, length == remaining), body_bytes,
                   remaining);
    record->header.imm = wqe->imm;
    record->header.detail = wqe->target;
    return record;
}

static void commit_record(struct ar_local_qp *local_qp, struct ar_wqe *wqe,
                          struct ar_record *record, uint32_t body_bytes)
{
    ar_record_commit(record, local_qp, local_qp->pair, wqe, !local_qp->offset, body_bytes);
    local_qp->last_end = local_qp->pair->requests_out.tail;
}

static enum ar_send_result finish(struct ar_local_qp *local_qp, const struct ar_wqe *wqe)
{
    local_qp->offset = 0;
    return ar_request_finish(local_qp->qp, local_qp, local_qp->pair, wqe,
                             ar_wqe_traits(wqe) & (AR_OP_SENDS | AR_OP_IMM));
}

/* The source buffer faulted. The responder drops this message when the next one begins. */
AR_COLD static enum ar_send_result fault(struct ar_local_qp *local_qp)
{
    ar_ring_abandon(&local_qp->pair->requests_out);
    if (ar_sq_is_caught_up(&local_qp->qp->sq))
        local_qp->offset = 0;
    return AR_SEND_FAULT;
}

AR_INLINE enum ar_send_result send_data(struct ar_local_qp *local_qp, struct ar_wqe *wqe,
                                        const struct ar_buffer *buffer, bool writes)
{
    const uint32_t prefix = writes ? sizeof(struct ar_reference) : 0;

    do {
        const uint32_t length = (uint32_t)ar_min(wqe->length - local_qp->offset, AR_FRAGMENT_BYTES);

        if (ar_unlikely(
                !ar_local_qp_has_room(local_qp, &local_qp->pair->requests_out, prefix + length)))
            return ar_local_qp_wait(local_qp);
        /* The header is written last, since the peer is polling its cache line. */
        char *body = ar_ring_reserve(&local_qp->pair->requests_out)->body;
        if (ar_unlikely(!ar_buffer_gather(buffer, local_qp->offset, body + prefix, length)))
            return fault(local_qp);
        struct ar_record *record = begin_record(local_qp, wqe, prefix + length, length, 0);
        if (writes)
            *(struct ar_reference *)body = (struct ar_reference){
                wqe->remote_address + local_qp->offset, wqe->rkey, wqe->length};
        commit_record(local_qp, wqe, record, prefix + length);
        local_qp->offset += length;
    } while (local_qp->offset < wqe->length);
    return finish(local_qp, wqe);
}

/* Sends a record of one cache line. False if there is no room. */
static bool send_reference(struct ar_local_qp *local_qp, struct ar_wqe *wqe, uint8_t flags,
                           struct ar_reference reference, uint64_t first, uint64_t second)
{
    const struct ar_operands body = {reference, {first, second}};

    if (!ar_ring_has_room(&local_qp->pair->requests_out, sizeof(body)))
        return false;
    const uint32_t length = wqe->opcode == IBV_WR_RDMA_READ ? reference.extra : wqe->length;
    struct ar_record *record = begin_record(local_qp, wqe, sizeof(body), length, flags);
    memcpy(record->body, &body, sizeof(body));
    commit_record(local_qp, wqe, record, sizeof(body));
    return true;
}

/* Each fragment is a request of its own, so the responder keeps no state between responses. */
static enum ar_send_result send_read(struct ar_local_qp *local_qp, struct ar_wqe *wqe)
{
    do {
        const uint64_t address = wqe->remote_address + local_qp->offset;
        /* Parts end between words, so that each word is read at once. */
        const uint32_t length =
            (uint32_t)ar_min(wqe->length - local_qp->offset, AR_FRAGMENT_BYTES - address % AR_WORD);
        const struct ar_reference part = {address, wqe->rkey, length};

        if (!send_reference(local_qp, wqe, 0, part, 0, 0))
            return ar_local_qp_wait(local_qp);
        local_qp->offset += length;
    } while (local_qp->offset < wqe->length);
    return finish(local_qp, wqe);
}

static enum ar_send_result send_operands(struct ar_local_qp *local_qp, struct ar_wqe *wqe,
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
    return send_reference(local_qp, wqe, 0, reference, first, second) ? finish(local_qp, wqe)
                                                                      : ar_local_qp_wait(local_qp);
}

static bool receiver_should_pull(struct ar_local_qp *local_qp, const struct ar_wqe *wqe,
                                 const struct ar_buffer *buffer)
{
    struct ar_ring_pair *pair = local_qp->pair;
    struct ar_mkey region;

    if (!(local_qp->flags & AR_RECORD_RELIABLE) || local_qp->offset || wqe->sge_count != 1 ||
        !ar_buffer_is_simple(buffer) ||
        !ar_key_read_own(local_qp->qp->device, wqe->sges[0].lkey, &region) ||
        (region.flags & AR_KEY_REMAPPED))
        return false;
    if (pair->by_value) {
        pair->by_value--;
        return false;
    }
    if (pair->theirs->pulls && ar_options()->process_vm == AR_ALWAYS)
        return true;
    if (pair->peer->is_self)
        return ar_options()->zerocopy != AR_OFF;

    /* The ring's two copies run on two cores, and beat one system call unless that is split. */
    if (!(region.flags & AR_KEY_MAPPABLE))
        return wqe->length >= AR_SPLIT_BYTES && pair->theirs->pulls && pair->watched &&
               pair->peer->process_vm && !ar_ring_pair_prefers_ring(pair);

    const uint64_t first_page = ar_align_up(region.va, ar_page_size());
    const uint64_t end_page = ar_align_down(region.va + region.length, ar_page_size());
    return ar_range_within((uintptr_t)buffer->spans[0].data, wqe->length, first_page,
                           end_page - first_page);
}

AR_NOINLINE static enum ar_send_result send_large(struct ar_local_qp *local_qp, struct ar_wqe *wqe,
                                                  const struct ar_buffer *buffer)
{
    if (!receiver_should_pull(local_qp, wqe, buffer))
        return send_data(local_qp, wqe, buffer, false);

    const struct ar_reference source = {
        wqe->sges[0].addr, wqe->sges[0].lkey,
        ar_own_record(local_qp->qp->device, local_qp->qp->number)->resets};
    return send_reference(local_qp, wqe, AR_RECORD_ELSEWHERE, source, 0, 0)
               ? finish(local_qp, wqe)
               : ar_local_qp_wait(local_qp);
}

AR_NOINLINE static enum ar_send_result
send_one_sided(struct ar_local_qp *local_qp, struct ar_wqe *wqe, const struct ar_buffer *buffer)
{
    const uint8_t traits = ar_wqe_traits(wqe);

    if (wqe->length > AR_FRAGMENT_BYTES)
        ar_ring_pair_publish_cpu(local_qp->pair);
    if (traits & AR_OP_WRITES)
        return send_data(local_qp, wqe, buffer, true);
    return traits & AR_OP_READS ? send_read(local_qp, wqe) : send_operands(local_qp, wqe, buffer);
}

/* Tells the responder of a write whose data is already in place. The ring was checked for room. */
static enum ar_send_result announce_write(struct ar_local_qp *local_qp, struct ar_wqe *wqe)
{
    const struct ar_reference written = {wqe->remote_address, wqe->rkey, wqe->length};

    send_reference(local_qp, wqe, AR_RECORD_ELSEWHERE, written, 0, 0);
    return finish(local_qp, wqe);
}

static enum ar_send_result send_datagram(struct ar_local_qp *local_qp, struct ar_wqe *wqe,
                                         const struct ar_buffer *buffer, uint32_t qpn)
{
    const uint32_t body_bytes = sizeof(wqe->address) + wqe->length;

    if (ar_unlikely(!ar_local_qp_has_room(local_qp, &local_qp->pair->requests_out, body_bytes)))
        return ar_local_qp_wait(local_qp);

    char *body = ar_ring_reserve(&local_qp->pair->requests_out)->body;
    if (ar_unlikely(!ar_buffer_gather(buffer, 0, body + sizeof(wqe->address), wqe->length)))
        return fault(local_qp);
    memcpy(body, &wqe->address, sizeof(wqe->address));
    struct ar_record *record = begin_record(local_qp, wqe, body_bytes, wqe->length, 0);
    record->header.dest_qpn = qpn;
    record->header.detail = wqe->rkey;
    commit_record(local_qp, wqe, record, body_bytes);
    return finish(local_qp, wqe);
}

/* The QP has its ring pair. */
static enum ar_send_result send_connected(struct ar_local_qp *local_qp, struct ar_wqe *wqe,
                                          const struct ar_buffer *buffer)
{
    if (ar_wqe_traits(wqe) & AR_OP_SENDS)
        return ar_likely(wqe->length < AR_PULL_BYTES) ? send_data(local_qp, wqe, buffer, false)
                                                      : send_large(local_qp, wqe, buffer);

    switch (ar_direct_access(local_qp, wqe, buffer)) {
    case AR_DIRECT_DONE:
        if (ar_unlikely(ar_wqe_traits(wqe) & AR_OP_IMM))
            return announce_write(local_qp, wqe);
        ar_local_qp_count_bypass(local_qp->qp, local_qp, wqe->length);
        return AR_SEND_COMPLETE;
    case AR_DIRECT_UNCONFIRMED:
        return announce_write(local_qp, wqe);
    case AR_DIRECT_LATER:
        return ar_local_qp_wait(local_qp);
    default:
        if (ar_unlikely(local_qp->result_lost))
            return AR_SEND_FAULT;
        return local_qp->paused ? AR_SEND_BLOCKED : send_one_sided(local_qp, wqe, buffer);
    }
}

static enum ar_send_result send_unreliable(struct ar_local_qp *local_qp, struct ar_wqe *wqe,
                                           const struct ar_buffer *buffer, uint32_t qpn)
{
    const bool is_datagram = local_qp->qp->type == IBV_QPT_UD;
    enum ar_routed routed = AR_ROUTED_READY;

    if (ar_unlikely(!ar_list_empty(&local_qp->spools)) && ar_spools_lead_to(&local_qp->spools, qpn))
        routed = AR_ROUTED_SPOOL;
    else if (is_datagram || !local_qp->pair)
        routed = ar_local_qp_route(local_qp, qpn);
    if (ar_unlikely(routed == AR_ROUTED_WAIT))
        return AR_SEND_BLOCKED;
    if (ar_likely(routed == AR_ROUTED_READY)) {
        const enum ar_send_result result = is_datagram ? send_datagram(local_qp, wqe, buffer, qpn)
                                                       : send_connected(local_qp, wqe, buffer);

        if (ar_likely(result != AR_SEND_BLOCKED) || local_qp->paused || !local_qp->pair->stalled)
            return result;
    }
    /* A message that has begun in the ring starts again, and its receiver drops the first part. */
    local_qp->offset = 0;
    return routed == AR_ROUTED_DROP ? AR_SEND_COMPLETE : ar_spool_send(local_qp, wqe, buffer, qpn);
}

static enum ar_send_result send_to_group(struct ar_local_qp *local_qp, struct ar_wqe *wqe,
                                         const struct ar_buffer *buffer)
{
    const struct ar_qp *qp = local_qp->qp;
    enum ar_send_result result = AR_SEND_COMPLETE;
    uint32_t member;

    while (result == AR_SEND_COMPLETE &&
           (member = ar_group_next_member(qp->device, &wqe->address.dgid, local_qp->member))) {
        if (member != qp->number || !(qp->create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB))
            result = send_unreliable(local_qp, wqe, buffer, member);
        if (result == AR_SEND_BLOCKED)
            return result;
        local_qp->member = member;
    }
    local_qp->member = 0;
    return result;
}

/* Our port is down. Earlier requests may still be answered. One that has begun starts again. */
AR_COLD static enum ar_send_result lose(struct ar_local_qp *local_qp)
{
    struct ar_qp *qp = local_qp->qp;

    if (!ar_qp_is_reliable(qp)) {
        ar_engine_count(ar_qp_engine(qp), AR_COUNT_DROPPED_MESSAGES, 1);
        return AR_SEND_COMPLETE;
    }
    if (!ar_sq_is_caught_up(&qp->sq))
        return ar_local_qp_wait(local_qp);
    ar_local_qp_retry_absent(local_qp);
    return AR_SEND_BLOCKED;
}

enum ar_send_result ar_request_send(struct ar_qp *qp, struct ar_wqe *wqe,
                                    const struct ar_buffer *buffer)
{
    struct ar_local_qp *local_qp = ar_local_qp_of(qp);
    const uint32_t target = qp->type <= IBV_QPT_UC ? qp->attr.dest_qp_num : wqe->target;

    /* An unreliable QP outlives a request that fails half-way, as when its key is closed. */
    if (local_qp->under_way != qp->sq.next) {
        local_qp->under_way = qp->sq.next;
        local_qp->offset = 0;
        local_qp->member = 0;
    }
    if (ar_unlikely(local_qp->paused))
        return AR_SEND_BLOCKED;
    if (ar_unlikely(ar_port_is_down(qp->device)) && !local_qp->result_lost)
        return lose(local_qp);
    if (qp->type == IBV_QPT_UD && target == AR_MULTICAST_QPN)
        return send_to_group(local_qp, wqe, buffer);
    if (!ar_qp_is_reliable(qp))
        return send_unreliable(local_qp, wqe, buffer, target);
    if (ar_unlikely(local_qp->result_lost))
        return AR_SEND_FAULT;
    if (ar_unlikely(!local_qp->pair || local_qp->target != target) &&
        ar_local_qp_route(local_qp, target) != AR_ROUTED_READY)
        return AR_SEND_BLOCKED;
    return send_connected(local_qp, wqe, buffer);
}
