#include "core/responder.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/maps.h"
#include "base/sys.h"
#include "core/ah.h"
#include "core/atomic.h"
#include "core/events.h"
#include "core/memory.h"
#include "core/sq.h"
#include "core/tags.h"

void ar_responder_establish(struct ar_qp *qp)
{
    qp->established = true;
    ar_qp_publish_gate(qp);
    ar_raise_qp_event(qp, IBV_EVENT_COMM_EST);
}

enum ar_verdict ar_responder_begin(struct ar_qp *qp)
{
    struct ar_incoming *incoming = &qp->incoming;
    struct ar_rq *rq = qp->rq;

    incoming->offset = 0;
    if (ar_unlikely(incoming->active))
        return AR_ACCEPTED;
    if (ar_unlikely(rq->taken == rq->posted))
        return qp->matcher ? ar_tags_begin(qp) : AR_NOT_READY;

    /* Copied, since an SRQ's places are freed in any order. */
    const struct ar_receive *receive = ar_rq_at(rq, rq->taken++);
    incoming->active = true;
    incoming->wr_id = receive->wr_id;
    incoming->sge_count = receive->sge_count;
    ar_copy_sges(incoming->sges, receive->sges, receive->sge_count);
    if (qp->srq && ar_unlikely(rq->posted - rq->taken < qp->srq->limit)) {
        qp->srq->limit = 0;
        ar_raise_srq_event(qp->srq, IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return AR_ACCEPTED;
}

static uint32_t receive_pd(const struct ar_qp *qp)
{
    return qp->srq ? qp->srq->pd_id : qp->pd_id;
}

AR_COLD static enum ar_verdict fail_receive(struct ar_qp *qp, const struct ibv_sge *bad_sge)
{
    if (bad_sge)
        ar_key_explain(qp->number, "lkey", bad_sge->lkey, receive_pd(qp), IBV_ACCESS_LOCAL_WRITE,
                       bad_sge->addr, bad_sge->length);
    else
        ar_explain("QP %#x: the buffer of receive %#" PRIx64 " " AR_UNREACHABLE, qp->number,
                   qp->incoming.wr_id);
    qp->incoming.error = IBV_WC_LOC_PROT_ERR;
    return AR_OPERATION_ERROR;
}

enum ar_verdict ar_responder_open(struct ar_qp *qp, uint32_t length, struct ar_buffer *buffer)
{
    struct ar_incoming *incoming = &qp->incoming;
    const uint64_t end = (uint64_t)incoming->offset + length;

    /* The SRQ of an XRC message can be destroyed between two of its parts. */
    if (ar_unlikely(!incoming->active))
        return qp->matcher ? ar_tags_open(qp, length, buffer) : AR_INVALID_REQUEST;
    const struct ibv_sge *bad = ar_buffer_resolve(buffer, incoming->sges, incoming->sge_count,
                                                  receive_pd(qp), IBV_ACCESS_LOCAL_WRITE);
    if (ar_unlikely(bad))
        return fail_receive(qp, bad);
    if (ar_unlikely(end > buffer->length || end > UINT32_MAX)) {
        ar_explain("QP %#x: receive %#" PRIx64 " holds %" PRIu64 " bytes, but the message needs "
                   "%" PRIu64 " or more",
                   qp->number, incoming->wr_id, buffer->length, end);
        incoming->error = IBV_WC_LOC_LEN_ERR;
        return AR_INVALID_REQUEST;
    }
    return AR_ACCEPTED;
}

enum ar_verdict ar_responder_place(struct ar_qp *qp, const void *data, uint32_t length)
{
    struct ar_buffer buffer;

    if (ar_unlikely(!length))
        return AR_ACCEPTED;
    const enum ar_verdict verdict = ar_responder_open(qp, length, &buffer);
    if (ar_unlikely(verdict))
        return verdict;
    if (ar_unlikely(!ar_buffer_scatter(&buffer, qp->incoming.offset, data, length)))
        return fail_receive(qp, NULL);
    qp->incoming.offset += length;
    return AR_ACCEPTED;
}

/* Starts a completion for a receive. NULL if the CQ has overrun. */
AR_INLINE struct ibv_wc *begin_completion(struct ar_qp *qp, uint64_t wr_id,
                                          enum ibv_wc_status status)
{
    struct ar_cqe *entry = ar_cq_reserve(qp->recv_cq);

    if (ar_unlikely(!entry))
        return NULL;
    entry->wc = (struct ibv_wc){
        .wr_id = wr_id, .status = status, .opcode = IBV_WC_RECV, .qp_num = qp->number};
    entry->retired = &qp->rq->retired;
    entry->slots = 1;
    return &entry->wc;
}

static void complete_in_error(struct ar_qp *qp, uint64_t wr_id, enum ibv_wc_status status)
{
    if (begin_completion(qp, wr_id, status))
        ar_cq_commit(qp->recv_cq, true);
}

AR_INLINE void finish(struct ar_qp *qp, const struct ar_arrival *arrival,
                      const struct ar_datagram *datagram, uint32_t flags)
{
    const uint8_t traits = ar_opcodes[arrival->opcode].traits;
    struct ibv_wc *wc = begin_completion(qp, qp->incoming.wr_id, IBV_WC_SUCCESS);

    qp->incoming.active = false;
    if (ar_unlikely(!wc))
        return;
    wc->byte_len = qp->incoming.offset;
    wc->src_qp = datagram ? datagram->source_qpn : qp->attr.dest_qp_num;
    wc->wc_flags = flags;
    if (traits & (AR_OP_IMM | AR_OP_INVALIDATES)) {
        wc->imm_data = arrival->imm;
        wc->wc_flags |= traits & AR_OP_IMM ? IBV_WC_WITH_IMM : IBV_WC_WITH_INV;
        if (traits & AR_OP_WRITES) {
            wc->opcode = IBV_WC_RECV_RDMA_WITH_IMM;
            wc->byte_len = arrival->write_length;
        }
    }
    if (datagram) {
        wc->sl = ar_completion_sl(&datagram->address);
        wc->slid = ar_port_is_infiniband() ? AR_LID : 0;
    }
    ar_engine_count(ar_qp_engine(qp), AR_COUNT_RECEIVED_MESSAGES, 1);
    ar_engine_count(ar_qp_engine(qp), AR_COUNT_RECEIVED_BYTES, wc->byte_len);
    ar_cq_commit(qp->recv_cq, arrival->solicited);
}

enum ar_verdict ar_responder_deliver(struct ar_qp *qp, const struct ar_arrival *arrival)
{
    if (ar_unlikely(!qp->incoming.active))
        return qp->matcher ? ar_tags_deliver(qp, arrival) : AR_INVALID_REQUEST;
    if (ar_unlikely(arrival->opcode == IBV_WR_SEND_WITH_INV) &&
        !ar_mw_invalidate(qp, arrival->imm, true)) {
        qp->incoming.error = IBV_WC_LOC_ACCESS_ERR;
        return AR_ACCESS_ERROR;
    }
    finish(qp, arrival, NULL, 0);
    return AR_ACCEPTED;
}

AR_NOINLINE static enum ar_verdict take_in_steps(struct ar_qp *qp, const struct ar_arrival *arrival,
                                                 const void *data, uint32_t length)
{
    enum ar_verdict verdict = ar_responder_begin(qp);

    if (!verdict)
        verdict = ar_responder_place(qp, data, length);
    return verdict ? verdict : ar_responder_deliver(qp, arrival);
}

enum ar_verdict ar_responder_take_whole(struct ar_qp *qp, const struct ar_arrival *arrival,
                                        const void *data, uint32_t length)
{
    struct ar_rq *rq = qp->rq;
    char *place = NULL;

    /* A QP that matches tags has a queue with no entries at all. */
    if (ar_unlikely(rq->taken == rq->posted))
        return take_in_steps(qp, arrival, data, length);
    const struct ar_receive *receive = ar_rq_at(rq, rq->taken);
    if (ar_likely(receive->sge_count == 1 && length <= receive->sges[0].length &&
                  !qp->incoming.active && arrival->opcode != IBV_WR_SEND_WITH_INV &&
                  !(qp->srq && qp->srq->limit)))
        place = ar_resolve_simple(&qp->receive_key_hint, receive->sges[0], receive_pd(qp),
                                  IBV_ACCESS_LOCAL_WRITE);
    if (ar_unlikely(!place || !ar_copy_in(place, data, length)))
        return take_in_steps(qp, arrival, data, length);
    rq->taken++;
    qp->incoming.wr_id = receive->wr_id;
    qp->incoming.offset = length;
    finish(qp, arrival, NULL, 0);
    return AR_ACCEPTED;
}

static enum ar_verdict place_datagram(struct ar_qp *qp, const struct ar_datagram *datagram,
                                      bool with_grh, const void *data, uint32_t length)
{
    enum {
        HEADERS_AND_CRC = 12 + 8 + 4
    };
    const uint32_t imm_bytes = datagram->arrival.opcode == IBV_WR_SEND_WITH_IMM ? 4 : 0;
    struct ar_buffer buffer;
    uint8_t grh[AR_GRH_BYTES];

    const enum ar_verdict verdict = ar_responder_open(qp, AR_GRH_BYTES + length, &buffer);
    if (verdict)
        return verdict;
    if (with_grh)
        ar_grh_build(grh, &datagram->address,
                     HEADERS_AND_CRC + imm_bytes + (uint32_t)ar_align_up(length, 4));
    if ((with_grh && !ar_buffer_scatter(&buffer, 0, grh, sizeof(grh))) ||
        !ar_buffer_scatter(&buffer, AR_GRH_BYTES, data, length))
        return fail_receive(qp, NULL);
    qp->incoming.offset = AR_GRH_BYTES + length;
    return AR_ACCEPTED;
}

void ar_responder_datagram(struct ar_qp *qp, const struct ar_datagram *datagram, const void *data,
                           uint32_t length)
{
    const bool with_grh = datagram->address.is_global || !ar_port_is_infiniband();

    if (ar_unlikely(datagram->qkey != qp->attr.qkey)) {
        ar_log(AR_LOG_WARNING, "QP %#x: dropped a datagram from QP %#x with Q_Key %#x, not %#x",
               qp->number, datagram->source_qpn, datagram->qkey, qp->attr.qkey);
        ar_engine_count(ar_qp_engine(qp), AR_COUNT_QKEY_VIOLATIONS, 1);
        ar_engine_count(ar_qp_engine(qp), AR_COUNT_DROPPED_MESSAGES, 1);
        return;
    }
    enum ar_verdict verdict = ar_responder_begin(qp);
    if (!verdict)
        verdict = place_datagram(qp, datagram, with_grh, data, length);
    if (ar_unlikely(verdict))
        ar_responder_refuse(qp, verdict);
    else
        finish(qp, &datagram->arrival, datagram, with_grh ? IBV_WC_GRH : 0);
}

AR_COLD static enum ar_verdict deny(const struct ar_qp *qp, uint32_t rkey, uint32_t access,
                                    uint64_t address, uint64_t length)
{
    ar_key_explain(qp->number, "rkey", rkey, qp->pd_id, access, address, length);
    return AR_ACCESS_ERROR;
}

AR_COLD static enum ar_verdict refuse_operation(const struct ar_qp *qp, uint32_t access)
{
    if (qp->attr.qp_access_flags & access)
        ar_explain("QP %#x: cannot serve a read or an atomic: max_dest_rd_atomic is 0", qp->number);
    else
        ar_explain("QP %#x: a request needs access %#x, but qp_access_flags is %#x", qp->number,
                   access, qp->attr.qp_access_flags);
    return AR_INVALID_REQUEST;
}

/* False if a page of the range has been lost. */
AR_INLINE bool locate(const struct ar_grant *grant, uint64_t address, uint64_t length,
                      uint64_t *host)
{
    *host = grant->host + (address - grant->iova);
    if (ar_likely(!(grant->flags & (AR_KEY_REMAPPED | AR_KEY_WINDOW))) || !ar_remapped_count ||
        (grant->flags & IBV_ACCESS_ON_DEMAND))
        return true;
    *host = ar_backing_locate(grant->key, *host, length);
    return *host != 0;
}

AR_INLINE enum ar_verdict check_access(const struct ar_qp *qp, uint32_t rkey, uint32_t access,
                                       uint64_t address, uint32_t length, struct ar_buffer *buffer)
{
    struct ar_grant grant;
    uint64_t host;

    if (ar_unlikely(!(ar_qp_remote_access(qp) & access)))
        return refuse_operation(qp, access);
    ar_buffer_set(buffer, (struct ar_span){0});
    if (!length)
        return AR_ACCEPTED;
    if (ar_unlikely(!ar_key_read_own(rkey, &grant) ||
                    !ar_grant_allows(&grant, qp->pd_id, access, address, length) ||
                    (grant.qpn && grant.qpn != qp->number) ||
                    !locate(&grant, address, length, &host)))
        return deny(qp, rkey, access, address, length);
    ar_buffer_set(buffer, ar_span_of(grant.flags, host, length));
    return AR_ACCEPTED;
}

/* A part of a write that begins or ends inside a word, which has to land in one store. */
AR_NOINLINE static bool store_split(struct ar_split_word *split, const struct ar_buffer *buffer,
                                    const char *data, uint32_t length, bool last)
{
    const char *to = buffer->spans[0].data;
    const uint32_t held = split->length;
    const uint32_t taken = held ? ar_min(length, AR_WORD - held) : 0;
    const uint32_t rest = length - taken;
    const uint32_t kept = last ? 0 : ar_min(rest, (uintptr_t)(to + held + length) % AR_WORD);

    memcpy(split->bytes + held, data, taken);
    if (!ar_buffer_scatter(buffer, 0, split->bytes, held + taken) ||
        !ar_buffer_scatter(buffer, held + taken, data + taken, rest - kept))
        return false;
    memcpy(split->bytes, data + length - kept, kept);
    split->length = (uint8_t)kept;
    return true;
}

enum ar_verdict ar_responder_write(struct ar_qp *qp, const struct ar_write_part *part)
{
    const uint32_t access = IBV_ACCESS_REMOTE_WRITE;
    struct ar_split_word *split = &qp->split_word;
    const bool last = part->length == part->remaining;
    struct ar_buffer buffer;

    if (ar_unlikely(part->length > part->remaining))
        return AR_INVALID_REQUEST;
    if (part->first)
        split->length = 0;
    const uint64_t address = part->address - split->length;
    const uint32_t remaining = part->remaining + split->length;
    if (ar_unlikely(remaining < part->remaining))
        return AR_INVALID_REQUEST;
    const enum ar_verdict verdict =
        check_access(qp, part->rkey, access, address, remaining, &buffer);
    if (verdict || !part->length)
        return verdict;

    const bool whole =
        !split->length && (last || (uintptr_t)(buffer.spans[0].data + part->length) % AR_WORD == 0);
    if (ar_likely(whole) ? ar_buffer_scatter(&buffer, 0, part->data, part->length)
                         : store_split(split, &buffer, part->data, part->length, last))
        return AR_ACCEPTED;
    return deny(qp, part->rkey, access, address, remaining);
}

enum ar_verdict ar_responder_read(struct ar_qp *qp, uint32_t rkey, uint64_t address,
                                  uint32_t remaining, void *data, uint32_t length)
{
    const uint32_t access = IBV_ACCESS_REMOTE_READ;
    struct ar_buffer buffer;

    if (ar_unlikely(length > remaining))
        return AR_INVALID_REQUEST;
    const enum ar_verdict verdict = check_access(qp, rkey, access, address, remaining, &buffer);
    if (verdict || !length)
        return verdict;
    return ar_buffer_gather(&buffer, 0, data, length) ? AR_ACCEPTED
                                                      : deny(qp, rkey, access, address, length);
}

AR_COLD static enum ar_verdict refuse_misaligned(const struct ar_qp *qp, uint64_t address)
{
    ar_explain("QP %#x: an atomic's address, %#" PRIx64 ", is not aligned to 8 bytes", qp->number,
               address);
    return AR_INVALID_REQUEST;
}

enum ar_verdict ar_responder_open_read(const struct ar_qp *qp, uint32_t rkey, uint64_t address,
                                       uint32_t length, struct ar_buffer *buffer)
{
    return check_access(qp, rkey, IBV_ACCESS_REMOTE_READ, address, length, buffer);
}

enum ar_verdict ar_responder_atomic(struct ar_qp *qp, uint8_t opcode, uint32_t rkey,
                                    uint64_t address, uint64_t compare_add, uint64_t swap,
                                    uint64_t *original)
{
    const uint32_t access =
        opcode == AR_WR_ATOMIC_WRITE ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_ATOMIC;
    struct ar_buffer buffer;

    if (address % 8)
        return refuse_misaligned(qp, address);
    const enum ar_verdict verdict = check_access(qp, rkey, access, address, 8, &buffer);
    if (verdict)
        return verdict;
    if ((uintptr_t)buffer.spans[0].data % 8)
        return refuse_misaligned(qp, (uintptr_t)buffer.spans[0].data);
    if ((buffer.special && ar_maps_populate((uintptr_t)buffer.spans[0].data, 8, true)) ||
        !ar_atomic_apply(opcode, buffer.spans[0].data, compare_add, swap, original))
        return deny(qp, rkey, access, address, 8);
    return AR_ACCEPTED;
}

/* Earlier writes are visible already. Persistence means writing a mapped file's pages out. */
enum ar_verdict ar_responder_flush(struct ar_qp *qp, uint32_t rkey, uint64_t address,
                                   uint32_t length, uint8_t placement, uint8_t level)
{
    const uint32_t access = (placement & 3U) * AR_ACCESS_FLUSH_GLOBAL;
    struct ar_grant grant;
    uint64_t extent = length;
    uint64_t host;

    if (!access || (qp->attr.qp_access_flags & access) != access)
        return refuse_operation(qp, access);
    const bool valid = ar_key_read_own(rkey, &grant);
    if (valid && level) {
        address = grant.iova;
        extent = grant.length;
    }
    if (!valid || !ar_grant_allows(&grant, qp->pd_id, access, address, extent) ||
        !locate(&grant, address, extent, &host))
        return deny(qp, rkey, access, address, extent);

    const uint64_t first_page = ar_align_down(host, ar_page_size());
    if ((access & AR_ACCESS_FLUSH_PERSISTENT) &&
        syscall(SYS_msync, first_page, host + extent - first_page, MS_SYNC)) {
        ar_explain("QP %#x: cannot make rkey %#x persistent: %m", qp->number, rkey);
        return AR_OPERATION_ERROR;
    }
    return AR_ACCEPTED;
}

void ar_responder_refuse(struct ar_qp *qp, enum ar_verdict verdict)
{
    struct ar_incoming *incoming = &qp->incoming;
    const enum ibv_wc_status error = incoming->active ? incoming->error : IBV_WC_SUCCESS;

    incoming->error = IBV_WC_SUCCESS;
    if (error) {
        incoming->active = false;
        ar_engine_count(ar_qp_engine(qp), AR_COUNT_ERROR_COMPLETIONS, 1);
        complete_in_error(qp, incoming->wr_id, error);
        /* Anybody may send to a UD QP, so a datagram that is too long does not stop it. */
        if (qp->type != IBV_QPT_UD || error != IBV_WC_LOC_LEN_ERR)
            ar_qp_enter_error(qp);
    } else if (!ar_qp_is_reliable(qp)) {
        ar_engine_count(ar_qp_engine(qp), AR_COUNT_DROPPED_MESSAGES, 1);
    } else if (verdict != AR_NOT_READY) {
        ar_raise_qp_event(qp, verdict == AR_ACCESS_ERROR      ? IBV_EVENT_QP_ACCESS_ERR
                              : verdict == AR_INVALID_REQUEST ? IBV_EVENT_QP_REQ_ERR
                                                              : IBV_EVENT_QP_FATAL);
        ar_qp_enter_error(qp);
    }
}

void ar_responder_flush_receives(struct ar_qp *qp)
{
    struct ar_rq *rq = &qp->own_rq;

    if (qp->incoming.active)
        complete_in_error(qp, qp->incoming.wr_id, IBV_WC_WR_FLUSH_ERR);
    qp->incoming.active = false;
    while (rq->taken != rq->posted)
        complete_in_error(qp, ar_rq_at(rq, rq->taken++)->wr_id, IBV_WC_WR_FLUSH_ERR);
}

enum ibv_wc_status ar_verdict_status(enum ar_verdict verdict)
{
    if (verdict == AR_ACCESS_ERROR)
        return IBV_WC_REM_ACCESS_ERR;
    return verdict == AR_INVALID_REQUEST ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR;
}
