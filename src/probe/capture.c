#include "probe/capture.h"

#include "base/options.h"
#include "base/sys.h"
#include "link/roce/icrc.h"
#include "link/roce/management.h"
#include "probe/pcap.h"

static bool is_on;
static int file = -1;
static _Atomic bool has_failed;

int ar_capture_start(void)
{
    const char *path = ar_options()->capture;
    const char *problem = NULL;

    if (file < 0)
        file = ar_keep_fd(ar_pcap_open(path, &problem));
    is_on = true;
    has_failed = file < 0;
    return file < 0 ? ar_refuse(EINVAL, "cannot capture to %s: %s", path, problem) : 0;
}

/* Nothing keeps a child from closing its parent's descriptors, so it opens the file anew. */
void ar_capture_forget(void)
{
    ar_sys_close(file);
    file = -1;
}

bool ar_capture_is_on(void)
{
    return is_on;
}

/* One write for each packet: processes do not mix their bytes, and a crash loses nothing. */
void ar_capture_frame(const struct ar_address *address, const struct ar_frame *frame)
{
    const struct ar_envelope envelope = {.address = address, .source_port = AR_ROCE_PORT};
    const uint64_t now_ns = ar_clock_ns(CLOCK_REALTIME);
    const int saved_errno = errno;
    struct {
        struct ar_pcap_record record;
        uint8_t data[AR_MAX_ENVELOPE_BYTES + AR_MAX_PACKET_BYTES + AR_ICRC_BYTES];
    } entry;

    if (has_failed)
        return;
    size_t length =
        ar_envelope_build(&envelope, ar_frame_length(frame) + AR_ICRC_BYTES, entry.data);
    length += ar_icrc_seal(&envelope, frame, entry.data + length);
    entry.record = (struct ar_pcap_record){(uint32_t)(now_ns / AR_SECOND),
                                           (uint32_t)(now_ns % AR_SECOND), length, length};
    length += sizeof(entry.record);
    errno = ENOSPC;
    if (ar_sys_write(file, &entry, length) != (ssize_t)length &&
        !atomic_exchange(&has_failed, true))
        ar_explain("the capture ends here: %m");
    errno = saved_errno;
}

static void write_packet(const struct ar_address *address, struct ar_packet *packet)
{
    uint8_t head[AR_MAX_HEAD_BYTES];

    packet->psn &= AR_PSN_MASK;
    const struct ar_frame frame = ar_packet_build(packet, head);
    ar_capture_frame(address, &frame);
}

void ar_capture_mad(const struct ar_address *address, const uint8_t *mad)
{
    static _Atomic uint32_t psn;
    struct ar_packet packet = ar_management_packet(mad, psn++);
    struct ar_address routed = *address;

    routed.hop_limit = routed.hop_limit ? routed.hop_limit : 64;
    write_packet(&routed, &packet);
}

void ar_capture_qp_init(struct ar_capture_qp *capture, const struct ar_qp *qp)
{
    *capture = (struct ar_capture_qp){.unsent = qp->sq.next,
                                      .unanswered = qp->sq.next,
                                      .request_psn = qp->attr.sq_psn,
                                      .response_psn = qp->attr.sq_psn};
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
        write_packet(address, &packet);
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

    /* Any other is a fault's copy of a datagram. */
    if (wqe == ar_sq_at(&qp->sq, qp->sq.next)) {
        if ((int32_t)(qp->sq.next - capture->unsent) < 0)
            return;
        capture->unsent = qp->sq.next + 1;
    }
    capture->request_psn += ar_packet_count(wqe->length, mtu_of(qp));
    set_operands(&packet, wqe);
    if ((ar_wqe_traits(wqe) & AR_OP_FETCHES) || wqe->opcode == AR_WR_FLUSH)
        write_packet(address, &packet);
    else
        write_data(qp, address, packet, wqe, buffer);
}

static void write_response(struct ar_capture_qp *capture, const struct ar_qp *qp,
                           const struct ar_wqe *wqe, uint8_t syndrome)
{
    const bool accepted = syndrome == AR_ACK_WITHOUT_CREDITS;
    const uint8_t traits = accepted ? ar_wqe_traits(wqe) : 0;
    struct ar_address back = qp->address;
    struct ar_buffer buffer = {0};
    struct ar_packet packet = {.opcode = ar_service_of(qp->type) | AR_ACKNOWLEDGE,
                               .dest_qpn = qp->number,
                               .psn = capture->response_psn,
                               .syndrome = syndrome,
                               .msn = (capture->msn += accepted) & AR_PSN_MASK};

    back.sgid = qp->address.dgid;
    back.dgid = qp->address.sgid;
    capture->response_psn += ar_packet_count(wqe->length, mtu_of(qp));
    if ((traits & AR_OP_FETCHES) &&
        ar_buffer_resolve(&buffer, wqe->sges, wqe->sge_count, qp->pd_id, 0))
        return;
    if (traits & AR_OP_READS) {
        write_data(qp, &back, packet, wqe, &buffer);
        return;
    }
    if ((traits & AR_OP_ATOMIC) && ar_buffer_gather(&buffer, 0, &packet.original, 8))
        packet.opcode = ar_service_of(qp->type) | AR_ATOMIC_ACKNOWLEDGE;
    if (accepted)
        packet.psn = capture->response_psn - 1;
    write_packet(&back, &packet);
}

void ar_capture_responses(struct ar_capture_qp *capture, const struct ar_qp *qp, uint32_t end)
{
    for (; (int32_t)(end - capture->unanswered) > 0; capture->unanswered++) {
        const struct ar_wqe *wqe = ar_sq_at(&qp->sq, capture->unanswered);

        if (ar_qp_is_reliable(qp) && !(ar_wqe_traits(wqe) & AR_OP_LOCAL))
            write_response(capture, qp, wqe, AR_ACK_WITHOUT_CREDITS);
    }
}

/* If a request has just failed, its completion is the newest in the CQ. */
static enum ibv_wc_status latest_status(const struct ar_qp *qp)
{
    const struct ar_cq *cq = qp->send_cq;
    const struct ar_cqe *entry = &cq->entries[(cq->pushed - 1) & cq->mask];

    return cq->pushed != cq->polled && entry->retired == &qp->sq.retired ? entry->wc.status
                                                                         : IBV_WC_SUCCESS;
}

void ar_capture_ending(struct ar_capture_qp *capture, const struct ar_qp *qp)
{
    static const uint8_t syndromes[] = {
        [IBV_WC_REM_INV_REQ_ERR] = AR_NAK_INVALID_REQUEST,
        [IBV_WC_REM_ACCESS_ERR] = AR_NAK_ACCESS,
        [IBV_WC_REM_OP_ERR] = AR_NAK_OPERATION,
        [IBV_WC_RNR_RETRY_EXC_ERR] = AR_SYNDROME_RNR,
    };
    const enum ibv_wc_status status = latest_status(qp);
    const uint32_t end = qp->sq.completed - (status != IBV_WC_SUCCESS);

    ar_capture_responses(capture, qp, end);
    if (status < ar_countof(syndromes) && syndromes[status] && (int32_t)(capture->unsent - end) > 0)
        write_response(capture, qp, ar_sq_at(&qp->sq, end), syndromes[status]);
}
