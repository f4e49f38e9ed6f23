/* Management datagrams (MADs) between the QP 1 of this host and that of another. */
#pragma once

#include "link/roce/packet.h"

#define AR_MANAGEMENT_QKEY 0x80010000U

enum {
    AR_MAD_BYTES = 256,
};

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

/*
 * `address` is as the sender saw it: sgid is the sender's and dgid is ours. `ifindex` is that of
 * dgid. Of the processes that share the host's port, any one may get a given MAD. The handler runs
 * outside any engine, one call at a time, on the progress thread or on a thread that polls a CQ.
 * It must not block or poll a CQ, but it may send.
 */
typedef void ar_management_handler(const struct ar_address *address,
                                   const uint8_t mad[AR_MAD_BYTES]);

/* Set it before the device starts; it lasts across fork. Without one, MADs are dropped. */
void ar_management_set_handler(ar_management_handler *handler);

/*
 * Sends from address->sgid to address->dgid, from any thread. The MAD may be lost on the way.
 * Returns 0, or ENETDOWN if the RoCE link has not started in this process.
 */
int ar_management_send(const struct ar_address *address, const uint8_t mad[AR_MAD_BYTES]);
