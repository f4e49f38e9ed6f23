#include "link/roce/handover.h"

#include "base/versions.h"
#include "link/roce/packet.h"
#include "link/roce/scratch.h"

_Static_assert(sizeof(struct ar_handover) <= AR_SCRATCH_BYTES, "a handover fits a scratch buffer");
_Static_assert(offsetof(struct ar_handover, packets) <= AR_BUS_MESSAGE_BYTES, "... and a message");

static bool go_together(const struct ar_inbound *a, const struct ar_inbound *b)
{
    return ar_same_route(a->address, b->address) &&
           ar_number_block(ar_bth_dest_qpn(a->data)) == ar_number_block(ar_bth_dest_qpn(b->data));
}

static bool unpack(struct ar_handover *handover, size_t bytes)
{
    const struct ar_handover_label *label = &handover->label;
    size_t at = 0;

    if (label->count > AR_HANDOVER_PACKETS || label->block >= AR_BLOCK_COUNT)
        return false;
    for (uint32_t i = 0; i < label->count; i++) {
        const uint32_t length = label->lengths[i];

        if (!ar_is_bare_packet_length(length) || length > bytes - at)
            return false;
        handover->packets[i] = (struct ar_inbound){&label->address, handover->bytes + at, length};
        at += length;
    }
    return true;
}

int ar_handover_send(struct ar_handover_endpoint *endpoint, uint32_t block, const void *note,
                     size_t note_bytes, const struct ar_inbound *packets, size_t *count)
{
    struct ar_handover *handover = ar_scratch_take();
    size_t bytes = 0;

    if (!handover)
        return ENOMEM;
    struct ar_handover_label *label = memset(&handover->label, 0, sizeof(*label));
    label->block = endpoint->device->block;
    if (note)
        memcpy(label->note, note, note_bytes);
    if (*count)
        label->address = *packets->address;
    for (const struct ar_inbound *packet = packets;
         label->count < ar_min(*count, AR_HANDOVER_PACKETS) &&
         bytes + packet->length <= AR_HANDOVER_BYTES && go_together(packet, packets);
         packet++) {
        label->lengths[label->count++] = (uint16_t)packet->length;
        memcpy(handover->bytes + bytes, packet->data, packet->length);
        bytes += packet->length;
    }
    *count = label->count;

    const int error = ar_bus_post(endpoint->device->bus, &endpoint->service, block, &label->header,
                                  sizeof(*label) + bytes);
    ar_scratch_return(handover);
    return error;
}

static void take(struct ar_bus_service *service, void *message, size_t size)
{
    struct ar_handover_endpoint *endpoint =
        ar_container_of(service, struct ar_handover_endpoint, service);

    if (size < sizeof(struct ar_handover_label) || size > offsetof(struct ar_handover, packets))
        return;

    struct ar_handover *handover = ar_scratch_take();
    if (handover && unpack(memcpy(handover, message, size), size - sizeof(handover->label)))
        endpoint->take(endpoint, handover);
    else
        ar_scratch_return(handover);
}

static void take_refusal(struct ar_bus_service *service, uint32_t block)
{
    struct ar_handover_endpoint *endpoint =
        ar_container_of(service, struct ar_handover_endpoint, service);

    if (endpoint->refused)
        endpoint->refused(endpoint, block);
}

void ar_handover_open(struct ar_handover_endpoint *endpoint, enum ar_bus_service_id id)
{
    endpoint->service = (struct ar_bus_service){
        .id = id,
        .version = ar_versions.handover,
        .complaint = {"packets will be lost: ", ", which shares UDP port 4791,"},
        .take = take,
        .refused = take_refusal,
    };
    ar_bus_add_service(endpoint->device->bus, &endpoint->service);
}
