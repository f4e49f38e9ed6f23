/*
 * The doorbell: shared memory in which peers mark the engines of this process that have work.
 * Peers can write all of it, so it only ever says where to look.
 */
#pragma once

#include "base/compiler.h"
#include "core/device/limits.h"
#include "core/host/address.h"

enum {
    AR_BELL_BITS = 64,
    AR_BELLS_PER_LINE = 4,
    AR_DOORBELL_WORDS = AR_ENGINE_SLOTS / 64,
    AR_WORDS_PER_SUMMARY_BIT = AR_DOORBELL_WORDS / 64,
};

struct ar_bell {
    _Alignas(AR_CACHE_LINE / AR_BELLS_PER_LINE) _Atomic uint64_t
        pending;              /* the local link gives each bit a meaning */
    _Atomic uint32_t polling; /* a program's thread reads `pending` all the time */
};

/* The low bits of a CQ's arming word. The rest count its changes. */
enum ar_arming {
    AR_UNARMED,
    AR_FIRED, /* its program has an event, and is expected to poll or arm it soon */
    AR_ARMED_SOLICITED,
    AR_ARMED,
    /* Only in the word. */
    AR_MODERATED, /* armed, but a completion need not give an event at once */
    AR_SIGNALLED, /* a peer has caused a completion, and writes to the channel */
    AR_ARMING_MASK = 7,
};

/* The requests that a QP's peer carried out without it. Only for queries. */
struct ar_bypassed {
    _Atomic uint32_t packets; /* the PSNs that they would have taken */
    _Atomic uint64_t bytes;
};

struct ar_doorbell {
    /* Odd while the progress thread sleeps, and different for each sleep. */
    _Alignas(AR_CACHE_LINE) _Atomic uint32_t sleep_epoch;
    _Atomic uint32_t woken_epoch; /* the last for which somebody has sent it a message */
    _Atomic uint64_t summary;
    _Alignas(AR_CACHE_LINE) _Atomic uint64_t waiting_engines[AR_DOORBELL_WORDS];
    /* Descriptors that peers have sent, and that may still be in a socket: see link/local/turn.h.
     */
    _Alignas(AR_CACHE_LINE) _Atomic uint32_t fds_in_flight;
    _Atomic uint32_t direct_changes; /* counts the ring pairs in which a peer has gone direct */
    _Alignas(
        AR_CACHE_LINE) struct ar_bell bells[AR_ENGINE_SLOTS / AR_BELLS_PER_LINE][AR_BELLS_PER_LINE];
    /* A line for each completion channel, and a word for each of its CQs: see queue/channel.h. */
    _Alignas(AR_CACHE_LINE) _Atomic uint32_t arming[AR_CHANNEL_BELLS][AR_CQS_PER_BELL];
    struct ar_bypassed bypassed[AR_NUMBER_SLOTS]; /* by QP */
    /* By QP: the bell bits of the ring pairs that have ever gone direct to its slot. */
    _Atomic uint64_t direct_bits[AR_NUMBER_SLOTS];
    /* By a key's slot: a peer has looked at it, and so may be using it. */
    _Atomic uint64_t seen_keys[AR_KEY_SLOTS / 64];
};

/* An engine has a cache line to itself, until there are more engines than lines. */
static inline struct ar_bell *ar_doorbell_bell(struct ar_doorbell *doorbell, uint32_t slot)
{
    return &doorbell->bells[slot % ar_countof(doorbell->bells)][slot / ar_countof(doorbell->bells)];
}

/* Asks the progress thread to serve an engine. Returns the sleep epoch: if odd, wake it. */
static inline uint32_t ar_doorbell_request_service(struct ar_doorbell *doorbell, uint32_t slot)
{
    const uint32_t word = slot / 64;

    doorbell->waiting_engines[word] |= UINT64_C(1) << slot % 64;
    doorbell->summary |= UINT64_C(1) << word / AR_WORDS_PER_SUMMARY_BIT;
    return doorbell->sleep_epoch;
}

/* Sets a pending bit. True if no thread polls the engine, and so one may have to be woken. */
static inline bool ar_doorbell_mark(struct ar_doorbell *doorbell, uint32_t slot, uint32_t bit)
{
    struct ar_bell *bell = ar_doorbell_bell(doorbell, slot);

    bell->pending |= UINT64_C(1) << bit;
    return !bell->polling;
}

/* Both of these. Pairs with ar_polling_stop(). */
static inline uint32_t ar_doorbell_ring(struct ar_doorbell *doorbell, uint32_t slot, uint32_t bit)
{
    return ar_doorbell_mark(doorbell, slot, bit) ? ar_doorbell_request_service(doorbell, slot) : 0;
}
