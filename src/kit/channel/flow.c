#include "kit/channel/flow.h"

#include <inttypes.h>

#include "kit/bytes.h"

#define MAGIC 0x41524348 /* "ARCH" */
#define VERSION 1
#define OFFER_PUSHED 1

void ar_flow_encode_hello(const struct ar_flow_hello *hello, uint8_t *bytes)
{
    ar_bytes_put(&bytes, 4, MAGIC);
    ar_bytes_put(&bytes, 4, VERSION);
    ar_bytes_put(&bytes, 4, hello->window);
    ar_bytes_put(&bytes, 4, hello->buffer_size);
    ar_bytes_put(&bytes, 8, hello->max_message_size);
    ar_bytes_put(&bytes, 4, hello->features);
    ar_bytes_put(&bytes, 4, AR_FLOW_HELLO_SIZE);
}

int ar_flow_decode_hello(const uint8_t *bytes, size_t length, struct ar_flow_hello *hello)
{
    if (length < AR_FLOW_SHORT_HELLO_SIZE || ar_bytes_get(&bytes, 4) != MAGIC)
        return ar_fail(EPROTO, "the peer is not a channel");
    if (ar_bytes_get(&bytes, 4) != VERSION)
        return ar_fail(EPROTO, "the peer speaks another version of the channel's protocol");
    hello->window = ar_bytes_get(&bytes, 4);
    hello->buffer_size = ar_bytes_get(&bytes, 4);
    hello->max_message_size = ar_bytes_get(&bytes, 8);
    if (hello->window < AR_FLOW_MIN_WINDOW || hello->window > AR_FLOW_MAX_WINDOW ||
        hello->buffer_size < ANYRDMA_CHANNEL_MIN_BUFFER_SIZE ||
        hello->max_message_size > AR_FLOW_MAX_MESSAGE)
        return ar_fail(EPROTO, "the peer's channel has impossible limits");
    hello->features = 0;
    if (length == AR_FLOW_SHORT_HELLO_SIZE)
        return AR_FLOW_SHORT_HELLO_SIZE;
    if (length >= AR_FLOW_HELLO_SIZE) {
        hello->features = ar_bytes_get(&bytes, 4);

        const uint64_t size = ar_bytes_get(&bytes, 4);

        if (size >= AR_FLOW_HELLO_SIZE && size <= length)
            return (int)size;
    }
    return ar_fail(EPROTO, "the greeting of the peer's channel is cut short");
}

void ar_flow_encode_offer(const struct ar_flow_offer *offer, uint8_t *bytes)
{
    ar_bytes_put(&bytes, 8, offer->address);
    ar_bytes_put(&bytes, 8, offer->length);
    ar_bytes_put(&bytes, 4, offer->rkey);
    ar_bytes_put(&bytes, 4, offer->pushed ? OFFER_PUSHED : 0);
}

int ar_flow_decode_offer(const struct ar_flow *flow, const uint8_t *bytes, size_t length,
                         struct ar_flow_offer *offer)
{
    if (length < AR_FLOW_SHORT_OFFER_SIZE)
        return ar_fail(EPROTO, "the peer sent an offer that is cut short");
    offer->address = ar_bytes_get(&bytes, 8);
    offer->length = ar_bytes_get(&bytes, 8);
    offer->rkey = ar_bytes_get(&bytes, 4);
    offer->pushed = length >= AR_FLOW_OFFER_SIZE && ar_bytes_get(&bytes, 4) & OFFER_PUSHED;
    if (!offer->length || offer->length > flow->local.max_message_size ||
        offer->address > UINT64_MAX - offer->length)
        return ar_fail(EPROTO, "the peer offered an impossible message of %" PRIu64 " bytes",
                       offer->length);
    return 0;
}
