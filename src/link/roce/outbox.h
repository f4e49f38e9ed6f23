/* Collects one QP's packets, so that the carrier gets them in batches. */
#pragma once

#include "base/tuning.h"
#include "link/roce/packet.h"

enum {
    AR_OUTBOX_STAGING_BYTES = 64 * 1024,
};

struct ar_outbox {
    struct ar_carrier *carrier;
    struct ar_address address;
    struct ar_batch *batch; /* a scratch buffer, held until ar_outbox_send() */
    uint32_t sent_packets;  /* since the owner last took the count */
    uint32_t refusals;      /* for want of room */
    uint32_t room_bytes;    /* what may be added before the carrier is asked again */
};

/* Sets where the next packets go. */
void ar_outbox_set_address(struct ar_outbox *outbox, const struct ar_address *address);

/* The payload must last until ar_outbox_send(). Without memory the packet is lost. */
void ar_outbox_add(struct ar_outbox *outbox, const struct ar_packet *packet);

/* Room for the payloads of the next `packets` packets. NULL if memory has run out. */
void *ar_outbox_stage(struct ar_outbox *outbox, uint32_t bytes, uint32_t packets);

/* Sets the AckReq bit of the packet that was added last. */
void ar_outbox_request_ack(struct ar_outbox *outbox);

void ar_outbox_send(struct ar_outbox *outbox);

bool ar_outbox_ask_for_room(struct ar_outbox *outbox);

/* False while the network is so far behind that the carrier might lose the next packet. */
static inline bool ar_outbox_has_room(struct ar_outbox *outbox)
{
    return ar_likely(outbox->room_bytes) || ar_outbox_ask_for_room(outbox);
}
