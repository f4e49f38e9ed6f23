#include "core/queue/responder.h"

#include <inttypes.h>

#include "base/maps.h"
#include "base/sys.h"
#include "core/device/grh.h"
#include "core/device/route.h"
#include "core/memory/atomic.h"
#include "core/memory/backing.h"
#include "core/queue/events.h"
#include "core/queue/paging.h"
#include "core/queue/qp_state.h"
#include "core/queue/receive.h"

void ar_responder_establish(struct ar_qp *qp)
{
    qp->established = true;
    ar_qp_publish_access(qp);
    ar_raise_qp_event(qp, IBV_EVENT_COMM_EST);
}

enum ar_syndrome ar_responder_place(struct ar_qp *qp, const void *data, uint32_t length)
{
    struct ar_buffer buffer;

    if (ar_unlikely(!length))
        return AR_ACCEPTED;
    return ar_responder_open(qp, length, &buffer) ?: ar_receive_copy(qp, &buffer, data, length);
}

static enum ar_syndrome place_datagram(struct ar_qp *qp, const struct ar_datagram *datagram,
                                       bool with_grh, const void *data, uint32_t length)
{
    const uint32_t overhead = 12 + 8 + 4; /* BTH, DETH and ICRC */
    const uint32_t imm_bytes = datagram->arrival.opcode == IBV_WR_SEND_WITH_IMM ? 4 : 0;
    struct ar_buffer buffer;
    uint8_t grh[AR_GRH_BYTES];

    enum ar_syndrome syndrome = ar_receive_open(qp, AR_GRH_BYTES + length, &buffer);
    if (!syndrome && with_grh) {
        ar_grh_build(qp->device, grh, &datagram->address,
                     overhead + imm_bytes + (uint32_t)ar_align_up(length, 4));
        syndrome = ar_receive_copy(qp, &buffer, grh, sizeof(grh));
    }
    qp->incoming.offset = AR_GRH_BYTES;
    return syndrome ?: ar_receive_copy(qp, &buffer, data, length);
}

void ar_responder_datagram(struct ar_qp *qp, const struct ar_datagram *datagram, const void *data,
                           uint32_t length)
{
    const bool infiniband = ar_device_is_infiniband(qp->device);
    const bool with_grh = datagram->address.is_global || !infiniband;
    struct ibv_wc *wc = NULL;

    if (ar_unlikely(ar_directory_disowns(qp->device->directory, &datagram->address))) {
        ar_log(AR_LOG_WARNING,
               "QP %#x: dropped a datagram from QP %#x, whose address is not that of %s",
               qp->number, datagram->source_qpn, qp->device->ibv.name);
        ar_engine_count(ar_qp_engine(qp), AR_COUNT_DROPPED_MESSAGES, 1);
        return;
    }
    if (ar_unlikely(datagram->qkey != qp->attr.qkey)) {
        ar_log(AR_LOG_WARNING, "QP %#x: dropped a datagram from QP %#x with Q_Key %#x, not %#x",
               qp->number, datagram->source_qpn, datagram->qkey, qp->attr.qkey);
        /* On the port itself, so that ibv_query_port need not add up all the engines. */
        ar_counter_add(qp->device, AR_COUNT_QKEY_VIOLATIONS, 1);
        ar_engine_count(ar_qp_engine(qp), AR_COUNT_DROPPED_MESSAGES, 1);
        return;
    }
    const enum ar_syndrome syndrome = ar_receive_begin(qp) ?: place_datagram(qp, datagram, with_grh, data, length)
        ?: ar_receive_end(qp, &datagram->arrival, &wc);
    if (ar_unlikely(syndrome))
        ar_responder_refuse(qp, syndrome);
    if (ar_unlikely(!wc))
        return;
    wc->src_qp = datagram->source_qpn;
    wc->wc_flags |= with_grh ? IBV_WC_GRH : 0;
    wc->sl = ar_completion_sl(qp->device, &datagram->address);
    wc->slid = infiniband
                   ? datagram->address.slid ?: ar_route_lid(qp->device, &datagram->address.sgid)
                   : 0;
    ar_cq_commit(qp->target->cq, datagram->arrival.solicited);
}

AR_COLD static enum ar_syndrome deny(const struct ar_qp *qp, uint32_t pd_id, uint32_t rkey,
                                     uint32_t access, uint64_t address, uint64_t length)
{
    ar_key_explain(qp->device, qp->number, "rkey", rkey, pd_id, access, address, length);
    return AR_ACCESS_ERROR;
}

AR_COLD static enum ar_syndrome refuse_operation(const struct ar_qp *qp, uint32_t access)
{
    if (qp->attr.qp_access_flags & access)
        ar_explain("QP %#x: cannot serve a read or an atomic: max_dest_rd_atomic is 0", qp->number);
    else
        ar_explain("QP %#x: a request needs access %#x, but qp_access_flags is %#x", qp->number,
                   access, qp->attr.qp_access_flags);
    return AR_INVALID_REQUEST;
}

/* False if a page of the range has been lost. */
AR_INLINE bool locate(const struct ar_qp *qp, const struct ar_mkey *mkey, uint64_t address,
                      uint64_t length, uint64_t *va)
{
    *va = mkey->va + (address - mkey->iova);
    if (ar_likely(!(mkey->flags & (AR_KEY_REMAPPED | AR_KEY_WINDOW))) ||
        !ar_process.region_index.remapped_count || (mkey->flags & IBV_ACCESS_ON_DEMAND))
        return true;
    *va = ar_backing_locate(qp->device, mkey->key, *va, length);
    return *va != 0;
}

AR_COLD static bool cannot_page(const struct ar_qp *qp, uint32_t access)
{
    const uint32_t operation = access == IBV_ACCESS_REMOTE_WRITE  ? IBV_ODP_SUPPORT_WRITE
                               : access == IBV_ACCESS_REMOTE_READ ? IBV_ODP_SUPPORT_READ
                                                                  : IBV_ODP_SUPPORT_ATOMIC;

    if (ar_qp_pages_for(qp, operation))
        return false;
    ar_qp_explain_paging(qp, operation);
    return true;
}

/* A window's flags do not show whether its region is watched. */
AR_NOINLINE static enum ar_syndrome check_further(const struct ar_qp *qp, uint32_t rkey,
                                                  uint32_t flags, uint32_t access,
                                                  struct ar_buffer *buffer)
{
    const struct ar_observer *observer = qp->device->observer;
    const bool is_relaxed = (flags & AR_KEY_RELAXED) && access == IBV_ACCESS_REMOTE_WRITE &&
                            ar_buffer_is_simple(buffer);

    if ((flags & IBV_ACCESS_ON_DEMAND) && cannot_page(qp, access))
        return AR_ACCESS_ERROR;
    if (observer)
        observer->rkey_is_used(qp, rkey, is_relaxed);
    buffer->special |= is_relaxed ? AR_KEY_RELAXED : 0;
    return AR_ACCEPTED;
}

AR_INLINE enum ar_syndrome check_access(const struct ar_qp *qp, uint32_t pd_id, uint32_t rkey,
                                        uint32_t access, uint64_t address, uint32_t length,
                                        bool quiet, struct ar_buffer *buffer)
{
    struct ar_mkey mkey;
    uint64_t va;

    if (ar_unlikely(!(ar_qp_remote_access(qp) & access)))
        return refuse_operation(qp, access);
    ar_buffer_set(buffer, (struct ar_span){0});
    if (!length)
        return AR_ACCEPTED;
    if (ar_unlikely(!ar_key_read_own(qp->device, rkey, &mkey) ||
                    !ar_mkey_allows(&mkey, pd_id, access, address, length) ||
                    (mkey.qpn && mkey.qpn != qp->number) ||
                    !locate(qp, &mkey, address, length, &va)))
        return quiet ? AR_ACCESS_ERROR : deny(qp, pd_id, rkey, access, address, length);
    ar_buffer_set(buffer, ar_span_of(mkey.flags, va, length));
    return ar_unlikely(mkey.flags & (IBV_ACCESS_ON_DEMAND | AR_KEY_WATCHED | AR_KEY_WINDOW))
               ? check_further(qp, rkey, mkey.flags, access, buffer)
               : AR_ACCEPTED;
}

/* A part of a write that begins or ends inside a word, which has to land in one store. */
AR_NOINLINE static bool store_split(struct ar_split_word *split, const struct ar_buffer *buffer,
                                    const char *data, uint32_t length, bool last)
{
    const char *to = buffer->spans[0].data;
    const uint32_t held = split->length;
    const uint32_t taken = held ? ar_min(length, AR_WORD - held) : 0;
    const uint32_t rest = length - taken;
    const uint32_t held_next = last ? 0 : ar_min(rest, (uintptr_t)(to + held + length) % AR_WORD);

    memcpy(split->bytes + held, data, taken);
    if (!ar_buffer_scatter(buffer, 0, split->bytes, held + taken) ||
        !ar_buffer_scatter(buffer, held + taken, data + taken, rest - held_next))
        return false;
    memcpy(split->bytes, data + length - held_next, held_next);
    split->length = (uint8_t)held_next;
    return true;
}

AR_INLINE enum ar_syndrome write_part(struct ar_qp *qp, const struct ar_write_part *part)
{
    const uint32_t pd_id = qp->target->pd_id;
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
    const enum ar_syndrome syndrome =
        check_access(qp, pd_id, part->rkey, access, address, remaining, false, &buffer);
    if (syndrome || !part->length)
        return syndrome;

    const bool whole =
        !split->length && (last || (uintptr_t)(buffer.spans[0].data + part->length) % AR_WORD == 0);
    if (ar_unlikely(buffer.special & AR_KEY_RELAXED) && whole &&
        qp->device->observer->defer_write(qp, buffer.spans[0].data, part->data, part->length))
        return AR_ACCEPTED;
    if (ar_likely(whole) ? ar_buffer_scatter(&buffer, 0, part->data, part->length)
                         : store_split(split, &buffer, part->data, part->length, last))
        return AR_ACCEPTED;
    return deny(qp, pd_id, part->rkey, access, address, remaining);
}

enum ar_syndrome ar_responder_write(struct ar_qp *qp, const struct ar_write_part *part)
{
    const enum ar_syndrome syndrome = write_part(qp, part);

    qp->served_bytes += syndrome ? 0 : part->length;
    /* The receive that it took reports the error, in place of an event. UC keeps the receive. */
    if (ar_unlikely(syndrome == AR_ACCESS_ERROR) && part->has_receive && ar_qp_is_reliable(qp))
        qp->incoming.error = IBV_WC_LOC_ACCESS_ERR;
    return syndrome;
}

enum ar_syndrome ar_responder_open_read(const struct ar_qp *qp, const struct ar_read_part *part,
                                        struct ar_buffer *buffer)
{
    return check_access(qp, part->pd_id, part->rkey, IBV_ACCESS_REMOTE_READ, part->address,
                        part->remaining, part->is_replay, buffer);
}

enum ar_syndrome ar_responder_read(struct ar_qp *qp, const struct ar_read_part *part, void *data,
                                   uint32_t length)
{
    const uint32_t access = IBV_ACCESS_REMOTE_READ;
    struct ar_buffer buffer;

    if (ar_unlikely(length > part->remaining))
        return AR_INVALID_REQUEST;
    const enum ar_syndrome syndrome =
        check_access(qp, part->pd_id, part->rkey, access, part->address, part->remaining,
                     part->is_replay, &buffer);
    if (syndrome || !length || ar_buffer_gather(&buffer, 0, data, length))
        return syndrome;
    return part->is_replay ? AR_ACCESS_ERROR
                           : deny(qp, part->pd_id, part->rkey, access, part->address, length);
}

AR_COLD static enum ar_syndrome refuse_misaligned(const struct ar_qp *qp, uint64_t address)
{
    ar_explain("QP %#x: an atomic's address, %#" PRIx64 ", is not aligned to 8 bytes", qp->number,
               address);
    return AR_INVALID_REQUEST;
}

enum ar_syndrome ar_responder_atomic(struct ar_qp *qp, uint8_t opcode, uint32_t rkey,
                                     uint64_t address, uint64_t compare_add, uint64_t swap,
                                     uint64_t *original)
{
    const uint32_t pd_id = qp->target->pd_id;
    const uint32_t access =
        opcode == AR_WR_ATOMIC_WRITE ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_ATOMIC;
    struct ar_buffer buffer;

    if (address % 8)
        return refuse_misaligned(qp, address);
    const enum ar_syndrome syndrome =
        check_access(qp, pd_id, rkey, access, address, 8, false, &buffer);
    if (syndrome)
        return syndrome;
    if ((uintptr_t)buffer.spans[0].data % 8)
        return refuse_misaligned(qp, (uintptr_t)buffer.spans[0].data);
    if ((buffer.spans[0].special && ar_maps_populate((uintptr_t)buffer.spans[0].data, 8, true)) ||
        !ar_atomic_apply(opcode, buffer.spans[0].data, compare_add, swap, original))
        return deny(qp, pd_id, rkey, access, address, 8);
    return AR_ACCEPTED;
}

/* Earlier writes are visible already. Persistence means writing a mapped file's pages out. */
enum ar_syndrome ar_responder_persist(struct ar_qp *qp, uint32_t rkey, uint64_t address,
                                      uint32_t length, uint8_t placement, uint8_t level)
{
    const uint32_t pd_id = qp->target->pd_id;
    const uint32_t access = (placement & 3U) * AR_ACCESS_FLUSH_GLOBAL;
    struct ar_mkey mkey;
    uint64_t extent = length;
    uint64_t va;

    if (!access || (qp->attr.qp_access_flags & access) != access)
        return refuse_operation(qp, access);
    const bool valid = ar_key_read_own(qp->device, rkey, &mkey);
    if (valid && level) {
        address = mkey.iova;
        extent = mkey.length;
    }
    if (!valid || !ar_mkey_allows(&mkey, pd_id, access, address, extent) ||
        !locate(qp, &mkey, address, extent, &va))
        return deny(qp, pd_id, rkey, access, address, extent);

    const uint64_t first_page = ar_align_down(va, ar_page_size());
    if ((access & AR_ACCESS_FLUSH_PERSISTENT) &&
        syscall(SYS_msync, first_page, va + extent - first_page, MS_SYNC)) {
        ar_explain("QP %#x: cannot make rkey %#x persistent: %m", qp->number, rkey);
        return AR_OPERATION_ERROR;
    }
    return AR_ACCEPTED;
}

/* It is no error, but whoever looks for bugs wants to know, unless it is a flood's doing. */
static void explain_drop(const struct ar_qp *qp)
{
    ar_log(qp->device->observer && !qp->target->rq->was_deep ? AR_LOG_WARNING : AR_LOG_INFO,
           "QP %#x: dropped a message, since no receive was posted", qp->number);
}

void ar_responder_refuse(struct ar_qp *qp, enum ar_syndrome syndrome)
{
    struct ar_incoming *incoming = &qp->incoming;
    const enum ibv_wc_status error = incoming->active ? incoming->error : IBV_WC_SUCCESS;

    incoming->error = IBV_WC_SUCCESS;
    if (error) {
        ar_engine_count(ar_qp_engine(qp), AR_COUNT_ERROR_COMPLETIONS, 1);
        ar_receive_fail(qp, error);
        /* Anybody may send to a UD QP, so a datagram that is too long does not stop it. */
        if (qp->type != IBV_QPT_UD || error != IBV_WC_LOC_LEN_ERR)
            ar_qp_enter_error(qp);
    } else if (!ar_qp_is_reliable(qp)) {
        if (syndrome == AR_RNR_NAK)
            explain_drop(qp);
        ar_engine_count(ar_qp_engine(qp), AR_COUNT_DROPPED_MESSAGES, 1);
    } else if (syndrome != AR_RNR_NAK) {
        ar_raise_qp_event(qp, syndrome == AR_ACCESS_ERROR      ? IBV_EVENT_QP_ACCESS_ERR
                              : syndrome == AR_INVALID_REQUEST ? IBV_EVENT_QP_REQ_ERR
                                                               : IBV_EVENT_QP_FATAL);
        ar_qp_enter_error(qp);
    }
}
