/*
 * A ring of packets from one writer to one reader, in different processes. Each side keeps its own
 * position and the ring's size in private, and checks whatever it reads from the other.
 */
#pragma once

#include "link/roce/packet.h"
#include "proxy/protocol.h"

struct ar_packet_ring_state {
    _Alignas(AR_CACHE_LINE) _Atomic uint32_t written; /* in bytes, and wrapping */
    _Alignas(AR_CACHE_LINE) _Atomic uint32_t released;
    _Atomic int32_t reader_cpu; /* where the proxy last took packets; a hint */
    _Alignas(AR_CACHE_LINE) _Atomic uint32_t wants_bell; /* the reader may be asleep */
    _Atomic uint32_t wants_room;                         /* the writer has a backlog */
};

/* The start of the shared memory. Then come the outbound ring, the inbound one, and the tables. */
struct ar_packet_rings {
    struct ar_packet_ring_state outbound; /* from the client */
    struct ar_packet_ring_state inbound;
    _Alignas(AR_CACHE_LINE) _Atomic uint32_t netif_changes; /* of the host's addresses */
    _Atomic uint32_t wire_losses; /* changes when packets from other hosts may have found no room */
    _Atomic uint32_t taken_mads;  /* by the client, from its ring */
};

/* The QP that one of the client's is connected to. */
struct ar_proxy_peer {
    union ibv_gid gid;
    _Atomic uint32_t qpn; /* 0 for none */
};

/* What one side must be able to look up while the other is stopped. */
struct ar_proxy_tables {
    /* The proxy fills the one that is not in use, and then counts `netif_changes` up to it. */
    struct ar_netifs netifs[2];
    struct ar_proxy_peer peers[AR_NUMBER_SLOTS]; /* the client's, by ar_number_slot() */
};

/* Starts a cache line, and is followed by its packet. */
struct ar_packet_ring_record {
    struct ar_address address;
    uint32_t length; /* of the packet, or AR_PACKET_RING_WRAP */
    uint32_t kind;   /* enum ar_proxy_record_kind; a notice takes the place of the packet */
};

enum {
    AR_PACKET_RING_WRAP = 1, /* the next record is at the ring's start */
};

/* The private state of a ring's writer or reader. */
struct ar_packet_ring {
    struct ar_packet_ring_state *state;
    uint8_t *bytes;
    uint32_t size; /* a power of two */
    uint32_t position;
    uint32_t limit; /* the other side's position when last seen */
};

enum ar_packet_ring_result {
    AR_PACKET_RING_PACKET,
    AR_PACKET_RING_EMPTY,
    AR_PACKET_RING_BROKEN,
};

static inline size_t ar_packet_rings_size(uint32_t ring_bytes)
{
    return sizeof(struct ar_packet_rings) + 2 * (size_t)ring_bytes + sizeof(struct ar_proxy_tables);
}

static inline struct ar_proxy_tables *ar_packet_rings_tables(struct ar_packet_rings *rings,
                                                             uint32_t ring_bytes)
{
    return (struct ar_proxy_tables *)((uint8_t *)(rings + 1) + 2 * (size_t)ring_bytes);
}

static inline struct ar_frame ar_notice_frame(const struct ar_proxy_notice *notice)
{
    return (struct ar_frame){.head = (const uint8_t *)notice, .head_length = sizeof(*notice)};
}

void ar_packet_rings_attach(struct ar_packet_rings *rings, uint32_t ring_bytes,
                            struct ar_packet_ring *outbound, struct ar_packet_ring *inbound);

/* False if there is no room. The reader sees nothing before ar_packet_ring_publish(). */
bool ar_packet_ring_put(struct ar_packet_ring *ring, enum ar_proxy_record_kind kind,
                        const struct ar_address *address, const struct ar_frame *frame);

/* True if the reader has asked for its bell, which the caller must then ring. */
bool ar_packet_ring_publish(struct ar_packet_ring *ring);

/* Copies the record. `*packet` stays in the ring, where the writer could still change it. */
enum ar_packet_ring_result ar_packet_ring_take(struct ar_packet_ring *ring,
                                               struct ar_packet_ring_record *record,
                                               const uint8_t **packet);

/* Lets the writer reuse the space of every packet taken so far. True if it wants its bell rung. */
bool ar_packet_ring_release(struct ar_packet_ring *ring);

static inline bool ar_packet_ring_has_more(const struct ar_packet_ring *ring)
{
    return ar_load_relaxed(&ring->state->written) != ring->position;
}

/* The position after all that is written so far; never more than one ring ahead. */
static inline uint32_t ar_packet_ring_end(const struct ar_packet_ring *ring)
{
    return ring->position +
           (uint32_t)ar_min(ar_load_relaxed(&ring->state->written) - ring->position, ring->size);
}

static inline bool ar_packet_ring_has_passed(const struct ar_packet_ring *ring, uint32_t position)
{
    return (int32_t)(ring->position - position) >= 0;
}

/* The fence pairs with ar_packet_ring_publish(): either it rings, or we see its packet. */
static inline void ar_packet_ring_ask_for_bell(struct ar_packet_ring *ring)
{
    ar_store_relaxed(&ring->state->wants_bell, 1);
    ar_full_fence();
}

/* The fence pairs with ar_packet_ring_release(): either it rings, or we see the room. */
static inline void ar_packet_ring_ask_for_room(struct ar_packet_ring *ring)
{
    ar_store_relaxed(&ring->state->wants_room, 1);
    ar_full_fence();
}

/* A bell is a datagram socket that wakes the other side. Neither call blocks or changes errno. */
void ar_bell_ring(int bell);
void ar_bell_silence(int bell);
