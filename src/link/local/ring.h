/*
 * A ring carries records one way between two processes. A record fills whole cache lines, and its
 * first word, the stamp, says that it is there: a small message is one line crossing cores.
 * Positions count lines and wrap at 2^32. A record may run past the end into a margin.
 */
#pragma once

#include "base/compiler.h"

enum {
    AR_RING_LINES = 4096,
    AR_PACKET_BYTES = 4096, /* the most that one packet holds on a network */
    AR_FRAGMENT_BYTES = 16384,
    AR_MAX_RECORD_LINES = AR_FRAGMENT_BYTES / AR_CACHE_LINE + 2,
};

enum ar_record_flag {
    AR_RECORD_FIRST = 1 << 0,
    AR_RECORD_SIGNALED = 1 << 1, /* the last of a request that gets a completion */
    AR_RECORD_SOLICITED = 1 << 2,
    AR_RECORD_RESUME = 1 << 3,      /* the first after a NAK, or on this ring pair */
    AR_RECORD_RELIABLE = 1 << 4,    /* the sender waits for the outcome */
    AR_RECORD_RNR_FOREVER = 1 << 5, /* the sender's rnr_retry is 7 */
    AR_RECORD_ADDRESSED = 1 << 6,   /* `detail` is used: XRC if reliable, else a datagram */
    /* The data is not here: a send's is in the sender's memory, and a write's is in place. */
    AR_RECORD_ELSEWHERE = 1 << 7,
};

/* The opcodes of responses. A request's is an enum ibv_wr_opcode. */
enum ar_response {
    AR_RESPONSE_DATA,
    AR_RESPONSE_NAK, /* `detail` is an enum ar_syndrome, and `remaining` the RNR timer */
    AR_RESPONSE_ABSENT,
    AR_RESPONSE_OUT_OF_SEQUENCE,
    AR_RESPONSE_SEND_THE_DATA,
};

/* The first word of a header, which can be checked at once. */
union ar_record_kind {
    uint32_t word;
    struct {
        uint8_t opcode;
        uint8_t flags;
        uint16_t length;
    };
};

struct ar_header {
    uint8_t opcode;
    uint8_t flags;
    uint16_t length; /* of the body */
    uint32_t dest_qpn;
    uint32_t source_qpn;
    uint32_t ack;       /* every request before this position has been handled */
    uint32_t remaining; /* bytes of the message, from this record's on */
    uint32_t imm;
    uint32_t detail; /* an XRC SRQ, or a Q_Key */
};

struct ar_record {
    union {
        struct {
            _Atomic uint32_t stamp; /* the position plus one */
            struct ar_header header;
        };
        struct {
            uint32_t : 32;
            uint32_t kind;
            uint64_t qpns; /* as ar_record_qpns() makes them */
        };
    };
    _Alignas(16) char body[];
};

/* Begins the body of a request that names memory: the responder's, or else the sender's own. */
struct ar_reference {
    uint64_t address;
    uint32_t key;
    uint32_t extra; /* length of a write or of a read's fragment; for a send, the QP's resets */
};

/* The body of a request without data. The words are the operands of an atomic or a FLUSH. */
struct ar_operands {
    struct ar_reference target;
    uint64_t words[2];
};

static inline uint64_t ar_record_qpns(uint32_t dest_qpn, uint32_t source_qpn)
{
    return (struct ar_record){.header = {.dest_qpn = dest_qpn, .source_qpn = source_qpn}}.qpns;
}

struct ar_ring {
    _Alignas(AR_CACHE_LINE) char lines[AR_RING_LINES + AR_MAX_RECORD_LINES][AR_CACHE_LINE];
};

struct ar_producer {
    struct ar_ring *ring;
    uint32_t tail;
    uint32_t head;        /* the consumer's, as last seen */
    uint32_t dirty_until; /* lines before this position may begin with payload */
};

struct ar_consumer {
    const struct ar_record *next; /* at `head` */
    struct ar_ring *ring;
    uint32_t head;
};

static inline struct ar_record *ar_ring_at(struct ar_ring *ring, uint32_t position)
{
    return (struct ar_record *)ring->lines[position % AR_RING_LINES];
}

static inline struct ar_consumer ar_consumer_at(struct ar_ring *ring, uint32_t head)
{
    return (struct ar_consumer){ar_ring_at(ring, head), ring, head};
}

static inline uint32_t ar_record_lines(uint32_t body_bytes)
{
    return (uint32_t)(sizeof(struct ar_record) + body_bytes + AR_CACHE_LINE - 1) / AR_CACHE_LINE;
}

/* The line after the record must be free too, since the commit may clear a false stamp in it. */
static inline bool ar_ring_has_room(const struct ar_producer *producer, uint32_t body_bytes)
{
    return producer->tail - producer->head + ar_record_lines(body_bytes) < AR_RING_LINES;
}

/* Frees the ring up to a head that the consumer published. False if that is old or impossible. */
static inline bool ar_ring_release(struct ar_producer *producer, uint32_t head)
{
    if (head - producer->head - 1 >= producer->tail - producer->head)
        return false;
    producer->head = head;
    return true;
}

static inline struct ar_record *ar_ring_reserve(const struct ar_producer *producer)
{
    return ar_ring_at(producer->ring, producer->tail);
}

AR_INLINE void ar_ring_commit(struct ar_producer *producer, struct ar_record *record,
                              uint32_t body_bytes)
{
    const uint32_t position = producer->tail;
    const uint32_t end = position + ar_record_lines(body_bytes);

    if (end != position + 1)
        producer->dirty_until = end + AR_RING_LINES;
    /* Old payload must not pass for the stamp that the consumer will wait for next. */
    if (ar_position_before(end, producer->dirty_until)) {
        _Atomic uint32_t *next = &ar_ring_at(producer->ring, end)->stamp;
        if (ar_unlikely(ar_load_relaxed(next) == end + 1))
            ar_store_relaxed(next, end);
    }
    producer->tail = end;
    /* Pairs with the load in ar_ring_peek(). */
    ar_store_release(&record->stamp, position + 1);
}

/* The reserved record was partly written, and will not be committed. */
static inline void ar_ring_abandon(struct ar_producer *producer)
{
    producer->dirty_until = producer->tail + AR_RING_LINES;
}

/* Whether the record at `next` is there. */
AR_INLINE bool ar_ring_peek(const struct ar_consumer *consumer)
{
    return ar_load_acquire(&consumer->next->stamp) - 1 == consumer->head;
}

AR_INLINE void ar_ring_consume(struct ar_consumer *consumer, uint32_t body_bytes)
{
    consumer->head += ar_record_lines(body_bytes);
    consumer->next = ar_ring_at(consumer->ring, consumer->head);
}

/* The peer can change a record at any time, so checks and uses go by one private copy. */
AR_INLINE bool ar_record_read_header(const struct ar_record *record, struct ar_header *header)
{
    *header = record->header;
    __asm__ volatile("" : "+m"(*header));
    return ar_record_lines(header->length) <= AR_MAX_RECORD_LINES;
}

AR_INLINE void ar_record_read_body(const struct ar_record *record, void *copy, size_t size)
{
    __builtin_memcpy(copy, record->body, size);
    __asm__ volatile("" : : "r"(copy) : "memory");
}
