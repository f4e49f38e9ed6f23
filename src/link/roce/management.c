#include "link/roce/management.h"

#include <netinet/ip.h>

#include "core/device/port.h"
#include "core/device/route.h"
#include "link/roce/state.h"

void ar_management_send(struct ar_device *device, const struct ar_address *address,
                        const uint8_t mad[AR_MAD_BYTES])
{
    struct ar_roce_link *link = ar_roce_link_of(device);
    const struct ar_packet packet = ar_management_packet(mad, link->mad_psn++);
    struct ar_address route = *address;
    uint8_t head[AR_MAX_HEAD_BYTES];

    route.traffic_class &= ~IPTOS_ECN_MASK;
    route.hop_limit = 0;
    ar_route_pin(device, &route);

    const struct ar_frame frame = ar_packet_build(&packet, head);
    link->carrier->send(link->carrier, &route, &frame, 1);
    ar_counter_add(device, AR_COUNT_SENT_PACKETS, 1);
}

void ar_management_listen(struct ar_device *device, uint16_t port, bool begins)
{
    struct ar_carrier *carrier = ar_roce_link_of(device)->carrier;

    if (carrier->expect_requests)
        carrier->expect_requests(carrier, port, begins);
}

void ar_management_receive(struct ar_device *device, const struct ar_inbound *inbound)
{
    struct ar_packet packet;

    if (ar_packet_parse(inbound->data, inbound->length, &packet) != AR_PARSED ||
        packet.opcode != (AR_SERVICE_UD | AR_SEND_ONLY) || packet.qkey != AR_MANAGEMENT_QKEY ||
        packet.payload_length != AR_MAD_BYTES) {
        ar_counter_add(device, AR_COUNT_MALFORMED_PACKETS, 1);
    } else if (!device->port.mad_handler ||
               !ar_port_is_this_host(device, &inbound->address->dgid)) {
        ar_counter_add(device, AR_COUNT_MISDIRECTED_PACKETS, 1);
    } else {
        ar_counter_add(device, AR_COUNT_RECEIVED_PACKETS, 1);
        device->port.mad_handler(device, inbound->address, packet.payload);
    }
}
