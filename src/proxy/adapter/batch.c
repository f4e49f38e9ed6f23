#include "proxy/adapter/batch.h"

#include <endian.h>

/* Big-endian. */
struct header {
    uint16_t length;
    uint8_t traffic_class;
    uint8_t hop_limit;
    uint32_t flow_label;
};
_Static_assert(sizeof(struct header) == AR_BATCH_HEADER_BYTES, "a header has no padding");
_Static_assert(AR_MAX_PACKET_BYTES <= UINT16_MAX, "a header holds any packet's length");

const uint8_t ar_batch_hello[AR_BATCH_HELLO_BYTES] = {'A', 'R', 'P', 'X', 0, 0, 0, 1};

static void add_piece(struct ar_batch_pieces *batch, const void *bytes, size_t length)
{
    if (length)
        batch->pieces[batch->count++] = (struct iovec){(void *)bytes, length};
    batch->bytes += length;
}

static enum ar_batch_rank rank_of(const struct ar_frame *frame)
{
    const uint8_t service = frame->head[0] & AR_SERVICE_MASK;

    if (ar_bth_dest_qpn(frame->head) == AR_MANAGEMENT_QPN)
        return AR_BATCH_MANAGEMENT;
    return service == AR_SERVICE_UC || service == AR_SERVICE_UD ? AR_BATCH_UNRELIABLE
                                                                : AR_BATCH_RELIABLE;
}

void ar_batch_gather(struct ar_batch_pieces *batch, const struct ar_address *address,
                     const struct ar_frame *frames, size_t count)
{
    static const uint8_t padding[AR_BATCH_ALIGNMENT];
    struct header header = {.traffic_class = address->traffic_class,
                            .hop_limit = address->hop_limit ?: AR_USUAL_HOP_LIMIT,
                            .flow_label = htobe32(address->flow_label & AR_FLOW_LABEL_MASK)};

    batch->rank = AR_BATCH_UNRELIABLE;
    batch->packet_bytes = batch->bytes = batch->count = 0;
    for (batch->packets = 0; batch->packets < ar_min(count, AR_CARRIER_BATCH); batch->packets++) {
        const struct ar_frame *frame = &frames[batch->packets];
        uint8_t *head = batch->heads[batch->packets];

        if (batch->bytes + ar_batch_record_bytes(ar_frame_length(frame)) > AR_BATCH_BYTES)
            break;
        batch->rank = (enum ar_batch_rank)ar_max(batch->rank, rank_of(frame));
        batch->packet_bytes += ar_frame_length(frame);
        header.length = htobe16((uint16_t)ar_frame_length(frame));
        memcpy(mempcpy(head, &header, sizeof(header)), frame->head, frame->head_length);
        add_piece(batch, head, sizeof(header) + frame->head_length);
        add_piece(batch, frame->payload, frame->payload_length);
        add_piece(batch, padding, -batch->bytes % AR_BATCH_ALIGNMENT);
    }
}

bool ar_batch_parse(struct ar_batch_packets *batch, const struct ar_address *route,
                    const uint8_t *bytes, size_t length)
{
    size_t count = 0;

    batch->packet_bytes = batch->count = 0;
    for (size_t at = 0; at < length; count++) {
        struct ar_address *address = &batch->addresses[count];
        struct header header;

        if (count == AR_BATCH_PACKETS || length - at < sizeof(header))
            return false;
        memcpy(&header, bytes + at, sizeof(header));

        const uint32_t size = be16toh(header.length);
        if (!ar_is_bare_packet_length(size) || ar_batch_record_bytes(size) > length - at)
            return false;
        *address = *route;
        address->traffic_class = header.traffic_class;
        address->hop_limit = header.hop_limit;
        address->flow_label = be32toh(header.flow_label) & AR_FLOW_LABEL_MASK;
        batch->packets[count] = (struct ar_inbound){address, bytes + at + sizeof(header), size};
        batch->packet_bytes += size;
        at += ar_batch_record_bytes(size);
    }
    batch->count = count;
    return count;
}
