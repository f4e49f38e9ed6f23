#include "link/roce/management.h"

#include <errno.h>

#include "core/counters.h"
#include "link/roce/packet.h"
#include "link/roce/receiver.h"

static ar_management_handler *_Atomic current_handler;

void ar_management_set_handler(ar_management_handler *handler)
{
    current_handler = handler;
}

int ar_management_send(const struct ar_address *address, const uint8_t mad[AR_MAD_BYTES])
{
    static _Atomic uint32_t psn;
    struct ar_carrier *carrier = ar_roce_carrier;
    const struct ar_packet packet = ar_management_packet(mad, psn++);
    uint8_t head[AR_MAX_HEAD_BYTES];

    if (!carrier)
        return ENETDOWN;

    const struct ar_frame frame = ar_packet_build(&packet, head);
    carrier->send(carrier, address, &frame, 1);
    ar_counter_add(AR_COUNT_SENT_PACKETS, 1);
    return 0;
}

void ar_management_receive(const struct ar_inbound *inbound)
{
    ar_management_handler *handler = current_handler;
    struct ar_address address = *inbound->address;
    const int index = ar_port_find_gid(&address.dgid);
    struct ar_packet packet;
    struct ar_gid entry;

    if (ar_packet_parse(inbound->data, inbound->length, &packet) != AR_PARSED ||
        packet.opcode != (AR_SERVICE_UD | AR_SEND_ONLY) || packet.qkey != AR_MANAGEMENT_QKEY ||
        packet.payload_length != AR_MAD_BYTES) {
        ar_counter_add(AR_COUNT_MALFORMED_PACKETS, 1);
    } else if (!handler || index < 0 || !ar_port_gid(index, &entry)) {
        ar_counter_add(AR_COUNT_MISDIRECTED_PACKETS, 1);
    } else {
        ar_counter_add(AR_COUNT_RECEIVED_PACKETS, 1);
        /* A link-local address may be on several interfaces, and then only arrival tells. */
        if (address.dgid.raw[0] != 0xfe)
            address.ifindex = entry.ifindex;
        handler(&address, packet.payload);
    }
}
