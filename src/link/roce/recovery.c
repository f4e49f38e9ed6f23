#include "link/roce/recovery.h"

#include "base/clock.h"
#include "base/tuning.h"
#include "core/device/fabric_port.h"
#include "core/queue/responder.h"
#include "core/queue/sq.h"
#include "core/queue/sq_complete.h"
#include "link/roce/budget.h"
#include "link/roce/requester.h"
#include "link/roce/silence.h"

#define MAX_TAIL_PROBES 16

static struct ar_wqe *oldest_request(const struct ar_transport *transport)
{
    return ar_sq_at(&transport->qp->sq, transport->qp->sq.completed);
}

static void fail(struct ar_transport *transport, enum ibv_wc_status status, const char *cause)
{
    struct ar_qp *qp = transport->qp;

    ar_explain("QP %#x at %s: %s to QP %#x at %s failed: %s", qp->number,
               ar_gid_text(&qp->address.sgid).text,
               ar_opcodes[oldest_request(transport)->opcode].name, qp->attr.dest_qp_num,
               ar_gid_text(&qp->address.dgid).text, cause);
    ar_sq_fail(qp, status);
}

/* Only the proxy's rings have `confirm`. */
static const char *explain_silence(const struct ar_qp *qp, const struct ar_carrier *carrier)
{
    const char *obstacle = ar_fabric_port_any_obstacle(qp->device, &qp->address.dgid);

    if (obstacle)
        return obstacle;
#define NO_ANSWER \
    "no answer came. The peer may be gone, not in RTR, expecting another PSN or address, "
    if (carrier->confirm)
        return NO_ANSWER "or out of the proxy's reach: see `anyrdma proxy --status`";
    return NO_ANSWER "running without --net, or behind a firewall that blocks UDP port 4791";
}

static void resend_from(struct ar_transport *transport, uint64_t psn)
{
    struct ar_requester *requester = &transport->requester;

    requester->send_psn = requester->ack_request_psn = psn;
    requester->timed_psn = 0;
    requester->wants_to_send = true;
    ar_sq_rewind(transport->qp);
}

/* Go-back-N. One loss causes many signs, so those within two round trips are ignored. */
static void repair_loss(struct ar_transport *transport, uint64_t now_ns)
{
    struct ar_requester *requester = &transport->requester;
    const uint64_t round_trip_ns = requester->round_trip_ns ?: AR_ASSUMED_ROUND_TRIP_NS;

    if (requester->resume_ns || (requester->went_back_psn == requester->acked_psn &&
                                 now_ns < requester->went_back_ns + 2 * round_trip_ns))
        return;
    if (!transport->qp->attr.retry_cnt) {
        fail(transport, IBV_WC_RETRY_EXC_ERR, "a packet was lost, and retry_cnt is 0");
        return;
    }
    requester->went_back_psn = requester->acked_psn;
    requester->went_back_ns = now_ns;
    ar_window_shrink(&requester->window, requester->acked_psn, requester->unsent_psn);
    resend_from(transport, requester->acked_psn);
}

static void measure_round_trip(struct ar_requester *requester, uint64_t now_ns)
{
    const uint64_t sample = ar_max(now_ns, requester->timed_ns + 1) - requester->timed_ns;
    const uint64_t usual = requester->round_trip_ns;

    /* Smoothed as in RFC 6298, but capped, so that one pause of either process counts little. */
    requester->round_trip_ns = usual ? (7 * usual + ar_min(sample, 4 * usual) + 7) / 8 : sample;
    requester->timed_psn = 0;
}

/* The oldest request is done up to `psn`. */
static void make_progress(struct ar_transport *transport, uint64_t psn, uint64_t now_ns)
{
    struct ar_requester *requester = &transport->requester;
    struct ar_sq *sq = &transport->qp->sq;

    requester->newly_acked += psn - requester->acked_psn;
    requester->acked_psn = psn;
    requester->send_psn = ar_max(requester->send_psn, psn);
    requester->timeouts = requester->rnr_naks = requester->tail_probes = 0;
    requester->excuses = 0;
    requester->activity_ns = now_ns;
    ar_requester_restart_timeout(requester, now_ns);
    requester->wants_to_send = true;
    if (requester->timed_psn && requester->timed_psn < psn)
        measure_round_trip(requester, now_ns);
    if (psn < ar_request_end_psn(transport, oldest_request(transport)))
        return;
    /* After a rewind, the first attempt's ACK can complete a request not yet resent: skip it. */
    if (ar_sq_is_caught_up(sq))
        sq->next++;
    ar_sq_complete(transport->qp);
}

/* Acknowledges all before `psn`. False if that skips an rd_atomic response, or the QP failed. */
static bool acknowledge(struct ar_transport *transport, uint64_t psn, uint64_t now_ns)
{
    while (transport->qp && transport->requester.acked_psn < psn) {
        const struct ar_wqe *wqe = oldest_request(transport);

        if (ar_request_is_rd_atomic(wqe)) {
            repair_loss(transport, now_ns);
            return false;
        }
        make_progress(transport, ar_min(psn, ar_request_end_psn(transport, wqe)), now_ns);
    }
    return transport->qp;
}

static void take_rnr_nak(struct ar_transport *transport, uint8_t timer, uint64_t now_ns)
{
    struct ar_requester *requester = &transport->requester;
    const uint8_t allowed = transport->qp->attr.rnr_retry;

    if (requester->resume_ns)
        return;
    if (allowed != AR_RNR_RETRY_FOREVER && requester->rnr_naks++ >= allowed) {
        fail(transport, IBV_WC_RNR_RETRY_EXC_ERR,
             "the peer has posted no receive, and rnr_retry is used up");
        return;
    }
    ar_sq_note_rnr_retry(transport->qp);
    requester->timeouts = requester->tail_probes = 0;
    requester->excuses = 0;
    requester->resume_ns = now_ns + ar_rnr_delay_ns(timer);
    resend_from(transport, requester->acked_psn);
}

static void take_nak(struct ar_transport *transport, uint8_t aeth_syndrome, uint64_t now_ns)
{
    switch (aeth_syndrome) {
    case AR_NAK_SEQUENCE:
        ar_transport_count(transport, AR_COUNT_SEQUENCE_NAKS);
        repair_loss(transport, now_ns);
        break;
    case AR_NAK_INVALID_REQUEST:
        fail(transport, IBV_WC_REM_INV_REQ_ERR, "the peer found the request invalid");
        break;
    case AR_NAK_ACCESS:
        fail(transport, IBV_WC_REM_ACCESS_ERR, "the peer's key does not allow the access");
        break;
    case AR_NAK_OPERATION:
        fail(transport, IBV_WC_REM_OP_ERR, "the peer could not carry it out");
        break;
    default:
        ar_transport_count(transport, AR_COUNT_MALFORMED_PACKETS);
    }
}

/* A read that was refused half-way has failed, whether or not its earlier responses arrived. */
static bool ends_oldest_request(struct ar_transport *transport, uint8_t aeth_syndrome, uint64_t psn)
{
    return transport->qp && aeth_syndrome != AR_NAK_SEQUENCE &&
           psn < ar_request_end_psn(transport, oldest_request(transport));
}

static void take_acknowledgement(struct ar_transport *transport, uint8_t aeth_syndrome,
                                 uint64_t psn, uint64_t now_ns)
{
    switch (aeth_syndrome & AR_AETH_KIND) {
    case AR_AETH_ACK:
        acknowledge(transport, psn + 1, now_ns);
        break;
    case AR_AETH_RNR:
        if (acknowledge(transport, psn, now_ns))
            take_rnr_nak(transport, aeth_syndrome & AR_AETH_VALUE, now_ns);
        break;
    case AR_AETH_NAK:
        if (acknowledge(transport, psn, now_ns) ||
            ends_oldest_request(transport, aeth_syndrome, psn))
            take_nak(transport, aeth_syndrome, now_ns);
        break;
    default:
        ar_transport_count(transport, AR_COUNT_MALFORMED_PACKETS);
    }
}

static enum ibv_wc_status place_response(struct ar_transport *transport, const struct ar_wqe *wqe,
                                         const struct ar_packet *packet, uint32_t index)
{
    const bool is_atomic =
        wqe->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wqe->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    const uint64_t offset = (uint64_t)index * transport->mtu;
    const uint64_t length =
        wqe->opcode == IBV_WR_RDMA_READ ? ar_min(wqe->length - offset, transport->mtu) : 0;

    if (!ar_request_is_rd_atomic(wqe) || is_atomic != !!(packet->traits & AR_HAS_ATOMICACKETH) ||
        packet->payload_length != length)
        return IBV_WC_BAD_RESP_ERR;
    if (is_atomic)
        return ar_sq_place_response(transport->qp, wqe, 0, &packet->original, sizeof(uint64_t));
    return length ? ar_sq_place_response(transport->qp, wqe, offset, packet->payload, length)
                  : IBV_WC_SUCCESS;
}

static void take_rd_atomic_response(struct ar_transport *transport, const struct ar_packet *packet,
                                    uint64_t psn, uint64_t now_ns)
{
    if (!acknowledge(transport, psn, now_ns))
        return;

    const struct ar_wqe *wqe = oldest_request(transport);
    const uint32_t index = psn - ar_request_first_psn(wqe);
    const enum ibv_wc_status status = place_response(transport, wqe, packet, index);
    if (status == IBV_WC_BAD_RESP_ERR) {
        fail(transport, status, "the response does not fit it; do both ends have one path MTU?");
    } else if (status != IBV_WC_SUCCESS) {
        fail(transport, status, "the response could not be stored");
    } else {
        if ((index + 1) % ar_read_part_packets(transport) == 0 ||
            psn + 1 == ar_request_end_psn(transport, wqe))
            transport->requester.finished_rd_atomics++;
        make_progress(transport, psn + 1, now_ns);
    }
}

void ar_requester_take_response(struct ar_transport *transport, const struct ar_packet *packet,
                                uint64_t now_ns)
{
    const struct ar_requester *requester = &transport->requester;
    const uint64_t ahead = (packet->psn - requester->acked_psn) & AR_PSN_MASK;

    if (transport->share.is_open)
        transport->share.heard_ns = now_ns;
    /* Ignore old duplicates, and responses to PSNs that were never sent. */
    if (ahead >= requester->unsent_psn - requester->acked_psn)
        return;
    if ((packet->opcode & AR_OPERATION_MASK) == AR_ACKNOWLEDGE)
        take_acknowledgement(transport, packet->aeth_syndrome, requester->acked_psn + ahead,
                             now_ns);
    else
        take_rd_atomic_response(transport, packet, requester->acked_psn + ahead, now_ns);
}

static uint64_t timeout_deadline(const struct ar_transport *transport)
{
    return transport->requester.waiting_ns +
           ar_max(ar_ack_timeout_ns(transport->qp->attr.timeout), AR_LEAST_TIMEOUT_NS);
}

static uint64_t tail_probe_deadline(const struct ar_transport *transport)
{
    const struct ar_requester *requester = &transport->requester;
    const bool lossy = requester->went_back_psn &&
                       requester->activity_ns < requester->went_back_ns + AR_LOSSY_FOR_NS;

    if (!requester->round_trip_ns || !transport->qp->attr.retry_cnt || requester->timeouts ||
        requester->excuses || requester->look_ns || requester->tail_probes >= MAX_TAIL_PROBES ||
        requester->send_psn == requester->acked_psn)
        return AR_NEVER;
    return requester->activity_ns + (ar_max(2 * requester->round_trip_ns,
                                            lossy ? AR_LOSSY_TAIL_PROBE_NS : AR_CALM_TAIL_PROBE_NS)
                                     << requester->tail_probes);
}

uint64_t ar_requester_deadline(const struct ar_transport *transport)
{
    const struct ar_requester *requester = &transport->requester;

    if (requester->resume_ns)
        return requester->resume_ns;
    if (requester->acked_psn == requester->unsent_psn || !transport->qp->attr.timeout)
        return AR_NEVER;
    /* Waiting for a turn is no waiting for the peer. */
    if (transport->share.is_waiting && requester->send_psn == requester->acked_psn)
        return AR_NEVER;
    return ar_min(ar_max(timeout_deadline(transport), requester->look_ns),
                  tail_probe_deadline(transport));
}

static enum ar_verdict judge(struct ar_transport *transport, uint64_t now_ns)
{
    struct ar_requester *requester = &transport->requester;
    const uint64_t due_ns = timeout_deadline(transport);

    if (!transport->share.remote)
        return AR_VERDICT_COUNTS;
    /* We were paused, perhaps before the packet left, or together with a peer that cannot say so.
     */
    if (!transport->share.remote->is_here && !requester->was_extended &&
        now_ns > ar_max(due_ns, requester->look_ns) + AR_LEAST_TIMEOUT_NS) {
        ar_requester_restart_timeout(requester, now_ns);
        requester->was_extended = true;
        return AR_VERDICT_OPEN;
    }

    const enum ar_verdict verdict = ar_silence_judge(&transport->share, requester->waiting_ns,
                                                     due_ns, requester->excuses, now_ns);
    if (verdict == AR_VERDICT_OPEN) {
        requester->look_ns = now_ns + (AR_CATCH_UP_NS << requester->looks);
        requester->looks += requester->looks < AR_MOST_LOOK_DOUBLINGS;
    } else {
        ar_budget_slow_down(&transport->share, now_ns);
    }
    return verdict;
}

static void time_out(struct ar_transport *transport, uint64_t now_ns)
{
    struct ar_requester *requester = &transport->requester;
    struct ar_carrier *carrier = transport->outbox.carrier;
    const enum ar_verdict verdict = judge(transport, now_ns);

    if (verdict == AR_VERDICT_OPEN)
        return;
    ar_transport_count(transport, AR_COUNT_ACK_TIMEOUTS);
    if (verdict == AR_VERDICT_EXCUSED) {
        requester->excuses++;
        requester->timeouts = 0;
    } else if (requester->timeouts++ >= transport->qp->attr.retry_cnt) {
        fail(transport, IBV_WC_RETRY_EXC_ERR, explain_silence(transport->qp, carrier));
        return;
    }
    if (carrier->suspect_loss)
        carrier->suspect_loss(carrier);
    ar_requester_restart_timeout(requester, now_ns);
    requester->tail_probe_end_psn = 0;
    ar_window_collapse(&requester->window);
    resend_from(transport, requester->acked_psn);
}

void ar_requester_tick(struct ar_transport *transport, uint64_t now_ns)
{
    struct ar_requester *requester = &transport->requester;

    if (now_ns < ar_requester_deadline(transport))
        return;
    if (requester->resume_ns) {
        requester->resume_ns = 0;
        ar_requester_restart_timeout(requester, now_ns);
        requester->wants_to_send = true;
    } else if (now_ns >= timeout_deadline(transport)) {
        time_out(transport, now_ns);
    } else {
        /* Probes from many QPs would overflow a remote that is only slow. */
        const bool is_stalled = transport->share.remote &&
                                ar_budget_is_stalled(&transport->share, requester->activity_ns);

        requester->tail_probes++;
        requester->activity_ns = now_ns;
        if (is_stalled)
            return;
        /* Probe a read from its start: rxe's duplicate_request() ignores parts before the last. */
        const bool awaits_response =
            requester->finished_rd_atomics != requester->numbered_rd_atomics;
        const uint64_t psn = awaits_response ? requester->acked_psn : requester->send_psn - 1;
        requester->tail_probe_end_psn = psn + 1;
        resend_from(transport, psn);
    }
}
