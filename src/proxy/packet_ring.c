#include "proxy/packet_ring.h"

#include <errno.h>

#include "base/sys.h"

_Static_assert(sizeof(struct ar_packet_ring_record) <= AR_CACHE_LINE, "any gap holds a record");
_Static_assert(sizeof(struct ar_proxy_notice) >= AR_BTH_BYTES, "a notice is as long as a packet");

void ar_packet_rings_attach(struct ar_packet_rings *rings, uint32_t ring_bytes,
                            struct ar_packet_ring *outbound, struct ar_packet_ring *inbound)
{
    uint8_t *bytes = (uint8_t *)(rings + 1);

    *outbound =
        (struct ar_packet_ring){.state = &rings->outbound, .bytes = bytes, .size = ring_bytes};
    *inbound = (struct ar_packet_ring){
        .state = &rings->inbound, .bytes = bytes + ring_bytes, .size = ring_bytes};
}

static uint32_t record_bytes(uint32_t length)
{
    return (uint32_t)ar_align_up(sizeof(struct ar_packet_ring_record) + length, AR_CACHE_LINE);
}

static uint32_t bytes_to_end(const struct ar_packet_ring *ring)
{
    return ring->size - (ring->position & (ring->size - 1));
}

static struct ar_packet_ring_record *current_record(const struct ar_packet_ring *ring)
{
    return (struct ar_packet_ring_record *)(ring->bytes + (ring->position & (ring->size - 1)));
}

/* `released` is not checked: a false value only lets the reader's own packets be overwritten. */
static bool has_room(struct ar_packet_ring *ring, uint32_t bytes)
{
    if (ring->position - ring->limit > ring->size - bytes)
        ring->limit = ar_load_acquire(&ring->state->released);
    return ring->position - ring->limit <= ring->size - bytes;
}

bool ar_packet_ring_put(struct ar_packet_ring *ring, enum ar_proxy_record_kind kind,
                        const struct ar_address *address, const struct ar_frame *frame)
{
    const uint32_t length = ar_frame_length(frame);
    const uint32_t bytes = record_bytes(length);
    const uint32_t gap = bytes > bytes_to_end(ring) ? bytes_to_end(ring) : 0;

    if (!has_room(ring, gap + bytes))
        return false;
    if (gap) {
        current_record(ring)->length = AR_PACKET_RING_WRAP;
        ring->position += gap;
    }

    struct ar_packet_ring_record *record = current_record(ring);
    record->address = *address;
    record->length = length;
    record->kind = kind;
    if (ar_frame_flatten(frame, (uint8_t *)(record + 1)))
        ring->position += bytes;
    return true;
}

static bool move_on(_Atomic uint32_t *shown, uint32_t position, _Atomic uint32_t *wish)
{
    ar_store_release(shown, position);
    ar_full_fence();
    return ar_load_relaxed(wish) && atomic_exchange(wish, 0);
}

bool ar_packet_ring_publish(struct ar_packet_ring *ring)
{
    return move_on(&ring->state->written, ring->position, &ring->state->wants_bell);
}

bool ar_packet_ring_release(struct ar_packet_ring *ring)
{
    return move_on(&ring->state->released, ring->position, &ring->state->wants_room);
}

static void read_record(const struct ar_packet_ring *ring, struct ar_packet_ring_record *record)
{
    memcpy(record, current_record(ring), sizeof(*record));
    /* From here on the compiler must use the copy. */
    __asm__ volatile("" : : "r"(record) : "memory");
}

enum ar_packet_ring_result ar_packet_ring_take(struct ar_packet_ring *ring,
                                               struct ar_packet_ring_record *record,
                                               const uint8_t **packet)
{
    if (ring->position == ring->limit)
        ring->limit = ar_load_acquire(&ring->state->written);
    if (ring->position == ring->limit)
        return AR_PACKET_RING_EMPTY;
    if (ring->limit - ring->position > ring->size)
        return AR_PACKET_RING_BROKEN;

    read_record(ring, record);
    if (record->length == AR_PACKET_RING_WRAP &&
        bytes_to_end(ring) < ring->limit - ring->position) {
        ring->position += bytes_to_end(ring);
        read_record(ring, record);
    }
    if (!ar_is_bare_packet_length(record->length) ||
        (record->kind != AR_PROXY_PACKET && record->length != sizeof(struct ar_proxy_notice)) ||
        record_bytes(record->length) > ar_min(bytes_to_end(ring), ring->limit - ring->position))
        return AR_PACKET_RING_BROKEN;
    *packet = (const uint8_t *)(current_record(ring) + 1);
    ring->position += record_bytes(record->length);
    return AR_PACKET_RING_PACKET;
}

void ar_bell_ring(int bell)
{
    const int saved_errno = errno;

    syscall(SYS_sendto, bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
    errno = saved_errno;
}

void ar_bell_silence(int bell)
{
    struct mmsghdr rings[4] = {0};
    const int saved_errno = errno;

    syscall(SYS_recvmmsg, bell, rings, ar_countof(rings), MSG_DONTWAIT, NULL);
    errno = saved_errno;
}
