#include "link/roce/relay.h"

#include <errno.h>

#include "base/clock.h"
#include "base/random.h"
#include "core/queue/responder.h"
#include "link/roce/responses.h"

_Static_assert(sizeof(struct ar_relay_note) <= AR_HANDOVER_NOTE_BYTES, "a note fits a handover");

static struct ar_relay_note note_of(const struct ar_transport *transport,
                                    const struct ar_relay *relay, enum ar_relay_note_kind kind)
{
    const struct ar_qp *qp = transport->qp;

    return (struct ar_relay_note){
        .kind = kind,
        .path_mtu = qp->attr.path_mtu,
        .min_rnr_timer = qp->attr.min_rnr_timer,
        .max_dest_rd_atomic = qp->attr.max_dest_rd_atomic,
        .qpn = qp->number,
        .dest_qpn = qp->attr.dest_qp_num,
        .access = qp->attr.qp_access_flags,
        .epoch = relay->epoch,
        .psn = relay->loan_psn,
        .msn = relay->loan_msn,
        .identity = relay->identity,
        .xrcd_id = qp->xrc.xrcd_id,
        .address = qp->address,
    };
}

int ar_relay_tell(struct ar_roce_link *link, uint32_t block, struct ar_relay_note note,
                  enum ar_relay_note_kind kind)
{
    size_t none = 0;

    note.kind = kind;
    return ar_handover_send(&link->xrc, block, &note, sizeof(note), NULL, &none);
}

/* Pending responses and ACKs go out first, to keep PSN order with the next holder's. */
static void give_up_turn(struct ar_transport *transport, struct ar_relay *relay, uint32_t borrower)
{
    ar_responses_send_all(transport);
    if (!transport->qp)
        return;
    ar_transport_end_burst(transport);
    transport->responder.has_unacked = false;
    relay->identity = relay->identity ?: ar_random() | 1;
    relay->epoch += !ar_qp_is_shadow(transport->qp);
    relay->borrower = borrower;
    relay->loan_psn = relay->next_psn = transport->responder.expected_psn;
    relay->loan_msn = transport->responder.msn;
}

void ar_relay_take_turn(struct ar_transport *transport, struct ar_relay *relay,
                        const struct ar_relay_note *note)
{
    relay->borrower = 0;
    relay->epoch = note->epoch;
    transport->responder.expected_psn = note->psn & AR_PSN_MASK;
    transport->responder.msn = note->msn;
    transport->responder.nak_sent = false;
}

void ar_relay_fail_loan(struct ar_transport *transport, const struct ar_relay *relay)
{
    ar_explain("QP %#x: a request names an SRQ whose process is gone, or runs without --net",
               transport->qp->number);
    ar_responses_refuse(transport, relay->loan_psn, AR_INVALID_REQUEST);
}

/* A repeat means that the borrower is slow or stopped. A CNP spares the requester's retries. */
static void excuse_repeats(struct ar_transport *transport, struct ar_relay *relay,
                           const struct ar_inbound *packets, size_t count)
{
    if (ar_psn_distance(ar_bth_psn(packets->data), relay->next_psn) < 0)
        ar_transport_notify_of_congestion(transport, ar_now_ns());
    relay->next_psn = (ar_bth_psn(packets[count - 1].data) + 1) & AR_PSN_MASK;
}

size_t ar_relay_divert(struct ar_transport *transport, struct ar_relay *relay,
                       const struct ar_inbound *packets, size_t count)
{
    const struct ar_qp *qp = transport->qp;
    struct ar_handover_endpoint *xrc = &ar_roce_link_of(qp->device)->xrc;
    struct ar_packet packet;

    if (!relay->borrower) {
        if (ar_packet_parse(packets->data, packets->length, &packet) != AR_PARSED ||
            !(packet.traits & AR_HAS_XRCETH) ||
            !ar_transport_accepts(transport, &packet, packets->address))
            return 0;

        const uint32_t owner = ar_number_block(packet.srq_number);
        const int32_t ahead = ar_psn_distance(packet.psn, transport->responder.expected_psn);
        if (!owner || ar_device_has_block(qp->device, owner))
            return 0;
        if (ahead < 0 && packet.traits & AR_PACKET_RD_ATOMIC) {
            const struct ar_relay_note note = note_of(transport, relay, AR_RELAY_REPLAY);
            count = 1;
            ar_handover_send(xrc, owner, &note, sizeof(note), packets, &count);
            return count;
        }
        if (ahead || transport->responder.message)
            return 0;
        ar_responder_note_request(transport->qp);
        give_up_turn(transport, relay, ar_qp_is_shadow(qp) ? ar_number_block(qp->number) : owner);
        if (!transport->qp)
            return count;
    }

    const struct ar_relay_note note =
        note_of(transport, relay, ar_qp_is_shadow(qp) ? AR_RELAY_RETURN : AR_RELAY_LEND);
    if (ar_handover_send(xrc, relay->borrower, &note, sizeof(note), packets, &count) ==
            ECONNREFUSED &&
        !ar_qp_is_shadow(qp))
        ar_relay_fail_loan(transport, relay);
    else if (count && !ar_qp_is_shadow(qp))
        excuse_repeats(transport, relay, packets, count);
    return count;
}
