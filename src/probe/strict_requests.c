#include "probe/strict_requests.h"

#include <inttypes.h>

#include "base/sys.h"
#include "link/local/meeting.h"
#include "link/local/peer.h"
#include "probe/findings.h"

enum {
    DIGESTED_BYTES = 2048, /* at each end of a buffer */
    RECEIVES_COMPARED = 64,
};

bool ar_strict_is_mapped(uintptr_t start, uint64_t length)
{
    const uintptr_t first_page = ar_align_down(start, ar_page_size());
    const int saved_errno = errno;
    const bool mapped =
        !syscall(SYS_msync, first_page, start + length - first_page, MS_ASYNC) || errno != ENOMEM;

    errno = saved_errno;
    return mapped;
}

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
        ar_strict_report(qp->device, AR_CHECK_PSN,
                         "QP %#x has sq_psn %#x, but its peer, QP %#x, has rq_psn %#x", qp->number,
                         attr->sq_psn, attr->dest_qp_num, peer.rq_psn);
    if (attr->path_mtu != peer.path_mtu)
        ar_strict_report(qp->device, AR_CHECK_MTU,
                         "QP %#x has path_mtu %u, but its peer, QP %#x, has %u", qp->number,
                         ar_mtu_bytes(attr->path_mtu), attr->dest_qp_num,
                         ar_mtu_bytes((enum ibv_mtu)(peer.path_mtu & 7)));
}

/* Also called at completions, since the first requests may be posted before the peer connects. */
static void check_peer(struct ar_strict_qp *strict, const struct ar_qp *qp)
{
    check_qp_params(strict, qp);
    if (strict->qp_params_checked && strict->has_sent_rd_atomic &&
        qp->attr.max_rd_atomic > strict->peer_read_depth && is_first(strict, AR_CHECK_READ_DEPTH))
        ar_strict_report(qp->device, AR_CHECK_READ_DEPTH,
                         "QP %#x reads with max_rd_atomic %u, but its peer, QP %#x, has "
                         "max_dest_rd_atomic %u",
                         qp->number, qp->attr.max_rd_atomic, qp->attr.dest_qp_num,
                         strict->peer_read_depth);
}

/* 0 if the bytes cannot be read. */
static uint64_t digest(const char *data, uint32_t length)
{
    const uint32_t head = (uint32_t)ar_min(length, DIGESTED_BYTES);
    const uint32_t tail = (uint32_t)ar_min(length - head, DIGESTED_BYTES);
    uint8_t ends[2 * DIGESTED_BYTES] = {0};
    uint64_t hash = 0xcbf29ce484222325;

    if (!ar_copy_out(ends, data, head) || !ar_copy_out(ends + head, data + length - tail, tail))
        return 0;
    for (uint32_t i = 0; i < head + tail; i++)
        hash = (hash ^ ends[i]) * 0x100000001b3;
    return hash;
}

/* A reply polled since the post may prove that the data has arrived, so then reuse is allowed. */
static void end_watch(struct ar_strict_qp *strict, const struct ar_qp *qp,
                      struct ar_buffer_watch *watch)
{
    if (watch->replies_polled == ar_probe_state_of(qp->device)->replies_polled &&
        (!ar_strict_is_mapped((uintptr_t)watch->data, watch->length) ||
         digest(watch->data, watch->length) != watch->digest) &&
        is_first(strict, AR_CHECK_BUFFER))
        ar_strict_report(qp->device, AR_CHECK_BUFFER,
                         "QP %#x: the %u bytes at %p changed before request %#" PRIx64 " was "
                         "known to be complete; an adapter may send the new ones",
                         qp->number, watch->length, (const void *)watch->data, watch->wr_id);
    watch->data = NULL;
}

void ar_strict_check_buffers(struct ar_strict_qp *strict, const struct ar_qp *qp, bool all)
{
    check_peer(strict, qp);
    for (struct ar_buffer_watch *watch = strict->watches;
         watch < strict->watches + AR_STRICT_WATCHES; watch++)
        if (watch->data && (all || (int32_t)(watch->index - ar_retired_count(&qp->sq.retired)) < 0))
            end_watch(strict, qp, watch);
}

static bool overlaps(const struct ar_span *span, uint64_t start, uint64_t length)
{
    return start < (uintptr_t)span->data + span->length && (uintptr_t)span->data < start + length;
}

/* Ping-pong programs receive the reply into the buffer that they sent from. */
static bool awaits_receive(const struct ar_qp *qp, const struct ar_span *span)
{
    const struct ar_rq *rq = qp->target->rq;
    const uint32_t oldest = rq ? ar_retired_count(&rq->retired) : 0;

    for (uint32_t i = 0; rq && i < ar_min(rq->posted - oldest, RECEIVES_COMPARED); i++) {
        const struct ar_receive *receive = ar_rq_at(rq, oldest + i);

        for (const struct ibv_sge *sge = receive->sges; sge < receive->sges + receive->sge_count;
             sge++)
            if (overlaps(span, sge->addr, sge->length))
                return true;
    }
    return false;
}

static void watch_buffer(struct ar_strict_qp *strict, const struct ar_qp *qp,
                         const struct ar_wqe *wqe, const struct ar_span *span)
{
    const uint8_t traits = ar_wqe_traits(wqe);

    for (struct ar_buffer_watch *watch = strict->watches;
         watch < strict->watches + AR_STRICT_WATCHES; watch++)
        if (watch->data && overlaps(span, (uintptr_t)watch->data, watch->length))
            end_watch(strict, qp, watch);
    /* Skip unsignalled writes: the peer may reply with a write, which we cannot see arrive. */
    if ((traits & AR_OP_RD_ATOMIC) ||
        !((traits & AR_OP_SENDS) || (wqe->flags & IBV_SEND_SIGNALED)) || awaits_receive(qp, span))
        return;

    struct ar_buffer_watch *watch = &strict->watches[qp->sq.next % AR_STRICT_WATCHES];
    if (watch->data)
        end_watch(strict, qp, watch);
    *watch =
        (struct ar_buffer_watch){.data = span->data,
                                 .wr_id = wqe->wr_id,
                                 .digest = digest(span->data, span->length),
                                 .replies_polled = ar_probe_state_of(qp->device)->replies_polled,
                                 .length = span->length,
                                 .index = qp->sq.next};
}

bool ar_strict_request(struct ar_strict_qp *strict, const struct ar_qp *qp,
                       const struct ar_wqe *wqe, const struct ar_buffer *buffer)
{
    strict->has_sent_rd_atomic |= (ar_wqe_traits(wqe) & AR_OP_RD_ATOMIC) != 0;
    check_peer(strict, qp);
    if ((wqe->flags & IBV_SEND_INLINE) || (buffer->special & ~(uint32_t)AR_KEY_REMAPPED))
        return true;
    for (const struct ar_span *span = buffer->spans; span < buffer->spans + buffer->count; span++) {
        if (!span->special && ar_strict_is_mapped((uintptr_t)span->data, span->length))
            continue;
        ar_strict_report(qp->device, AR_CHECK_UNMAPPED,
                         "QP %#x: the %u bytes at %p of request %#" PRIx64 " were freed or "
                         "unmapped while registered; an adapter would use the old pages",
                         qp->number, span->length, (void *)span->data, wqe->wr_id);
        return false;
    }
    if (buffer->count && ar_strict_wants(qp->device, AR_CHECK_BUFFER))
        watch_buffer(strict, qp, wqe, buffer->spans);
    return true;
}
