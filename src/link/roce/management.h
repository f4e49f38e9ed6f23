/* Management datagrams (MADs) between the QP 1 of this host and that of another. */
#pragma once

#include "core/device/device.h"
#include "link/roce/packet.h"

#define AR_MANAGEMENT_QKEY 0x80010000U

static inline struct ar_packet ar_management_packet(const uint8_t mad[AR_MAD_BYTES], uint32_t psn)
{
    return (struct ar_packet){
        .opcode = AR_SERVICE_UD | AR_SEND_ONLY,
        .dest_qpn = AR_MANAGEMENT_QPN,
        .psn = psn,
        .qkey = AR_MANAGEMENT_QKEY,
        .source_qpn = AR_MANAGEMENT_QPN,
        .payload = mad,
        .payload_length = AR_MAD_BYTES,
    };
}

/* The link's `send_mad`. */
void ar_management_send(struct ar_device *device, const struct ar_address *address,
                        const uint8_t mad[AR_MAD_BYTES]);

/* The link's `listen`. */
void ar_management_listen(struct ar_device *device, uint16_t port, bool begins);

/* Of the processes that share the host's port, any one may get a given MAD. */
void ar_management_receive(struct ar_device *device, const struct ar_inbound *inbound);
