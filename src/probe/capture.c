#include "probe/capture.h"

#include "core/queue/sq_complete.h"
#include "link/roce/icrc.h"
#include "link/roce/management.h"
#include "probe/capture_file.h"

_Static_assert(AR_MAX_ENVELOPE_BYTES + AR_MAX_PACKET_BYTES + AR_ICRC_BYTES <=
                   AR_PCAP_MAX_PACKET_BYTES,
               "an entry holds any packet");

int ar_capture_start(struct ar_probe_state *state, const char *path)
{
    const int error = ar_capture_file_open(path);

    state->captures = !error;
    return error;
}

void ar_capture_frame(const struct ar_device *device, const struct ar_address *address,
                      const struct ar_frame *frame)
{
    const struct ar_envelope envelope = {.address = address, .source_port = AR_ROCE_PORT};
    struct ar_pcap_entry entry;

    if (!ar_probe_state_of(device)->captures || ar_capture_file_has_ended())
        return;
    size_t length =
        ar_envelope_build(&envelope, ar_frame_length(frame) + AR_ICRC_BYTES, entry.data);
    length += ar_icrc_seal(&envelope, frame, entry.data + length);
    ar_capture_file_write(&entry, (uint32_t)length);
}

static void write_packet(const struct ar_device *device, const struct ar_address *address,
                         struct ar_packet *packet)
{
    uint8_t head[AR_MAX_HEAD_BYTES];

    packet->psn &= AR_PSN_MASK;
    const struct ar_frame frame = ar_packet_build(packet, head);
    ar_capture_frame(device, address, &frame);
}

void ar_capture_mad(const struct ar_device *device, const struct ar_address *address,
                    const uint8_t *mad)
{
    struct ar_packet packet = ar_management_packet(mad, ar_probe_state_of(device)->mad_psn++);
    struct ar_address routed = *address;

    routed.hop_limit = routed.hop_limit ?: 64;
    write_packet(device, &routed, &packet);
}

static uint32_t mtu_of(const struct ar_qp *qp)
{
    return qp->type == IBV_QPT_UD ? AR_MAX_PAYLOAD_BYTES : ar_mtu_bytes(qp->attr.path_mtu);
}

/* Writes the packets that carry a buffer: a request's, or if `wqe` is a read, its response's. */
static void write_data(const struct ar_qp *qp, const struct ar_address *address,
                       struct ar_packet packet, const struct ar_wqe *wqe,
                       const struct ar_buffer *buffer)
{
    const uint32_t mtu = mtu_of(qp);
    const uint32_t count = ar_packet_count(wqe->length, mtu);
    const bool is_response = wqe->opcode == IBV_WR_RDMA_READ;
    uint8_t payload[AR_MAX_PAYLOAD_BYTES];

    packet.payload = payload;
    for (uint32_t i = 0; i < count; i++, packet.psn++) {
        const bool last = i + 1 == count;

        packet.opcode =
            ar_service_of(qp->type) | (is_response ? ar_read_response_operation(!i, last)
                                                   : ar_request_operation(wqe->opcode, !i, last));
        packet.ack_request = last && !is_response && ar_qp_is_reliable(qp);
        packet.solicited = last && !is_response && (wqe->flags & IBV_SEND_SOLICITED);
        packet.payload_length = (uint32_t)ar_min(wqe->length - i * mtu, mtu);
        if (packet.payload_length &&
            !ar_buffer_gather(buffer, (uint64_t)i * mtu, payload, packet.payload_length))
            return;
        write_packet(qp->device, address, &packet);
    }
}

static void set_operands(struct ar_packet *packet, const struct ar_wqe *wqe)
{
    const bool swaps = wqe->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;

    if (wqe->opcode == AR_WR_FLUSH) {
        packet->dma_length = wqe->flush.length;
        packet->flush_placement = wqe->flush.placement;
        packet->flush_level = wqe->flush.level;
    } else if (ar_wqe_traits(wqe) & AR_OP_ATOMIC) {
        packet->swap_add = swaps ? wqe->atomic.swap : wqe->atomic.compare_add;
        packet->compare = swaps ? wqe->atomic.compare_add : 0;
    }
}

void ar_capture_request(struct ar_capture_qp *capture, const struct ar_qp *qp,
                        const struct ar_wqe *wqe, const struct ar_buffer *buffer)
{
    const bool datagram = qp->type == IBV_QPT_UD;
    const struct ar_address *address = datagram ? &wqe->address : &qp->address;
    struct ar_packet packet = {
        .opcode = ar_service_of(qp->type) + ar_request_operation(wqe->opcode, true, true),
        .ack_request = true,
        .dest_qpn = datagram ? wqe->target : qp->attr.dest_qp_num,
        .psn = capture->request_psn,
        .qkey = wqe->rkey,
        .source_qpn = qp->number,
        .srq_number = wqe->target,
        .rkey = wqe->rkey,
        .address = wqe->remote_address,
        .dma_length = wqe->length,
        .imm = wqe->imm,
    };

    /* Write a retried request only once. A WQE outside the queue is a fault's held datagram. */
    if (wqe == ar_sq_at(&qp->sq, qp->sq.next)) {
        if ((int32_t)(qp->sq.next - capture->unsent) < 0)
            return;
        capture->unsent = qp->sq.next + 1;
    }
    capture->request_psn += ar_packet_count(wqe->length, mtu_of(qp));
    set_operands(&packet, wqe);
    if ((ar_wqe_traits(wqe) & AR_OP_RD_ATOMIC) || wqe->opcode == AR_WR_FLUSH)
        write_packet(qp->device, address, &packet);
    else
        write_data(qp, address, packet, wqe, buffer);
}

static void write_response(struct ar_capture_qp *capture, const struct ar_qp *qp,
                           const struct ar_wqe *wqe, uint8_t aeth_syndrome)
{
    const bool accepted = aeth_syndrome == AR_ACK_WITHOUT_CREDITS;
    const uint8_t traits = accepted ? ar_wqe_traits(wqe) : 0;
    struct ar_address back = qp->address;
    struct ar_buffer buffer = {0};
    struct ar_packet packet = {.opcode = ar_service_of(qp->type) | AR_ACKNOWLEDGE,
                               .dest_qpn = qp->number,
                               .psn = capture->response_psn,
                               .aeth_syndrome = aeth_syndrome,
                               .msn = (capture->msn += accepted) & AR_PSN_MASK};

    back.sgid = qp->address.dgid;
    back.dgid = qp->address.sgid;
    capture->response_psn += ar_packet_count(wqe->length, mtu_of(qp));
    if ((traits & AR_OP_RD_ATOMIC) &&
        ar_buffer_resolve(qp->device, &buffer, wqe->sges, wqe->sge_count, qp->pd_id, 0))
        return;
    if (traits & AR_OP_READS) {
        write_data(qp, &back, packet, wqe, &buffer);
        return;
    }
    if ((traits & AR_OP_ATOMIC) && ar_buffer_gather(&buffer, 0, &packet.original, 8))
        packet.opcode = ar_service_of(qp->type) | AR_ATOMIC_ACKNOWLEDGE;
    if (accepted)
        packet.psn = capture->response_psn - 1;
    write_packet(qp->device, &back, &packet);
}

void ar_capture_completion(struct ar_capture_qp *capture, const struct ar_qp *qp,
                           const struct ar_wqe *wqe, enum ibv_wc_status status)
{
    static const uint8_t syndromes[] = {
        [IBV_WC_SUCCESS] = AR_ACK_WITHOUT_CREDITS,
        [IBV_WC_REM_INV_REQ_ERR] = AR_NAK_INVALID_REQUEST,
        [IBV_WC_REM_ACCESS_ERR] = AR_NAK_ACCESS,
        [IBV_WC_REM_OP_ERR] = AR_NAK_OPERATION,
        [IBV_WC_RNR_RETRY_EXC_ERR] = AR_AETH_RNR,
    };
    const bool was_sent = (int32_t)(capture->unsent - qp->sq.completed) >= 0;

    if (was_sent && ar_qp_is_reliable(qp) && !(ar_wqe_traits(wqe) & AR_OP_LOCAL) &&
        status < ar_countof(syndromes) && syndromes[status])
        write_response(capture, qp, wqe, syndromes[status]);
}
