/* Brings in the messages that the peer has offered: by reading them, or by asking for pieces. */
#pragma once

#include "kit/channel/send.h"

/* Starts on the offers in the inbox, as far as there is room. */
void ar_channel_fetch(struct anyrdma_channel *channel);

/* The last read of a message has completed. */
void ar_channel_on_fetched(struct anyrdma_channel *channel);

/* Takes what arrives while a message is being pushed. */
void ar_channel_on_piece(struct anyrdma_channel *channel, enum ar_flow_kind kind,
                         const uint8_t *bytes, size_t length);

/* Whether the oldest message is an offer that nothing will fetch until a receive asks for it. */
static inline bool ar_channel_awaits_demand(const struct anyrdma_channel *channel)
{
    if (ar_likely(!(channel->options.flags & ANYRDMA_CHANNEL_FETCH_ON_DEMAND)) || channel->error)
        return false;

    const struct ar_incoming *message = ar_channel_oldest(channel);

    return message && message->storage == AR_STORED_NOWHERE && !message->wanted;
}
