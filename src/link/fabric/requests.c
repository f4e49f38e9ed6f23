#include "link/fabric/requests.h"

#include "core/queue/qp_state.h"
#include "core/queue/sq.h"
#include "core/queue/sq_complete.h"
#include "link/fabric/pace.h"

/* Between the tries of a QP whose time-out is infinite. */
#define ENDLESS_RETRY_NS (10 * AR_MS)

/* What stands in the way of a request, and of its answer. */
struct way {
    uint16_t lid; /* 0 for a group, or for a QP number that nobody has had */
    bool is_far;
    const char *out;
    const char *back;
};

static const char *misdirection(const struct ar_address *address)
{
    if (!address->is_global && !address->dlid)
        return "it is on another host, and the address has no GID";
    return address->is_global && ar_gid_is_loopback(&address->dgid)
               ? "it is on another host, and the GID is a loopback address"
               : NULL;
}

static struct way find_way(const struct ar_fabric_qp *fabric_qp, const struct ar_address *address,
                           uint32_t qpn)
{
    const struct ar_fabric_state *fabric = fabric_qp->fabric;
    const uint16_t own = fabric_qp->own_lid;
    struct way way = {.lid = ar_load_relaxed(&fabric->block_lids[ar_number_block(qpn)])};

    /* The local link asks about each member of a group. */
    if (!way.lid)
        return (struct way){.is_far = qpn == AR_MULTICAST_QPN};
    way.is_far = ar_lid_host(way.lid) != ar_lid_host(own);
    way.out = ar_fabric_obstacle(fabric, own, way.lid) ?: way.is_far ? misdirection(address) : NULL;
    if (ar_qp_is_reliable(fabric_qp->qp) && ar_fabric_obstacle(fabric, way.lid, own))
        way.back = "a partition keeps its answers from us";
    return way;
}

static void wake_by(struct ar_fabric_qp *fabric_qp, uint64_t deadline_ns)
{
    if (!ar_timer_pending(&fabric_qp->timer) || deadline_ns < fabric_qp->timer.deadline_ns)
        ar_timer_set(ar_qp_engine(fabric_qp->qp), &fabric_qp->timer, deadline_ns);
}

static void start_timeout(struct ar_fabric_qp *fabric_qp)
{
    const uint8_t timeout = fabric_qp->qp->attr.timeout;

    if (!fabric_qp->timeout_ns)
        fabric_qp->timeout_ns =
            ar_now_ns() + (timeout ? ar_ack_timeout_ns(timeout) : ENDLESS_RETRY_NS);
    wake_by(fabric_qp, fabric_qp->timeout_ns);
}

static void set_holding(struct ar_qp *qp, bool holds)
{
    if (holds == !!(qp->sq.notices & AR_SQ_HOLDING) || (qp->sq.notices & AR_SQ_INTERNAL))
        return;
    qp->sq.notices ^= AR_SQ_HOLDING;
    ar_qp_choose_path(qp);
}

static bool is_answer_lost(const struct ar_fabric_qp *fabric_qp, uint32_t request)
{
    return fabric_qp->are_acks_lost && !ar_position_before(request, fabric_qp->first_unacked);
}

void ar_fabric_release_held(struct ar_qp *qp, bool even_early)
{
    struct ar_fabric_qp *fabric_qp = qp->fabric_qp;
    const uint64_t now_ns = qp->sq.held ? ar_now_ns() : 0;

    while (ar_sq_may_release(&qp->sq)) {
        const uint32_t oldest = qp->sq.completed - qp->sq.held;

        if (is_answer_lost(fabric_qp, oldest))
            return;
        if (!even_early && *ar_fabric_arrival(fabric_qp, oldest) > now_ns) {
            wake_by(fabric_qp, *ar_fabric_arrival(fabric_qp, oldest));
            return;
        }
        ar_sq_release(qp);
    }
}

bool ar_fabric_loses_nak(struct ar_qp *qp)
{
    struct ar_fabric_qp *fabric_qp = qp->fabric_qp;
    const bool is_lost = is_answer_lost(fabric_qp, qp->sq.completed);

    fabric_qp->is_request_lost |= is_lost;
    return is_lost;
}

/* An ACK covers all requests before its own. */
static void recover(struct ar_fabric_qp *fabric_qp)
{
    fabric_qp->timeout_ns = 0;
    fabric_qp->retries = 0;
    fabric_qp->are_acks_lost = false;
    ar_fabric_release_held(fabric_qp->qp, false);
}

/* False if the QP has failed. */
static bool retry(struct ar_fabric_qp *fabric_qp)
{
    struct ar_qp *qp = fabric_qp->qp;
    const struct way way = find_way(fabric_qp, &qp->address, qp->attr.dest_qp_num);
    const char *obstacle = way.out ?: way.back;
    const bool counts = qp->attr.timeout;

    ar_engine_count(ar_qp_engine(qp), AR_COUNT_ACK_TIMEOUTS, counts);
    if (counts && fabric_qp->retries++ == qp->attr.retry_cnt) {
        ar_explain("QP %#x at %s: retries exceeded: QP %#x at %s (%s) does not answer: %s",
                   qp->number, ar_gid_text(&qp->address.sgid).text, qp->attr.dest_qp_num,
                   ar_gid_text(&qp->address.dgid).text,
                   ar_fabric_host_name(fabric_qp->fabric, ar_lid_host(way.lid)).text,
                   obstacle ?: "the way was cut until after the last retry");
        ar_sq_fail(qp, IBV_WC_RETRY_EXC_ERR);
        return false;
    }
    ar_engine_count(ar_qp_engine(qp), AR_COUNT_RETRANSMITTED_PACKETS, counts);
    fabric_qp->is_request_lost = false;
    fabric_qp->timeout_ns = 0;
    if (obstacle)
        start_timeout(fabric_qp);
    else
        recover(fabric_qp);
    return true;
}

static void fire(struct ar_timer *timer)
{
    struct ar_fabric_qp *fabric_qp = ar_container_of(timer, struct ar_fabric_qp, timer);
    struct ar_qp *qp = fabric_qp->qp;

    ar_fabric_release_held(qp, false);
    if (fabric_qp->timeout_ns > ar_now_ns())
        wake_by(fabric_qp, fabric_qp->timeout_ns);
    else if (fabric_qp->timeout_ns && !retry(fabric_qp))
        return;
    ar_sq_transmit(qp);
}

void ar_fabric_requests_init(struct ar_fabric_qp *fabric_qp)
{
    fabric_qp->timer.fire = fire;
    /* From the start, so that the link takes no short cut with the answer to the first request. */
    if (fabric_qp->fabric->latency_ns && ar_qp_is_reliable(fabric_qp->qp) &&
        !(fabric_qp->qp->sq.notices & AR_SQ_INTERNAL))
        fabric_qp->qp->sq.notices |= AR_SQ_HOLDING;
}

static enum ar_send_result lose(struct ar_fabric_qp *fabric_qp)
{
    if (!ar_qp_is_reliable(fabric_qp->qp)) {
        ar_engine_count(ar_qp_engine(fabric_qp->qp), AR_COUNT_DROPPED_MESSAGES, 1);
        return AR_SEND_COMPLETE;
    }
    fabric_qp->is_request_lost = true;
    start_timeout(fabric_qp);
    return AR_SEND_BLOCKED;
}

static void follow_acks(struct ar_fabric_qp *fabric_qp, const struct way *way)
{
    struct ar_qp *qp = fabric_qp->qp;

    if (way->back && !fabric_qp->are_acks_lost) {
        fabric_qp->are_acks_lost = true;
        fabric_qp->first_unacked = qp->sq.next;
        start_timeout(fabric_qp);
    } else if (!way->back && fabric_qp->timeout_ns) {
        recover(fabric_qp);
    }
    set_holding(qp, way->back || qp->sq.held || (way->is_far && fabric_qp->fabric->latency_ns));
}

enum ar_send_result ar_fabric_send(struct ar_qp *qp, struct ar_wqe *wqe,
                                   const struct ar_buffer *buffer, const struct ar_link *below,
                                   bool loses)
{
    struct ar_fabric_qp *fabric_qp = qp->fabric_qp;
    const uint32_t epoch = *fabric_qp->epoch; /* before what it stands for */
    struct way way = qp->link ? find_way(fabric_qp, &qp->address, qp->attr.dest_qp_num)
                              : find_way(fabric_qp, &wqe->address, wqe->target);
    /* A datagram that a fault has held back has left the queue. */
    const bool is_paced = way.is_far && ar_fabric_is_shaped(fabric_qp->fabric) &&
                          wqe == ar_sq_at(&qp->sq, qp->sq.next);
    /* A read leaves no trace at its target, and tag matching's own requests cannot be held. */
    const bool needs_answer =
        (ar_wqe_traits(wqe) & AR_OP_READS) || (qp->sq.notices & AR_SQ_INTERNAL);

    if (!loses)
        way.out = way.back = NULL;
    fabric_qp->open_epoch = 0;
    if (fabric_qp->is_request_lost)
        return AR_SEND_BLOCKED;
    if (way.out || (way.back && needs_answer))
        return lose(fabric_qp);
    /* The timer that releases them transmits again. */
    if ((wqe->flags & IBV_SEND_FENCE) && qp->sq.held)
        return AR_SEND_BLOCKED;

    const uint64_t due_ns = is_paced ? ar_fabric_pace(fabric_qp, wqe, way.lid) : 0;
    if (due_ns) {
        wake_by(fabric_qp, due_ns);
        return AR_SEND_BLOCKED;
    }
    if (ar_qp_is_reliable(qp))
        follow_acks(fabric_qp, &way);
    if (!is_paced && !way.back)
        fabric_qp->open_epoch = epoch;
    return below->send(qp, wqe, buffer);
}
