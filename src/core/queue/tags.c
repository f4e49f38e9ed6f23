#include "core/queue/tags.h"

#include <endian.h>
#include <infiniband/tm_types.h>
#include <stdlib.h>

#include "base/shortage.h"
#include "core/queue/events.h"
#include "core/queue/post.h"
#include "core/queue/receive.h"
#include "core/queue/tag_list.h"

enum {
    KEPT_BYTES = 1 << 20, /* a larger collecting buffer is freed after its message */
    /* With this many unexpected messages unhandled, ask for a sync, before 16 bits wrap. */
    LARGEST_LAG = 1 << 14,
};

struct headers {
    struct ibv_tmh tmh;
    struct ibv_rvh rvh;
};

/* What a QP of a TM-SRQ has beyond other QPs. */
struct ar_matcher {
    struct ar_qp *qp;
    struct ar_tag_list *list;
    struct ar_timer transmit_timer;
    bool has_reservation; /* of an ordinary receive, in case no tag fits */
    char *message;
    size_t room;
};

static void transmit(struct ar_timer *timer)
{
    ar_sq_transmit(ar_container_of(timer, struct ar_matcher, transmit_timer)->qp);
}

static enum ar_syndrome begin_message(struct ar_qp *qp)
{
    const struct ar_rq *rq = qp->target->rq;

    qp->incoming.offset = 0;
    if (qp->matcher->has_reservation)
        return AR_ACCEPTED;
    if (ar_rq_available(rq) <= qp->matcher->list->reserved_receives)
        return AR_RNR_NAK;
    qp->matcher->list->reserved_receives++;
    qp->matcher->has_reservation = true;
    return AR_ACCEPTED;
}

static enum ar_syndrome open_message(struct ar_qp *qp, uint32_t length, struct ar_buffer *buffer)
{
    struct ar_matcher *matcher = qp->matcher;
    const uint64_t end = (uint64_t)qp->incoming.offset + length;

    if (!matcher->has_reservation || end > qp->max_message)
        return AR_INVALID_REQUEST;
    if (end > matcher->room) {
        const size_t room = ar_ceil_pow2((uint32_t)end);
        char *larger = realloc(matcher->message, room);

        if (!larger) {
            ar_explain("QP %#x: no memory to collect a tagged message of %zu bytes", qp->number,
                       room);
            return AR_OPERATION_ERROR;
        }
        matcher->message = larger;
        matcher->room = room;
    }
    ar_buffer_set(buffer, (struct ar_span){matcher->message, (uint32_t)end, 0});
    return AR_ACCEPTED;
}

static void end_reservation(struct ar_qp *qp)
{
    qp->matcher->list->reserved_receives -= qp->matcher->has_reservation;
    qp->matcher->has_reservation = false;
}

static void stop(struct ar_qp *qp)
{
    end_reservation(qp);
    ar_timer_cancel(&qp->matcher->transmit_timer);
}

/* How a completion differs from an ordinary receive's. */
struct outcome {
    enum ibv_wc_status status;
    enum ibv_wc_opcode opcode;
    unsigned flags;
    struct ibv_wc_tm_info info;
};

/* Puts these bytes into the receive in qp->incoming, and completes it. */
static enum ar_syndrome complete(struct ar_qp *qp, const struct ar_arrival *arrival,
                                 const char *data, uint32_t length, struct outcome outcome)
{
    enum ar_syndrome syndrome = AR_ACCEPTED;
    struct ar_buffer buffer;
    struct ibv_wc *wc = NULL;

    if (length)
        syndrome =
            ar_receive_open(qp, length, &buffer) ?: ar_receive_copy(qp, &buffer, data, length);
    syndrome = syndrome ?: ar_receive_end(qp, arrival, &wc);
    if (wc) {
        wc->status = outcome.status;
        wc->opcode = wc->opcode == IBV_WC_RECV ? outcome.opcode : wc->opcode;
        wc->wc_flags |= outcome.flags;
        ar_cq_commit_tagged(qp->target->cq, arrival->solicited, outcome.info);
    }
    return syndrome;
}

static enum ar_syndrome use_ordinary_receive(struct ar_qp *qp, const struct ar_arrival *arrival,
                                             uint32_t length, bool tagged)
{
    struct ar_tag_list *list = qp->matcher->list;
    struct outcome outcome = {.opcode = tagged ? IBV_WC_TM_RECV : IBV_WC_TM_NO_TAG};

    list->unexpected += tagged;
    if (tagged && (uint16_t)(list->unexpected - list->handled) >= LARGEST_LAG)
        outcome.flags = IBV_WC_TM_SYNC_REQ;
    ar_receive_begin(qp); /* cannot fail: one was reserved */
    return complete(qp, arrival, qp->matcher->message, length, outcome);
}

static uint64_t capacity_of(const struct ar_tag *tag)
{
    uint64_t length = 0;

    for (uint32_t i = 0; i < tag->sge_count; i++)
        length += tag->sges[i].length;
    return length;
}

/* Queues an RDMA read into the tag's buffer, and then a fenced send of the FIN message. */
static bool start_rendezvous(struct ar_qp *qp, const struct ar_tag *tag, struct headers headers)
{
    const uint32_t length = be32toh(headers.rvh.len);

    if (length > capacity_of(tag) || qp->state != IBV_QPS_RTS || ar_sq_room(qp) < 2)
        return false;

    struct ar_wqe *read = ar_sq_at(&qp->sq, qp->sq.posted++);
    *read = (struct ar_wqe){.wr_id = tag->wr_id,
                            .opcode = IBV_WR_RDMA_READ,
                            .length = length,
                            .remote_address = be64toh(headers.rvh.va),
                            .rkey = be32toh(headers.rvh.rkey)};
    for (uint32_t left = length; left; left -= read->sges[read->sge_count++].length) {
        read->sges[read->sge_count] = tag->sges[read->sge_count];
        read->sges[read->sge_count].length =
            (uint32_t)ar_min(left, tag->sges[read->sge_count].length);
    }
    struct ar_wqe *fin = ar_sq_at(&qp->sq, qp->sq.posted++);
    *fin = (struct ar_wqe){.opcode = IBV_WR_SEND, .flags = IBV_SEND_FENCE};
    headers.tmh.opcode = IBV_TMH_FIN;
    ar_wqe_append_inline(qp, fin, &headers, sizeof(headers));
    fin->flags &= (uint8_t)~AR_SEND_UNCOUNTED; /* it is not the program's */
    /* Send from a timer, since the link is in the middle of receiving for this QP. */
    ar_timer_set(ar_qp_engine(qp), &qp->matcher->transmit_timer, 0);
    return true;
}

static enum ar_syndrome use_tag(struct ar_qp *qp, const struct ar_arrival *arrival, uint32_t length,
                                const struct ar_tag *tag, const struct headers *headers)
{
    const char *message = qp->matcher->message;
    struct ar_incoming *incoming = &qp->incoming;
    struct outcome outcome = {.opcode = IBV_WC_TM_RECV,
                              .flags = IBV_WC_TM_MATCH,
                              .info = {be64toh(headers->tmh.tag), be32toh(headers->tmh.app_ctx)}};

    incoming->active = true;
    incoming->offset = 0;
    incoming->wr_id = tag->wr_id;
    incoming->has_slot = false;
    incoming->sge_count = tag->sge_count;
    ar_copy_sges(incoming->sges, tag->sges, tag->sge_count);
    if (headers->tmh.opcode == IBV_TMH_EAGER) {
        outcome.flags |= IBV_WC_TM_DATA_VALID;
        message += sizeof(headers->tmh);
        length -= sizeof(headers->tmh);
    } else if (start_rendezvous(qp, tag, *headers)) {
        length = 0;
    } else {
        outcome.status = IBV_WC_TM_RNDV_INCOMPLETE;
        length = (uint32_t)ar_min(length, capacity_of(tag));
    }
    return complete(qp, arrival, message, length, outcome);
}

static enum ar_syndrome deliver_message(struct ar_qp *qp, const struct ar_arrival *arrival)
{
    struct ar_matcher *matcher = qp->matcher;
    const uint32_t length = qp->incoming.offset;
    struct headers headers = {0};

    if (!matcher->has_reservation)
        return AR_INVALID_REQUEST;
    end_reservation(qp);
    if (length >= sizeof(headers.tmh))
        memcpy(&headers, matcher->message, ar_min(length, sizeof(headers)));

    const bool eager = headers.tmh.opcode == IBV_TMH_EAGER;
    const bool tagged = eager || headers.tmh.opcode == IBV_TMH_RNDV;
    const bool matchable = eager || (tagged && length >= sizeof(headers) &&
                                     length <= qp->device->limits.rendezvous_bytes);
    const struct ar_tag *tag =
        matchable ? ar_tag_list_match(qp->matcher->list, be64toh(headers.tmh.tag)) : NULL;
    const enum ar_syndrome syndrome = tag ? use_tag(qp, arrival, length, tag, &headers)
                                          : use_ordinary_receive(qp, arrival, length, tagged);
    if (matcher->room > KEPT_BYTES) {
        free(matcher->message);
        matcher->message = NULL;
        matcher->room = 0;
    }
    return syndrome;
}

/* The read of a rendezvous completes its tag. */
static void sent(struct ar_qp *qp, const struct ar_wqe *wqe, enum ibv_wc_status status)
{
    if (wqe->opcode != IBV_WR_RDMA_READ) {
        /* A failed FIN has no completion of the program's to report it. */
        if (status != IBV_WC_SUCCESS && status != IBV_WC_WR_FLUSH_ERR)
            ar_raise_qp_event(qp, IBV_EVENT_QP_FATAL);
        return;
    }
    struct ar_cqe *entry = ar_cq_reserve(qp->target->cq);
    if (!entry)
        return;
    *entry =
        (struct ar_cqe){.wc = {.wr_id = wqe->wr_id,
                               .status = status,
                               .opcode = IBV_WC_TM_RECV,
                               .byte_len = wqe->length,
                               .qp_num = qp->number,
                               .wc_flags = status == IBV_WC_SUCCESS ? IBV_WC_TM_DATA_VALID : 0},
                        .retired = &qp->target->rq->retired,
                        .slots = AR_SHARED_SLOTS};
    ar_cq_commit(qp->target->cq, status != IBV_WC_SUCCESS);
}

int ar_tags_join(struct ar_qp *qp)
{
    static const struct ar_recv_ops ops = {
        .begin = begin_message,
        .open = open_message,
        .deliver = deliver_message,
        .take_whole = ar_receive_in_steps,
        .stop = stop,
        .sent = sent,
    };
    const struct ar_srq *srq = ar_to_srq(qp->ibv.srq);

    if (qp->type != IBV_QPT_RC || qp->pd_id != srq->rq.pd_id)
        return ar_refuse(EINVAL, "a QP of a TM-SRQ must be RC, and of the same PD");

    struct ar_matcher *matcher = malloc(sizeof(*matcher));
    if (!matcher)
        return ar_refuse_for(ENOMEM, "cannot create a QP");
    *matcher = (struct ar_matcher){.qp = qp, .list = srq->tags, .transmit_timer.fire = transmit};
    qp->matcher = matcher;
    qp->recv_ops = &ops;
    qp->own_target = srq->target;
    qp->sq.notices |= AR_SQ_INTERNAL;
    qp->opcodes = qp->builder_opcodes = 0;
    return 0;
}

void ar_tags_leave(struct ar_qp *qp)
{
    if (qp->matcher)
        free(qp->matcher->message);
    free(qp->matcher);
}
