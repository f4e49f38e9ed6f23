/*
 * The channel's protocol, with no I/O: its messages, and the credits that keep a receive posted for
 * each of them. docs/channels.md has the formats.
 *
 * A data message or an offer spends one of the peer's `window` credits, and every message returns
 * the credits that its sender owes. With no other traffic an update returns them. Updates have
 * three credits of their own, and two rules against deadlock: the last one is spent only on an
 * update that returns one, and an end that owes two sends an update. Both ends could run out only
 * if each had sent its last update after receiving the other's last, which is impossible.
 */
#pragma once

#include <anyrdma/channel.h>

#include "kit/common.h"

#define AR_FLOW_UPDATE_CREDITS 3
#define AR_FLOW_MIN_WINDOW 2 /* the program may hold one message */
#define AR_FLOW_MAX_WINDOW 4095
#define AR_FLOW_MAX_MESSAGE (UINT64_C(1) << 46)
#define AR_FLOW_HELLO_SIZE 32
#define AR_FLOW_SHORT_HELLO_SIZE 24 /* with no features and no data */
#define AR_FLOW_OFFER_SIZE 24
#define AR_FLOW_SHORT_OFFER_SIZE 20 /* with no flags */
#define AR_FLOW_CLOSE_SIZE 8

enum ar_flow_kind {
    AR_FLOW_DATA = 1,
    AR_FLOW_OFFER = 2,
    AR_FLOW_UPDATE = 3,
};

enum ar_flow_features {
    AR_FLOW_TAKES_PIECES = 1 << 0,
};

/* Why an end gives up. It is the one byte of private data of its disconnect. */
enum ar_flow_blame {
    AR_FLOW_BLAMES_NOBODY = 0,
    AR_FLOW_BLAMES_ITSELF = 1,
    AR_FLOW_BLAMES_PEER = 2,
};

/* What an end can receive. It starts the private data of the request and of the reply. */
struct ar_flow_hello {
    uint32_t window;
    uint32_t buffer_size;
    uint64_t max_message_size;
    uint32_t features;
};

struct ar_flow_offer {
    uint64_t address;
    uint64_t length;
    uint32_t rkey;
    bool pushed; /* it cannot be read: reporting it as fetched asks for it in pieces */
};

struct ar_flow {
    uint32_t credits;        /* for data and offers */
    uint32_t update_credits; /* for updates */
    uint32_t offers_out;     /* that the peer has not reported as fetched */
    uint32_t taken;          /* credits that the peer has spent and not got back */
    uint32_t owed;           /* those of them whose receive is posted again */
    uint32_t owed_updates;   /* update credits to return */
    uint32_t owed_fetches;   /* fetched offers to report */
    struct ar_flow_hello local;
    struct ar_flow_hello peer;
};

struct ar_flow_arrival {
    enum ar_flow_kind kind;
    uint32_t fetched; /* how many of our offers the peer is done with */
    struct ar_flow_offer offer;
};

void ar_flow_encode_hello(const struct ar_flow_hello *hello, uint8_t *bytes);
void ar_flow_encode_offer(const struct ar_flow_offer *offer, uint8_t *bytes);
/* Returns the size of the hello, after which comes the data of the peer's program. */
int ar_flow_decode_hello(const uint8_t *bytes, size_t length, struct ar_flow_hello *hello);
int ar_flow_decode_offer(const struct ar_flow *flow, const uint8_t *bytes, size_t length,
                         struct ar_flow_offer *offer);

/* About half of an end's buffers are for receiving. */
static inline uint32_t ar_flow_window(uint32_t buffers)
{
    return buffers / 2 - 1;
}

/* Nothing may be sent before this. Messages may arrive earlier, as they return no credits yet. */
static inline void ar_flow_start(struct ar_flow *flow, const struct ar_flow_hello *peer)
{
    flow->peer = *peer;
    flow->credits = peer->window;
    flow->update_credits = AR_FLOW_UPDATE_CREDITS;
}

/* Spends a credit, and returns the message's header, which gives back all credits that are owed. */
AR_INLINE uint32_t ar_flow_send(struct ar_flow *flow, enum ar_flow_kind kind)
{
    const uint32_t header =
        (uint32_t)kind << 30 | flow->owed_updates << 28 | flow->owed_fetches << 14 | flow->owed;

    if (kind == AR_FLOW_UPDATE)
        flow->update_credits--;
    else
        flow->credits--;
    flow->offers_out += kind == AR_FLOW_OFFER;
    flow->taken -= flow->owed;
    flow->owed = 0;
    flow->owed_updates = 0;
    flow->owed_fetches = 0;
    return header;
}

/* Checks a message and counts its credits. An update's receive must be posted again at once. */
AR_INLINE int ar_flow_receive(struct ar_flow *flow, uint32_t header, const uint8_t *bytes,
                              size_t length, struct ar_flow_arrival *arrival)
{
    const uint32_t kind = header >> 30;
    const uint32_t update_credits = flow->update_credits + (header >> 28 & 3);
    const uint32_t fetched = header >> 14 & 0x3fff;
    const uint32_t credits = flow->credits + (header & 0x3fff);

    if (ar_unlikely(credits > flow->peer.window || update_credits > AR_FLOW_UPDATE_CREDITS ||
                    fetched > flow->offers_out))
        return ar_fail(EPROTO, "the peer returned credits that it never had");
    if (ar_unlikely(kind == AR_FLOW_UPDATE ? flow->owed_updates == AR_FLOW_UPDATE_CREDITS
                                           : flow->taken == flow->local.window))
        return ar_fail(EPROTO, "the peer sent without a credit");
    if (ar_unlikely(!kind || (kind == AR_FLOW_DATA && length > flow->local.max_message_size)))
        return ar_fail(EPROTO, "the peer sent a message of an unknown kind, or too large");
    if (kind == AR_FLOW_OFFER && ar_flow_decode_offer(flow, bytes, length, &arrival->offer))
        return -EPROTO;
    flow->credits = credits;
    flow->update_credits = update_credits;
    flow->offers_out -= fetched;
    if (kind == AR_FLOW_UPDATE)
        flow->owed_updates++;
    else
        flow->taken++;
    arrival->kind = (enum ar_flow_kind)kind;
    arrival->fetched = fetched;
    return 0;
}

AR_INLINE bool ar_flow_wants_update(const struct ar_flow *flow)
{
    const bool news = flow->owed >= flow->local.window / 2 || flow->owed_fetches;

    if (!news && flow->owed_updates < 2)
        return false;
    return flow->update_credits > (flow->owed_updates ? 0 : 1);
}
