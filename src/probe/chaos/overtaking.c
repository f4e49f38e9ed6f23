#include "probe/chaos/overtaking.h"

#include <stdlib.h>

#include "core/queue/sq.h"
#include "probe/chaos/poison.h"

enum {
    MOST_PASSING = 16,
};

/* Reports the completions that neither we nor a layer below keep. */
static void release(struct ar_qp *qp, bool even_early)
{
    const struct ar_link *below = ar_probe_state_of(qp->device)->links_below[qp->address.link];

    if (below->release_held)
        below->release_held(qp, even_early);
    else
        while (ar_sq_may_release(&qp->sq))
            ar_sq_release(qp);
}

static const struct ar_wqe *read_of(const struct ar_probed_qp *probed)
{
    return ar_sq_at(&probed->qp->sq, probed->chaos.overtaking.read);
}

static void stop_keeping(struct ar_probed_qp *probed)
{
    struct ar_overtaking *overtaking = &probed->chaos.overtaking;

    probed->qp->sq.notices &= (uint8_t)~AR_SQ_KEEPING;
    ar_timer_cancel(&overtaking->timer);
    free(overtaking->answer);
    overtaking->answer = NULL;
}

/* The first answer counts, if there has been one. */
static void give_up(struct ar_probed_qp *probed)
{
    struct ar_overtaking *overtaking = &probed->chaos.overtaking;
    struct ar_buffer buffer;

    if (overtaking->answer && ar_probed_resolve(probed->qp, read_of(probed), &buffer))
        ar_buffer_scatter(&buffer, 0, overtaking->answer, read_of(probed)->length);
    overtaking->phase = AR_OVERTAKING_NONE;
    stop_keeping(probed);
}

static void lose_answer(struct ar_probed_qp *probed)
{
    struct ar_overtaking *overtaking = &probed->chaos.overtaking;
    const struct ar_wqe *read = read_of(probed);
    char *answer = malloc(read->length);
    struct ar_buffer buffer;

    if (!answer || !ar_probed_resolve(probed->qp, read, &buffer) ||
        !ar_buffer_gather(&buffer, 0, answer, read->length)) {
        free(answer);
        give_up(probed);
        return;
    }
    ar_chaos_poison(&buffer, read->length);
    overtaking->answer = answer;
    overtaking->phase = AR_OVERTAKING_OPEN;
    ar_timer_set(ar_qp_engine(probed->qp), &overtaking->timer,
                 ar_now_ns() + ar_probed_request_at(probed, overtaking->read)->overtaken_for_ns);
}

void ar_overtaking_release_held(struct ar_qp *qp, bool even_early)
{
    struct ar_probed_qp *probed = ar_probed_qp_of(qp);
    struct ar_overtaking *overtaking = &probed->chaos.overtaking;
    const bool is_answered = ar_position_before(overtaking->read, qp->sq.completed);

    if (even_early) {
        give_up(probed);
    } else if (overtaking->phase == AR_OVERTAKING_SENT && is_answered) {
        lose_answer(probed);
    } else if (overtaking->phase == AR_OVERTAKING_REPEATED && is_answered) {
        overtaking->phase = AR_OVERTAKING_SKIPPING;
        stop_keeping(probed);
    }
    release(qp, even_early);
}

static void repeat_or_give_up(struct ar_timer *timer)
{
    struct ar_probed_qp *probed =
        ar_container_of(timer, struct ar_probed_qp, chaos.overtaking.timer);
    struct ar_overtaking *overtaking = &probed->chaos.overtaking;
    struct ar_qp *qp = probed->qp;
    struct ar_sq *sq = &qp->sq;

    /* A repeated atomic would get its first answer again. */
    if (read_of(probed)->opcode == IBV_WR_RDMA_READ && overtaking->end != overtaking->read + 1 &&
        sq->completed == overtaking->end && ar_sq_is_caught_up(sq) && qp->state == IBV_QPS_RTS) {
        free(overtaking->answer);
        overtaking->answer = NULL;
        overtaking->phase = AR_OVERTAKING_REPEATED;
        ar_sq_take_back_held(qp, overtaking->end - overtaking->read);
        sq->psn_offset += ar_qp_count_packets(qp, read_of(probed)->length);
        ar_sq_rewind(qp);
    } else {
        give_up(probed);
        release(qp, false);
    }
    ar_sq_transmit(qp);
}

void ar_overtaking_init(struct ar_probed_qp *probed)
{
    probed->chaos.overtaking.timer.fire = repeat_or_give_up;
}

void ar_overtaking_end(struct ar_probed_qp *probed)
{
    stop_keeping(probed);
}

/* Responses are placed in order, so the second answer must not land on an atomic's result. */
static bool shares_target(const struct ar_probed_qp *probed, const struct ar_wqe *atomic)
{
    struct ar_buffer result, target;

    return !ar_probed_resolve(probed->qp, atomic, &result) ||
           !ar_probed_resolve(probed->qp, read_of(probed), &target) ||
           ar_buffers_overlap(&result, &target);
}

/* Another read never passes one. */
static bool may_pass(const struct ar_probed_qp *probed, const struct ar_wqe *wqe, uint32_t index)
{
    const struct ar_overtaking *overtaking = &probed->chaos.overtaking;
    const uint8_t traits = ar_wqe_traits(wqe);

    return index == overtaking->end && index - overtaking->read <= MOST_PASSING &&
           !(wqe->flags & IBV_SEND_FENCE) &&
           ((traits & (AR_OP_SENDS | AR_OP_WRITES)) ||
            ((traits & AR_OP_ATOMIC) && !shares_target(probed, wqe)));
}

static bool admits_while_open(struct ar_probed_qp *probed, const struct ar_wqe *wqe, uint32_t index)
{
    struct ar_overtaking *overtaking = &probed->chaos.overtaking;

    if (ar_position_before(index, overtaking->end))
        return true;
    if (may_pass(probed, wqe, index)) {
        overtaking->end++;
        return true;
    }
    /* If nothing has passed, there is nothing to wait for. */
    if (overtaking->end == overtaking->read + 1)
        ar_timer_set(ar_qp_engine(probed->qp), &overtaking->timer, 0);
    return false;
}

/* Core counts it as sent once more. */
static void uncount(struct ar_qp *qp, const struct ar_wqe *wqe)
{
    ar_engine_count(ar_qp_engine(qp), AR_COUNT_SENT_REQUESTS, UINT64_MAX);
    ar_engine_count(ar_qp_engine(qp), AR_COUNT_SENT_BYTES, -(uint64_t)wqe->length);
}

bool ar_overtaking_admits(struct ar_probed_qp *probed, const struct ar_wqe *wqe,
                          enum ar_send_result *result)
{
    struct ar_overtaking *overtaking = &probed->chaos.overtaking;
    struct ar_qp *qp = probed->qp;
    const uint32_t index = qp->sq.next;

    *result = AR_SEND_BLOCKED;
    switch (overtaking->phase) {
    case AR_OVERTAKING_SENT:
    case AR_OVERTAKING_REPEATED:
        return !ar_position_before(overtaking->read, index);
    case AR_OVERTAKING_OPEN:
        return admits_while_open(probed, wqe, index);
    case AR_OVERTAKING_SKIPPING:
        if (ar_position_before(index, overtaking->end)) {
            uncount(qp, wqe);
            *result = AR_SEND_COMPLETE;
            return false;
        }
        overtaking->phase = AR_OVERTAKING_NONE;
        break;
    case AR_OVERTAKING_NONE:
        break;
    }
    /* Only at its first try: a retransmission may have been passed already. */
    if (ar_probed_request_at(probed, index)->overtaken_for_ns &&
        !ar_position_before(index, probed->unseen)) {
        overtaking->phase = AR_OVERTAKING_SENT;
        overtaking->read = qp->sq.first_kept = index;
        overtaking->end = index + 1;
        qp->sq.notices |= AR_SQ_KEEPING;
    }
    return true;
}
