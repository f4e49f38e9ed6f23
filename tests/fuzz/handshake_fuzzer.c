/* The socket connection manager's parser: any bytes, cut anywhere. */
#include <string.h>

#include "fuzzer.h"
#include "kit/handshake.h"

static void check_round_trip(const struct ar_handshake *message)
{
    uint8_t bytes[AR_HANDSHAKE_MAX_SIZE];
    uint8_t again[AR_HANDSHAKE_MAX_SIZE];
    struct ar_handshake copy;
    const size_t size = ar_handshake_encode(message, bytes);

    FUZZ_CHECK(ar_handshake_decode(bytes, size, &copy) == (int)size);
    FUZZ_CHECK(copy.type == message->type && copy.reason == message->reason);
    FUZZ_CHECK(ar_handshake_encode(&copy, again) == size && !memcmp(bytes, again, size));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct ar_handshake message;
    int used;

    while ((used = ar_handshake_decode(data, size, &message)) > 0) {
        const uint8_t *private_data = message.private_data;

        FUZZ_CHECK((size_t)used <= size && used <= AR_HANDSHAKE_MAX_SIZE);
        FUZZ_CHECK(message.private_length <= ANYRDMA_MAX_PRIVATE_DATA);
        FUZZ_CHECK(private_data >= data && private_data + message.private_length == data + used);
        check_round_trip(&message);
        FUZZ_CHECK(ar_handshake_decode(data, (size_t)used - 1, &message) == 0);
        FUZZ_CHECK(ar_handshake_decode(data, data[used - 1] % used, &message) == 0);
        data += used;
        size -= (size_t)used;
    }
    /* A connection's buffer is this large, and must never fill up without a syndrome. */
    FUZZ_CHECK(used < 0 || size < AR_HANDSHAKE_MAX_SIZE);
    return 0;
}
