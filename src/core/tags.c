#include "core/tags.h"

#include <endian.h>
#include <infiniband/tm_types.h>
#include <stdlib.h>

#include "base/log.h"
#include "core/events.h"
#include "core/post_send.h"
#include "core/tag_list.h"

enum {
    KEPT_BYTES = 1 << 20, /* a larger collecting buffer is freed after its message */
    /* Asks the program to catch up well before the 16-bit counts could meet again. */
    LARGEST_LAG = 1 << 14,
};

struct headers {
    struct ibv_tmh tmh;
    struct ibv_rvh rvh;
};

/* What a QP of a TM-SRQ has beyond other QPs. */
struct ar_matcher {
    struct ar_cq diverted; /* takes the completions of the reads and sends of each rendezvous */
    struct ar_cqe diverted_entry;
    struct ar_qp *qp;
    struct ar_rq no_receives;
    struct ar_timer transmit_timer;
    bool has_promise; /* of an ordinary receive, in case no tag fits */
    char *message;
    size_t room;
};

static void transmit(struct ar_timer *timer)
{
    ar_sq_transmit(ar_container_of(timer, struct ar_matcher, transmit_timer)->qp);
}

int ar_tags_join(struct ar_qp *qp)
{
    if (qp->type != IBV_QPT_RC || qp->pd_id != qp->srq->pd_id)
        return ar_refuse(EINVAL, "a QP of a TM-SRQ must be RC, and of the same PD");

    struct ar_matcher *matcher = ar_allocate_object(sizeof(*matcher));
    if (!matcher)
        return ENOMEM;
    matcher->qp = qp;
    matcher->diverted.entries = &matcher->diverted_entry;
    matcher->diverted.capacity = 1;
    matcher->diverted.arming = AR_DIVERTED;
    matcher->transmit_timer.fire = transmit;
    ar_list_init(&matcher->transmit_timer.node);
    qp->matcher = matcher;
    qp->send_cq = &matcher->diverted;
    qp->recv_cq = qp->srq->cq;
    qp->rq = &matcher->no_receives;
    qp->opcodes = qp->builder_opcodes = 0;
    return 0;
}

void ar_tags_leave(struct ar_qp *qp)
{
    if (qp->matcher)
        free(qp->matcher->message);
    free(qp->matcher);
}

enum ar_verdict ar_tags_begin(struct ar_qp *qp)
{
    struct ar_srq *srq = qp->srq;

    if (qp->matcher->has_promise)
        return AR_ACCEPTED;
    if (srq->rq.posted - srq->rq.taken <= srq->tags->promised_receives)
        return AR_NOT_READY;
    srq->tags->promised_receives++;
    qp->matcher->has_promise = true;
    return AR_ACCEPTED;
}

enum ar_verdict ar_tags_open(struct ar_qp *qp, uint32_t length, struct ar_buffer *buffer)
{
    struct ar_matcher *matcher = qp->matcher;
    const uint64_t end = (uint64_t)qp->incoming.offset + length;

    if (!matcher->has_promise || end > qp->max_message)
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

static void end_promise(struct ar_qp *qp)
{
    qp->srq->tags->promised_receives -= qp->matcher->has_promise;
    qp->matcher->has_promise = false;
}

void ar_tags_abandon(struct ar_qp *qp)
{
    end_promise(qp);
    ar_timer_cancel(&qp->matcher->transmit_timer);
    qp->rq = &qp->matcher->no_receives;
}

/* How the completion that the responder makes has to differ. */
struct outcome {
    enum ibv_wc_status status;
    enum ibv_wc_opcode opcode;
    unsigned flags;
    struct ibv_wc_tm_info info;
};

/* Has the responder put these bytes into the receive in qp->incoming, and complete it. */
static enum ar_verdict complete(struct ar_qp *qp, const struct ar_arrival *arrival,
                                const char *data, uint32_t length, struct outcome outcome)
{
    struct ar_cq *cq = qp->recv_cq;
    const uint32_t at = cq->pushed;
    enum ar_verdict verdict = ar_responder_place(qp, data, length);

    if (!verdict)
        verdict = ar_responder_deliver(qp, arrival);
    if (verdict)
        return verdict;
    qp->rq = &qp->matcher->no_receives;
    if (cq->pushed == at)
        return AR_ACCEPTED; /* the CQ has overrun */

    struct ibv_wc *wc = &cq->entries[at & cq->mask].wc;
    wc->status = outcome.status;
    wc->opcode = wc->opcode == IBV_WC_RECV ? outcome.opcode : wc->opcode;
    wc->wc_flags |= outcome.flags;
    if (cq->extras)
        cq->extras[at & cq->mask].tag_info = outcome.info;
    return AR_ACCEPTED;
}

static enum ar_verdict use_ordinary_receive(struct ar_qp *qp, const struct ar_arrival *arrival,
                                            uint32_t length, bool tagged)
{
    struct ar_tag_list *list = qp->srq->tags;
    struct outcome outcome = {.opcode = tagged ? IBV_WC_TM_RECV : IBV_WC_TM_NO_TAG};

    list->unexpected += tagged;
    if (tagged && (uint16_t)(list->unexpected - list->handled) >= LARGEST_LAG)
        outcome.flags = IBV_WC_TM_SYNC_REQ;
    qp->rq = &qp->srq->rq;
    ar_responder_begin(qp); /* one was promised */
    return complete(qp, arrival, qp->matcher->message, length, outcome);
}

static uint64_t capacity_of(const struct ar_tag *tag)
{
    uint64_t length = 0;

    for (uint32_t i = 0; i < tag->sge_count; i++)
        length += tag->sges[i].length;
    return length;
}

/* Queues a read into the tag's buffer, and behind a fence the request's headers as the answer. */
static bool start_rendezvous(struct ar_qp *qp, const struct ar_tag *tag, struct headers headers)
{
    const uint32_t length = be32toh(headers.rvh.len);

    if (length > capacity_of(tag) || qp->state != IBV_QPS_RTS || ar_sq_room(qp) < 2)
        return false;

    struct ar_wqe *read = ar_sq_at(&qp->sq, qp->sq.posted++);
    *read = (struct ar_wqe){.wr_id = tag->wr_id,
                            .opcode = IBV_WR_RDMA_READ,
                            .flags = IBV_SEND_SIGNALED,
                            .length = length,
                            .remote_address = be64toh(headers.rvh.va),
                            .rkey = be32toh(headers.rvh.rkey)};
    for (uint32_t left = length; left; left -= read->sges[read->sge_count++].length) {
        read->sges[read->sge_count] = tag->sges[read->sge_count];
        read->sges[read->sge_count].length =
            (uint32_t)ar_min(left, tag->sges[read->sge_count].length);
    }
    struct ar_wqe *answer = ar_sq_at(&qp->sq, qp->sq.posted++);
    *answer = (struct ar_wqe){.opcode = IBV_WR_SEND, .flags = IBV_SEND_SIGNALED | IBV_SEND_FENCE};
    headers.tmh.opcode = IBV_TMH_FIN;
    ar_wqe_append_inline(qp, answer, &headers, sizeof(headers));
    /* Not now: the link is in the middle of receiving for this QP. */
    ar_timer_set(ar_qp_engine(qp), &qp->matcher->transmit_timer, 0);
    return true;
}

static enum ar_verdict use_tag(struct ar_qp *qp, const struct ar_arrival *arrival, uint32_t length,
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

enum ar_verdict ar_tags_deliver(struct ar_qp *qp, const struct ar_arrival *arrival)
{
    struct ar_matcher *matcher = qp->matcher;
    const uint32_t length = qp->incoming.offset;
    struct headers headers = {0};

    if (!matcher->has_promise)
        return AR_INVALID_REQUEST;
    end_promise(qp);
    if (length >= sizeof(headers.tmh))
        memcpy(&headers, matcher->message, ar_min(length, sizeof(headers)));

    const bool eager = headers.tmh.opcode == IBV_TMH_EAGER;
    const bool tagged = eager || headers.tmh.opcode == IBV_TMH_RNDV;
    const bool matchable =
        eager || (tagged && length >= sizeof(headers) && length <= AR_TAG_RENDEZVOUS_BYTES);
    const struct ar_tag *tag =
        matchable ? ar_tag_list_match(qp->srq->tags, be64toh(headers.tmh.tag)) : NULL;
    const enum ar_verdict verdict = tag ? use_tag(qp, arrival, length, tag, &headers)
                                        : use_ordinary_receive(qp, arrival, length, tagged);
    if (matcher->room > KEPT_BYTES) {
        free(matcher->message);
        matcher->message = NULL;
        matcher->room = 0;
    }
    return verdict;
}

void ar_tags_take_completion(struct ar_cq *cq)
{
    struct ar_matcher *matcher = ar_container_of(cq, struct ar_matcher, diverted);
    const struct ar_cqe *taken = &matcher->diverted_entry;
    struct ar_qp *qp = matcher->qp;

    cq->polled++;
    *taken->retired += taken->slots;
    if (taken->wc.opcode != IBV_WC_RDMA_READ) {
        /* No request of the program's can report that an answer was lost. */
        if (taken->wc.status != IBV_WC_SUCCESS && taken->wc.status != IBV_WC_WR_FLUSH_ERR)
            ar_raise_qp_event(qp, IBV_EVENT_QP_FATAL);
        return;
    }
    struct ar_cqe *entry = ar_cq_reserve(qp->recv_cq);
    if (!entry)
        return;
    *entry = (struct ar_cqe){.wc = taken->wc, .retired = &matcher->no_receives.retired};
    entry->wc.opcode = IBV_WC_TM_RECV;
    entry->wc.wc_flags = taken->wc.status == IBV_WC_SUCCESS ? IBV_WC_TM_DATA_VALID : 0;
    ar_cq_commit(qp->recv_cq, taken->wc.status != IBV_WC_SUCCESS);
}
