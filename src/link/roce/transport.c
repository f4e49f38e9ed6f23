/* Dispatches a QP's packets to its requester and its responder, and sends their output. */
#include "link/roce/transport.h"

#include <netinet/ip.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/tuning.h"
#include "core/device/port.h"
#include "core/queue/responder.h"
#include "core/queue/sq.h"
#include "link/roce/budget.h"
#include "link/roce/recovery.h"
#include "link/roce/requester.h"
#include "link/roce/responder.h"
#include "link/roce/responses.h"
#include "link/roce/silence.h"

/* A QP's address can change in SQD. */
static void follow_address(struct ar_transport *transport)
{
    struct ar_address *address = &transport->outbox.address;

    if (transport->outbox.batch)
        return;
    *address = transport->qp->address;
    /* ECN (RFC 3168): lets a congested router mark our packets instead of dropping them. */
    address->traffic_class = (address->traffic_class & ~IPTOS_ECN_MASK) | IPTOS_ECN_ECT0;
    address->hop_limit = 0;
}

void ar_transport_open(struct ar_transport *transport, struct ar_qp *qp, struct ar_carrier *carrier)
{
    *transport = (struct ar_transport){
        .qp = qp,
        .mtu = qp->type == IBV_QPT_UD ? AR_MAX_PAYLOAD_BYTES : ar_mtu_bytes(qp->attr.path_mtu),
        .service = ar_service_of(qp->type),
        .outbox.carrier = carrier,
        .outbox.room_bytes = AR_UNASKED_ROOM_BYTES,
        .responder.expected_psn = qp->attr.rq_psn & AR_PSN_MASK,
    };
    follow_address(transport);
}

void ar_transport_close(struct ar_transport *transport)
{
    /* The program may have seen messages that did not ask for an acknowledgement. */
    if (transport->responder.has_unacked && !transport->responder.owed)
        transport->responder.owed = AR_ACK_WITHOUT_CREDITS;
    ar_transport_end_burst(transport);
    if (transport->share.remote) {
        ar_budget_give_up(&transport->share);
        ar_share_leave(&transport->share);
    }
    free(transport->responder.resources);
    transport->responder.resources = NULL;
    transport->qp = NULL;
}

enum ar_send_result ar_transport_send(struct ar_transport *transport, struct ar_wqe *wqe,
                                      const struct ar_buffer *buffer, uint64_t now_ns)
{
    struct ar_responder *responder = &transport->responder;

    follow_address(transport);
    if (responder->received_ns && now_ns < responder->received_ns + AR_QUICK_REPLY_NS) {
        responder->received_ns = 0;
        responder->quick_replies += responder->quick_replies < AR_QUICK_REPLIES_TO_HOLD;
    }
    return ar_requester_send(transport, wqe, buffer, now_ns);
}

void ar_transport_end_burst(struct ar_transport *transport)
{
    const struct ar_requester *requester = &transport->requester;

    ar_requester_end_burst(transport);
    /* The ACK goes last, where it can be the short final segment of a UDP_SEGMENT datagram. */
    ar_responses_acknowledge(transport);
    ar_outbox_send(&transport->outbox);
    ar_engine_count(ar_qp_engine(transport->qp), AR_COUNT_SENT_PACKETS,
                    transport->outbox.sent_packets);
    transport->outbox.sent_packets = 0;
    if (transport->share.is_open)
        ar_budget_report(&transport->share, requester->send_psn - requester->acked_psn,
                         requester->activity_ns, requester->round_trip_ns);
}

void ar_transport_take_turn(struct ar_transport *transport, uint64_t now_ns)
{
    struct ar_requester *requester = &transport->requester;

    if (!ar_budget_begin_turn(&transport->share))
        return;
    requester->wants_to_send = true;
    if (requester->send_psn == requester->acked_psn)
        ar_requester_restart_timeout(requester, now_ns);
}

static void take_datagram(struct ar_transport *transport, const struct ar_packet *packet,
                          const struct ar_address *address)
{
    const struct ar_datagram datagram = {
        .arrival = {ar_packet_wr_opcode(packet), packet->solicited, packet->imm, 0},
        .source_qpn = packet->source_qpn,
        .qkey = packet->qkey,
        .address = *address,
    };

    if (packet->dest_qpn == AR_MULTICAST_QPN && packet->source_qpn == transport->qp->number &&
        transport->qp->create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB &&
        ar_port_is_this_host(transport->qp->device, &address->sgid))
        return;
    ar_responder_datagram(transport->qp, &datagram, packet->payload, packet->payload_length);
}

void ar_transport_notify_of_congestion(struct ar_transport *transport, uint64_t now_ns)
{
    const struct ar_packet packet = {
        .opcode = AR_CONGESTION_NOTIFICATION,
        .dest_qpn = transport->qp->attr.dest_qp_num,
    };

    if (now_ns < transport->notified_ns + AR_CNP_PERIOD_NS)
        return;
    transport->notified_ns = now_ns;
    ar_transport_count(transport, AR_COUNT_SENT_CNPS);
    ar_outbox_add(&transport->outbox, &packet);
}

bool ar_transport_accepts(const struct ar_transport *transport, const struct ar_packet *packet,
                          const struct ar_address *address)
{
    const struct ar_qp *qp = transport->qp;
    const bool is_notification = packet->opcode == AR_CONGESTION_NOTIFICATION;

    if (!ar_qp_receives(qp) ||
        (!is_notification && (packet->opcode & AR_SERVICE_MASK) != transport->service))
        return false;
    if (qp->type == IBV_QPT_UD)
        return true;
    return ar_gid_equal(&address->sgid, &qp->address.dgid) &&
           ar_gid_equal(&address->dgid, &qp->address.sgid) &&
           (qp->type != IBV_QPT_XRC_SEND || is_notification || packet->traits & AR_PACKET_RESPONSE);
}

void ar_transport_receive(struct ar_transport *transport, const struct ar_inbound *inbound,
                          uint64_t now_ns)
{
    struct ar_packet packet;
    const enum ar_parse_result result = ar_packet_parse(inbound->data, inbound->length, &packet);

    if (!transport->qp)
        return;
    /* Only a reliable QP has a NAK for an opcode that it does not know. */
    if (result == AR_PARSE_MALFORMED ||
        (result != AR_PARSED && !ar_qp_is_reliable(transport->qp))) {
        ar_transport_count(transport, AR_COUNT_MALFORMED_PACKETS);
        return;
    }
    if (!ar_transport_accepts(transport, &packet, inbound->address)) {
        ar_transport_count(transport, AR_COUNT_MISDIRECTED_PACKETS);
        return;
    }
    ar_transport_count(transport, AR_COUNT_RECEIVED_PACKETS);
    if (packet.opcode == AR_CONGESTION_NOTIFICATION) {
        ar_transport_count(transport, AR_COUNT_RECEIVED_CNPS);
        ar_requester_slow_down(transport, now_ns);
        if (transport->share.remote) {
            ar_budget_slow_down(&transport->share, now_ns);
            ar_silence_note_congestion(&transport->share, now_ns);
        }
        if (transport->responder.resource_count)
            ar_pace_slow_down(&transport->responder.pace, now_ns);
        return;
    }
    if (transport->service == AR_SERVICE_UD) {
        take_datagram(transport, &packet, inbound->address);
        return;
    }
    if ((packet.opcode & AR_OPERATION_MASK) != AR_READ_REQUEST)
        ar_responses_release_memory(transport);
    follow_address(transport);
    ar_pace_renew(&transport->responder.pace, now_ns);
    if ((inbound->address->traffic_class & IPTOS_ECN_MASK) == IPTOS_ECN_CE)
        ar_transport_notify_of_congestion(transport, now_ns);
    if (packet.traits & AR_PACKET_RESPONSE)
        ar_requester_take_response(transport, &packet, now_ns);
    else
        ar_transport_take_request(transport, &packet);
}

static bool should_hold_ack(struct ar_responder *responder, uint64_t now_ns)
{
    if (responder->owed != AR_ACK_WITHOUT_CREDITS)
        return false;

    const bool still_in_time = responder->received_ns &&
                               responder->received_psn == responder->expected_psn &&
                               now_ns < responder->received_ns + AR_ACK_HOLD_NS;
    if (!still_in_time) {
        if (responder->received_ns)
            responder->quick_replies = 0;
        responder->received_ns = now_ns;
        responder->received_psn = responder->expected_psn;
    }
    return responder->quick_replies == AR_QUICK_REPLIES_TO_HOLD;
}

bool ar_transport_settle(struct ar_transport *transport, bool may_hold, uint64_t now_ns)
{
    struct ar_requester *requester = &transport->requester;
    struct ar_responder *responder = &transport->responder;

    ar_responses_release_memory(transport);
    if (transport->qp)
        ar_responder_land(transport->qp);
    if (transport->qp && requester->wants_to_send) {
        ar_window_grow(&requester->window, requester->newly_acked);
        requester->newly_acked = 0;
        requester->wants_to_send = false;
        ar_sq_transmit(transport->qp);
    }
    if (!transport->qp)
        return false;
    if (responder->next_resource < responder->resource_count && !responder->resume_ns)
        responder->resume_ns = now_ns + AR_RESPONSE_PERIOD_NS;
    if (should_hold_ack(responder, now_ns) && may_hold && !transport->outbox.batch)
        return true;
    ar_transport_end_burst(transport);
    return false;
}

uint64_t ar_transport_deadline(const struct ar_transport *transport)
{
    if (!transport->qp)
        return AR_NEVER;
    return ar_min(ar_requester_deadline(transport), transport->responder.resume_ns ?: AR_NEVER);
}

void ar_transport_tick(struct ar_transport *transport, uint64_t now_ns)
{
    struct ar_responder *responder = &transport->responder;

    if (responder->resume_ns && now_ns >= responder->resume_ns) {
        responder->resume_ns = 0;
        ar_pace_renew(&responder->pace, now_ns);
        ar_responses_send(transport);
        ar_responses_release_memory(transport);
    }
    if (transport->qp)
        ar_requester_tick(transport, now_ns);
    ar_transport_settle(transport, false, now_ns);
}
