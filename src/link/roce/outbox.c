#include "link/roce/outbox.h"

#include "link/roce/scratch.h"

struct ar_batch {
    uint32_t count;
    uint32_t staged;
    uint32_t cost; /* in a socket's buffer */
    struct ar_frame frames[AR_CARRIER_BATCH];
    uint8_t heads[AR_CARRIER_BATCH][AR_MAX_HEAD_BYTES];
    _Alignas(AR_CACHE_LINE) uint8_t staging[AR_OUTBOX_STAGING_BYTES];
};
_Static_assert(sizeof(struct ar_batch) <= AR_SCRATCH_BYTES, "a batch fits a scratch buffer");

static void send_batch(struct ar_outbox *outbox)
{
    struct ar_batch *batch = outbox->batch;

    if (batch->count)
        outbox->carrier->send(outbox->carrier, &outbox->address, batch->frames, batch->count);
    outbox->sent_packets += batch->count;
    batch->count = batch->staged = batch->cost = 0;
}

static struct ar_batch *make_room(struct ar_outbox *outbox, uint32_t bytes, uint32_t packets)
{
    struct ar_batch *batch = outbox->batch;

    if (!batch) {
        batch = outbox->batch = ar_scratch_take();
        if (batch)
            batch->count = batch->staged = batch->cost = 0;
    } else if (batch->count + packets > AR_CARRIER_BATCH ||
               batch->staged + bytes > sizeof(batch->staging)) {
        send_batch(outbox);
    }
    return batch;
}

void ar_outbox_set_address(struct ar_outbox *outbox, const struct ar_address *address)
{
    if (outbox->batch && !ar_same_route(&outbox->address, address))
        send_batch(outbox);
    outbox->address = *address;
}

void ar_outbox_add(struct ar_outbox *outbox, const struct ar_packet *packet)
{
    struct ar_batch *batch = make_room(outbox, 0, 1);
    const uint32_t cost = packet->payload_length + AR_PACKET_OVERHEAD_BYTES;

    if (ar_unlikely(!batch))
        return;
    batch->frames[batch->count] = ar_packet_build(packet, batch->heads[batch->count]);
    batch->count++;
    batch->cost += cost;
    outbox->room_bytes -= ar_min(outbox->room_bytes, cost);
}

void *ar_outbox_stage(struct ar_outbox *outbox, uint32_t bytes, uint32_t packets)
{
    struct ar_batch *batch = make_room(outbox, bytes, packets);

    if (ar_unlikely(!batch))
        return NULL;
    batch->staged += bytes;
    return batch->staging + batch->staged - bytes;
}

void ar_outbox_request_ack(struct ar_outbox *outbox)
{
    struct ar_batch *batch = outbox->batch;

    if (batch && batch->count)
        batch->heads[batch->count - 1][AR_BTH_ACK_BYTE] |= AR_BTH_ACK_REQUEST;
}

void ar_outbox_send(struct ar_outbox *outbox)
{
    if (!outbox->batch)
        return;
    send_batch(outbox);
    ar_scratch_return(outbox->batch);
    outbox->batch = NULL;
}

bool ar_outbox_ask_for_room(struct ar_outbox *outbox)
{
    struct ar_carrier *carrier = outbox->carrier;

    if (!carrier->room) {
        outbox->room_bytes = UINT32_MAX;
        return true;
    }

    const uint32_t room = carrier->room(carrier);
    const uint32_t bytes = room - ar_min(outbox->batch ? outbox->batch->cost : 0, room);
    const uint32_t enough = ar_min(AR_UNASKED_ROOM_BYTES, carrier->buffer_bytes / 4);
    /* Packets that wait for a host that is gone can keep the socket nearly full for seconds. */
    outbox->room_bytes =
        bytes >= enough || ++outbox->refusals % AR_REFUSALS_BEFORE_SQUEEZING == 0 ? bytes : 0;
    return outbox->room_bytes;
}
