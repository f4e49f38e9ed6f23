/*
 * Any bytes as another proxy's batch. What parses must come out the same after being sent on and
 * queued, and is then routed: it reaches none but the client that owns its destination.
 */
#include "../proxy/fixture.h"
#include "fuzzer.h"
#include "proxy/adapter/queue.h"

static struct ar_batch_packets first, second;
static struct guest guest;

static void check_round_trip(const struct ar_address *route)
{
    struct ar_batch_queue queue;
    struct ar_batch_pieces pieces;
    size_t count = 0;

    ar_batch_queue_init(&queue);
    for (size_t i = 0; i < first.count; i++) {
        const struct ar_inbound *packet = &first.packets[i];
        const struct ar_frame frame = {packet->data, packet->data + AR_BTH_BYTES, AR_BTH_BYTES,
                                       packet->length - AR_BTH_BYTES};

        ar_batch_gather(&pieces, packet->address, &frame, 1);
        FUZZ_CHECK(pieces.packets == 1 && ar_batch_queue_add(&queue, &pieces));
    }
    ar_list_for_each(struct ar_queued_batch, batch, &queue.batches, node) {
        FUZZ_CHECK(ar_batch_parse(&second, route, batch->bytes, batch->length));
        for (size_t i = 0; i < second.count; i++) {
            const struct ar_inbound *before = &first.packets[count++], *after = &second.packets[i];

            FUZZ_CHECK(after->length == before->length &&
                       memcmp(after->data, before->data, after->length) == 0);
            FUZZ_CHECK(after->address->flow_label == before->address->flow_label &&
                       after->address->traffic_class == before->address->traffic_class);
        }
        ar_batch_queue_remove(&queue, batch);
    }
    FUZZ_CHECK(count == first.count && !queue.bytes);
}

static void route_packets(void)
{
    for (size_t i = 0; i < first.count; i++) {
        struct ar_packet_ring_record record;

        fixture_arrive(*first.packets[i].address, first.packets[i].data, first.packets[i].length);
        for (const uint8_t *data; (data = fixture_take(&guest, &record));) {
            FUZZ_CHECK(record.kind == AR_PROXY_PACKET &&
                       ar_gid_equal(&record.address.sgid, &there));
            FUZZ_CHECK(ar_bth_dest_qpn(data) == AR_MANAGEMENT_QPN ||
                       ar_proxy_owner(&proxy, ar_bth_dest_qpn(data)) == guest.client);
        }
    }
}

static void check(const uint8_t *data, size_t size)
{
    const struct ar_address route = fixture_address(&there, &here);
    size_t total = 0;

    if (!ar_batch_parse(&first, &route, data, size)) {
        FUZZ_CHECK(!first.count);
        return;
    }
    for (size_t i = 0; i < first.count; i++)
        total += ar_batch_record_bytes(first.packets[i].length);
    FUZZ_CHECK(total == size);
    check_round_trip(&route);
    route_packets();
}

/* Chance seldom makes the lengths add up, or names the client. Returns the size that is left. */
static size_t mend(uint8_t *bytes, size_t size)
{
    size_t at = 0;

    while (size - at >= AR_BATCH_ALIGNMENT) {
        uint8_t *packet = bytes + at + AR_BATCH_HEADER_BYTES;
        const size_t room = (size - at) / AR_BATCH_ALIGNMENT * AR_BATCH_ALIGNMENT;
        const size_t length = ar_min(AR_BTH_BYTES + 4UL * bytes[at], room - AR_BATCH_HEADER_BYTES);

        if (bytes[at + 1] & 1)
            memcpy(packet + 4, &(uint32_t){htobe32(guest.qpn)}, 4);
        memcpy(bytes + at, &(uint16_t){htobe16((uint16_t)length)}, 2);
        at += ar_batch_record_bytes(length);
    }
    return at;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t *mended = malloc(size + 1);

    fixture_start();
    FUZZ_CHECK(mended && !fixture_join(&guest, 1001, ""));
    check(data, size);
    check(mended, mend(memcpy(mended, data, size), size));
    free(mended);
    fixture_leave(&guest);
    ar_proxy_teardowns_finish(&proxy);
    return 0;
}
