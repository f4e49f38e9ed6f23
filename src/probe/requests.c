#include "probe/requests.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "core/queue/qp_state.h"
#include "core/queue/sq.h"
#include "probe/faults.h"
#include "probe/outage.h"

#define RECHECK_NS (200 * AR_US)
#define OVERTAKING_NS (10 * AR_MS)
/* Between the tries of a QP whose time-out is infinite. */
#define ENDLESS_RETRY_NS (10 * AR_MS)

/* Hands a request to the link itself. */
static enum ar_send_result pass_on(struct ar_probed_qp *probed, enum ar_link_id link,
                                   struct ar_wqe *wqe, const struct ar_buffer *buffer)
{
    const struct ar_probe_state *state = ar_probe_state_of(probed->qp->device);

    if (link == AR_LINK_LOCAL && state->captures)
        ar_capture_request(&probed->capture, probed->qp, wqe, buffer);
    return state->links_below[link]->send(probed->qp, wqe, buffer);
}

static void wake_at(struct ar_probed_qp *probed, uint64_t deadline_ns)
{
    ar_timer_set(ar_qp_engine(probed->qp), &probed->faults.timer, deadline_ns);
}

static void send_held(struct ar_probed_qp *probed)
{
    struct ar_wqe *held = probed->faults.held;
    struct ar_buffer buffer;

    if (!held)
        return;
    ar_buffer_set(&buffer, (struct ar_span){(char *)(held + 1), held->length, 0});
    if (pass_on(probed, AR_LINK_LOCAL, held, &buffer) == AR_SEND_BLOCKED) {
        wake_at(probed, ar_now_ns() + OVERTAKING_NS);
        return;
    }
    free(held);
    probed->faults.held = NULL;
}

static bool hold_back(struct ar_probed_qp *probed, const struct ar_wqe *wqe,
                      const struct ar_buffer *buffer, bool is_duplicate)
{
    struct ar_wqe *held = malloc(sizeof(*held) + wqe->length);

    if (!held || (wqe->length && !ar_buffer_gather(buffer, 0, held + 1, wqe->length))) {
        free(held);
        return false;
    }
    *held = *wqe;
    probed->faults.held = held;
    probed->faults.held_is_duplicate = is_duplicate;
    wake_at(probed, ar_now_ns() + OVERTAKING_NS);
    return true;
}

/* Completions come in order, so the failing request waits for those before it. */
static void fire(struct ar_timer *timer)
{
    struct ar_probed_qp *probed = ar_container_of(timer, struct ar_probed_qp, faults.timer);
    struct ar_request_faults *faults = &probed->faults;
    struct ar_qp *qp = probed->qp;

    send_held(probed);
    if (faults->failing && (int32_t)(qp->sq.completed - faults->failing_index) > 0)
        faults->failing = false; /* it was flushed */
    if (!faults->failing) {
        ar_sq_transmit(qp);
    } else if (qp->sq.completed - qp->sq.held != faults->failing_index) {
        wake_at(probed, ar_now_ns() + RECHECK_NS);
        ar_sq_transmit(qp);
    } else if (faults->failing_status == IBV_WC_SUCCESS) {
        ar_qp_fail(qp, !qp->device->has_failed);
    } else {
        faults->failing = false;
        ar_sq_fail(qp, faults->failing_status);
    }
}

void ar_request_faults_init(struct ar_request_faults *faults, const struct ar_qp *qp)
{
    faults->timer.fire = fire;
    faults->delayed_end = qp->sq.next;
}

void ar_request_faults_fail(struct ar_probed_qp *probed, enum ibv_wc_status status)
{
    probed->faults.failing = true;
    probed->faults.failing_index = probed->qp->sq.next;
    probed->faults.failing_status = status;
}

static enum ar_fault_kind kind_of(const struct ar_wqe *wqe)
{
    const uint8_t traits = ar_wqe_traits(wqe);

    if (traits & AR_OP_SENDS)
        return AR_FAULT_SEND;
    if (traits & AR_OP_ATOMIC)
        return AR_FAULT_ATOMIC;
    return traits & AR_OP_READS ? AR_FAULT_READ : AR_FAULT_WRITE;
}

static void fail_request(struct ar_probed_qp *probed, struct ar_wqe *wqe, enum ibv_wc_status status)
{
    const struct ar_qp *qp = probed->qp;

    ar_log(AR_LOG_WARNING, "fault: QP %#x: request %#" PRIx64 " (%s) fails with %s", qp->number,
           wqe->wr_id, ar_opcodes[wqe->opcode].name, ar_fault_status_name(status));
    /* Send a wrong rkey, so that the responder also gets its event and goes to ERR. */
    if (status == IBV_WC_REM_ACCESS_ERR && ar_qp_is_reliable(qp) && wqe->length &&
        !(ar_wqe_traits(wqe) & AR_OP_SENDS))
        wqe->rkey = 0;
    else
        ar_request_faults_fail(probed, status);
}

static struct ar_occasion occasion_of(const struct ar_qp *qp, const struct ar_wqe *wqe)
{
    return (struct ar_occasion){qp->device, qp->number,
                                qp->link ? &qp->address.dgid : &wqe->address.dgid};
}

void ar_request_faults_apply(struct ar_probed_qp *probed, struct ar_wqe *wqe)
{
    static const enum ar_fault_kind outages[] = {AR_FAULT_PORT_DOWN, AR_FAULT_PORT_UP,
                                                 AR_FAULT_DEVICE_FATAL};
    struct ar_request_faults *faults = &probed->faults;
    const struct ar_qp *qp = probed->qp;
    const struct ar_occasion request = occasion_of(qp, wqe);
    struct ar_fault_spec spec;

    faults->untried = true;
    faults->losses = 0;
    if (ar_fault_strikes(request, AR_FAULT_DELAY, &spec) &&
        (int32_t)(qp->sq.next - faults->delayed_end) >= 0) {
        faults->release_ns = ar_now_ns() + spec.time_ns;
        faults->delayed_end = qp->sq.posted;
    }
    /* Both `request` and the opcode's own fault must count it, even if the first strikes. */
    const bool struck = ar_fault_strikes(request, AR_FAULT_REQUEST, &spec);
    if (ar_fault_strikes(request, kind_of(wqe), &spec) || struck)
        fail_request(probed, wqe, (enum ibv_wc_status)spec.status);
    if (ar_fault_strikes(request, AR_FAULT_QP_FATAL, &spec))
        ar_request_faults_fail(probed, IBV_WC_SUCCESS);
    for (size_t i = 0; i < ar_countof(outages); i++)
        if (ar_fault_strikes(request, outages[i], &spec))
            ar_outage_begin(qp->device, &spec);
}

static enum ar_send_result lose(struct ar_probed_qp *probed)
{
    struct ar_request_faults *faults = &probed->faults;
    const struct ar_qp *qp = probed->qp;

    if (!ar_qp_is_reliable(qp)) {
        ar_engine_count(ar_qp_engine(qp), AR_COUNT_DROPPED_MESSAGES, 1);
        return AR_SEND_COMPLETE;
    }
    ar_engine_count(ar_qp_engine(qp), AR_COUNT_ACK_TIMEOUTS, 1);
    if (qp->attr.timeout && faults->losses++ == qp->attr.retry_cnt) {
        ar_explain("QP %#x at %s: retries exceeded: QP %#x at %s does not answer: %s", qp->number,
                   ar_gid_text(&qp->address.sgid).text, qp->attr.dest_qp_num,
                   ar_gid_text(&qp->address.dgid).text,
                   ar_port_is_down(qp->device) ? "our port is down" : "a fault dropped every try");
        ar_request_faults_fail(probed, IBV_WC_RETRY_EXC_ERR);
    } else {
        ar_engine_count(ar_qp_engine(qp), AR_COUNT_RETRANSMITTED_PACKETS, 1);
    }
    faults->release_ns =
        ar_now_ns() + (qp->attr.timeout ? ar_ack_timeout_ns(qp->attr.timeout) : ENDLESS_RETRY_NS);
    wake_at(probed, faults->release_ns);
    return AR_SEND_BLOCKED;
}

/* PSNs let RC and UC discard duplicates. RC repairs reordering; UC loses the late message. */
static enum ar_send_result try_locally(struct ar_probed_qp *probed, struct ar_wqe *wqe,
                                       const struct ar_buffer *buffer)
{
    const struct ar_qp *qp = probed->qp;
    const struct ar_occasion request = occasion_of(qp, wqe);

    if (ar_port_is_down(qp->device) || ar_fault_strikes(request, AR_FAULT_DROP, NULL))
        return lose(probed);
    probed->faults.untried = false;

    const bool reordered = ar_fault_strikes(request, AR_FAULT_REORDER, NULL);
    const bool duplicated = ar_fault_strikes(request, AR_FAULT_DUPLICATE, NULL);
    if (reordered && qp->type == IBV_QPT_UC)
        return lose(probed);
    if (qp->type == IBV_QPT_UD && (reordered || duplicated) && !probed->faults.held &&
        hold_back(probed, wqe, buffer, duplicated) && !duplicated)
        return AR_SEND_COMPLETE;
    return pass_on(probed, AR_LINK_LOCAL, wqe, buffer);
}

enum ar_send_result ar_request_faults_send(struct ar_probed_qp *probed, enum ar_link_id link,
                                           struct ar_wqe *wqe, const struct ar_buffer *buffer)
{
    struct ar_request_faults *faults = &probed->faults;
    const uint32_t index = probed->qp->sq.next;
    const bool overtakes = faults->held;

    if (probed->qp->device->has_failed)
        return AR_SEND_BLOCKED; /* until it is flushed */
    if (faults->release_ns && ar_now_ns() < faults->release_ns) {
        wake_at(probed, faults->release_ns);
        return AR_SEND_BLOCKED;
    }
    faults->release_ns = 0;
    if (faults->failing && faults->failing_index == index) {
        wake_at(probed, 0);
        return AR_SEND_BLOCKED;
    }

    const bool is_first_try =
        link == AR_LINK_LOCAL && faults->untried && index + 1 == probed->unseen;
    const enum ar_send_result result =
        is_first_try ? try_locally(probed, wqe, buffer) : pass_on(probed, link, wqe, buffer);
    if (result == AR_SEND_COMPLETE && faults->held && (overtakes || faults->held_is_duplicate))
        send_held(probed);
    return result;
}
