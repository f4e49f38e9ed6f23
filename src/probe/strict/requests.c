#include "probe/strict/requests.h"

#include <inttypes.h>

#include "base/valgrind.h"
#include "link/local/meeting.h"
#include "link/local/peer.h"
#include "link/roce/crc32.h"
#include "probe/stack/symbols.h"
#include "probe/strict/findings.h"
#include "probe/strict/freed.h"
#include "probe/strict/hold.h"

enum {
    READS_COMPARED = 128, /* how far back a request looks for one that it needs a fence behind */
    FLUSH_BYTES = 8,
};

static bool is_first(struct ar_strict_qp *strict, enum ar_check check)
{
    const bool first = !(strict->reported >> check & 1);

    strict->reported |= 1U << check;
    return first;
}

/* False until the peer, on this host, is connected to the QP. */
static bool read_peer_qp_params(const struct ar_qp *qp, union ar_qp_params *qp_params)
{
    const uint32_t number = qp->attr.dest_qp_num;
    struct ar_peer *peer = ar_peer_find(qp->device, ar_number_block(number));
    bool connected = false;

    if (!peer)
        return false;
    if (peer->ready && ar_peer_record(peer, number)->number == number) {
        const union ar_qp_access qp_access = {ar_peer_record(peer, number)->qp_access};

        connected = qp_access.dest_qpn == qp->number;
        qp_params->word = peer->directory->qp_params[ar_number_slot(number)];
    }
    ar_peer_release(peer);
    return connected;
}

static void check_qp_params(struct ar_strict_qp *strict, const struct ar_qp *qp)
{
    const struct ibv_qp_attr *attr = &qp->attr;
    union ar_qp_params peer;

    if (strict->qp_params_checked || qp->type == IBV_QPT_UD || qp->address.link != AR_LINK_LOCAL ||
        !read_peer_qp_params(qp, &peer))
        return;
    strict->qp_params_checked = true;
    strict->peer_read_depth = peer.max_dest_rd_atomic;
    /* A UC responder accepts any PSN on the first packet of a message. */
    if (attr->sq_psn != peer.rq_psn && ar_qp_is_reliable(qp))
        ar_strict_report(AR_CHECK_PSN, AR_AT(strict->first_post),
                         "QP %#x has sq_psn %#x, but its peer, QP %#x, has rq_psn %#x", qp->number,
                         attr->sq_psn, attr->dest_qp_num, peer.rq_psn);
    if (attr->path_mtu != peer.path_mtu)
        ar_strict_report(AR_CHECK_MTU, AR_AT(strict->first_post),
                         "QP %#x has path_mtu %u, but its peer, QP %#x, has %u", qp->number,
                         ar_mtu_bytes(attr->path_mtu), attr->dest_qp_num,
                         ar_mtu_bytes((enum ibv_mtu)(peer.path_mtu & 7)));
}

void ar_strict_check_peer(struct ar_probed_qp *probed)
{
    struct ar_strict_qp *strict = &probed->strict;
    const struct ar_qp *qp = probed->qp;

    if (!strict->first_post)
        return;
    check_qp_params(strict, qp);
    if (strict->qp_params_checked && strict->has_sent_rd_atomic &&
        qp->attr.max_rd_atomic > strict->peer_read_depth && is_first(strict, AR_CHECK_READ_DEPTH))
        ar_strict_report(AR_CHECK_READ_DEPTH, AR_AT(strict->first_post),
                         "QP %#x reads with max_rd_atomic %u, but its peer, QP %#x, has "
                         "max_dest_rd_atomic %u",
                         qp->number, qp->attr.max_rd_atomic, qp->attr.dest_qp_num,
                         strict->peer_read_depth);
}

/* False if the bytes cannot be read. */
static bool digest(const struct ar_buffer *buffer, uint32_t length, uint32_t *crc)
{
    char piece[4096];

    *crc = 0;
    for (uint64_t done = 0; done < length; done += sizeof(piece)) {
        const size_t bytes = ar_min(length - done, sizeof(piece));

        if (!ar_buffer_gather(buffer, done, piece, bytes))
            return false;
        /* A program may send padding that it has never set. */
        (void)VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(piece, bytes);
        *crc = ar_crc32(*crc, piece, bytes);
    }
    return true;
}

/* A short read behind a write only makes sure that the write has landed. Nobody uses its result. */
static bool is_flush(const struct ar_sq *sq, uint32_t index)
{
    return ar_sq_at(sq, index)->length <= FLUSH_BYTES &&
           ar_position_before(ar_retired_count(&sq->retired), index) &&
           (ar_wqe_traits(ar_sq_at(sq, index - 1)) & AR_OP_WRITES);
}

static void report_fence(struct ar_probed_qp *probed, uint32_t index, uint32_t earlier,
                         const char *clash)
{
    const struct ar_wqe *wqe = ar_sq_at(&probed->qp->sq, index);
    const struct ar_wqe *read = ar_sq_at(&probed->qp->sq, earlier);
    const struct ar_trace trace = {
        ar_probed_request_at(probed, index)->stack,
        {{"the earlier request was posted at", ar_probed_request_at(probed, earlier)->stack}}};

    ar_strict_report(AR_CHECK_FENCE, trace,
                     "QP %#x: %s %#" PRIx64 " %s the unfinished %s %#" PRIx64
                     ", and may overtake it; it needs IBV_SEND_FENCE",
                     probed->qp->number, ar_opcodes[wqe->opcode].name, wqe->wr_id, clash,
                     ar_opcodes[read->opcode].name, read->wr_id);
}

/* Returns whether an unfinished read or atomic is yet to fill `source`, which may be NULL. */
static bool check_fence(struct ar_probed_qp *probed, uint32_t index, const struct ar_buffer *source)
{
    const struct ar_qp *qp = probed->qp;
    const struct ar_sq *sq = &qp->sq;
    const struct ar_wqe *wqe = ar_sq_at(sq, index);
    const bool changes_remote = ar_wqe_traits(wqe) & (AR_OP_WRITES | AR_OP_ATOMIC);
    const uint32_t unfinished = index - (sq->completed - sq->held);
    bool is_fenced = wqe->flags & IBV_SEND_FENCE;
    struct ar_buffer target;

    for (uint32_t at = index - 1; index - at <= ar_min(unfinished, READS_COMPARED); at--) {
        const struct ar_wqe *read = ar_sq_at(sq, at);

        if (source && (ar_wqe_traits(read) & AR_OP_RD_ATOMIC) &&
            ar_probed_resolve(qp, read, &target) && ar_buffers_overlap(source, &target)) {
            if (!is_fenced)
                report_fence(probed, index, at, "sends the result of");
            return true;
        }
        if (!is_fenced && changes_remote && read->opcode == IBV_WR_RDMA_READ &&
            read->rkey == wqe->rkey && !is_flush(sq, at) &&
            ar_ranges_overlap(wqe->remote_address, wqe->length, read->remote_address, read->length))
            report_fence(probed, index, at, "changes the source of");
        is_fenced |= (read->flags & IBV_SEND_FENCE) != 0;
    }
    /* Further back there may be a read that it waits for. */
    return unfinished > READS_COMPARED && is_fenced;
}

/*
 * When two of its endpoints connect at once, UCX reuses the buffer of a datagram that may not have
 * left. Its users cannot mend that, and a hold would make it strike. docs/programs.md has more.
 */
static bool is_watched(const struct ar_qp *qp, struct ar_stack *stack)
{
    return stack && ar_strict_wants(AR_CHECK_BUFFER) &&
           !ar_strict_is_suppressed(AR_CHECK_BUFFER, stack) &&
           !(qp->type == IBV_QPT_UD &&
             strstr(ar_symbols_locate(stack->frames[0]).file, "/libuct_ib."));
}

void ar_strict_note_request(struct ar_probed_qp *probed, uint32_t index)
{
    const struct ar_qp *qp = probed->qp;
    const struct ar_wqe *wqe = ar_sq_at(&qp->sq, index);
    struct ar_probed_request *request = ar_probed_request_at(probed, index);
    struct ar_strict_qp *strict = &probed->strict;
    const bool is_answered = ar_wqe_traits(wqe) & AR_OP_RD_ATOMIC;
    struct ar_buffer buffer;
    const bool has_source = !is_answered && ar_probed_resolve(qp, wqe, &buffer);
    const bool awaits_result = strict->has_sent_rd_atomic && wqe->opcode != IBV_WR_RDMA_READ &&
                               check_fence(probed, index, has_source ? &buffer : NULL);

    strict->first_post = strict->first_post ?: request->stack;
    strict->has_sent_rd_atomic |= is_answered;
    request->has_digest = has_source && !awaits_result && is_watched(qp, request->stack) &&
                          digest(&buffer, wqe->length, &request->digest);
    if (request->has_digest || (is_answered && ar_strict_wants(AR_CHECK_FENCE)))
        ar_strict_hold_begin(probed, request);
}

void ar_strict_check_buffer(struct ar_probed_qp *probed, const struct ar_wqe *wqe,
                            const struct ar_buffer *buffer)
{
    const struct ar_qp *qp = probed->qp;
    struct ar_probed_request *request = ar_probed_request_at(probed, qp->sq.next);
    uint32_t now;

    if (!request->has_digest || !digest(buffer, wqe->length, &now) || now == request->digest)
        return;
    request->has_digest = false;
    ar_strict_report(AR_CHECK_BUFFER, AR_AT(request->stack),
                     "QP %#x: the %u bytes at %p changed after request %#" PRIx64 " was posted, "
                     "and before it was sent; they are the adapter's until its completion",
                     qp->number, wqe->length, (void *)buffer->spans[0].data, wqe->wr_id);
}

bool ar_strict_check_request(struct ar_probed_qp *probed, const struct ar_wqe *wqe,
                             const struct ar_buffer *buffer)
{
    const struct ar_qp *qp = probed->qp;
    struct ar_stack *stack = ar_probed_request_at(probed, qp->sq.next)->stack;

    ar_strict_check_peer(probed);
    /* A read with a bad lkey has a buffer without an address. */
    if ((wqe->flags & IBV_SEND_INLINE) ||
        (buffer->special & (IBV_ACCESS_ON_DEMAND | AR_KEY_NULL)) ||
        (buffer->count && !buffer->spans[0].data))
        return true;
    for (const struct ar_span *span = buffer->spans; span < buffer->spans + buffer->count; span++) {
        if (!span->special && ar_strict_is_mapped((uintptr_t)span->data, span->length))
            continue;
        ar_strict_report(AR_CHECK_UNMAPPED, AR_AT(stack),
                         "QP %#x: the %u bytes at %p of request %#" PRIx64 " were freed or "
                         "unmapped while registered; an adapter would use the old pages",
                         qp->number, span->length, (void *)span->data, wqe->wr_id);
        return false;
    }
    for (uint32_t i = 0; (buffer->special & AR_KEY_WATCHED) && i < wqe->sge_count; i++)
        if (wqe->sges[i].length)
            ar_strict_check_key(qp->device, wqe->sges[i].lkey, "a request", stack);
    return true;
}
