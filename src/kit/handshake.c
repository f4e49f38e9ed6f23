#include "kit/handshake.h"

#include <string.h>

#include "kit/bytes.h"
#include "kit/common.h"

#define ENDPOINT_SIZE 36
#define REASON_SIZE 4
#define WANTS_GRH 1
#define MAX_24_BITS 0xffffff

static const uint8_t magic[4] = {'A', 'R', 'C', 'M'};

static size_t fields_size(enum ar_handshake_type type)
{
    if (type == AR_HANDSHAKE_REQUEST || type == AR_HANDSHAKE_REPLY)
        return ENDPOINT_SIZE;
    return type == AR_HANDSHAKE_REJECT ? REASON_SIZE : 0;
}

static void encode_endpoint(uint8_t *at, const struct ar_endpoint *endpoint)
{
    ar_bytes_put(&at, 1, endpoint->qp_type);
    ar_bytes_put(&at, 1, endpoint->link_layer);
    ar_bytes_put(&at, 1, endpoint->mtu);
    ar_bytes_put(&at, 1, endpoint->responder_depth);
    ar_bytes_put(&at, 4, endpoint->qp_number);
    ar_bytes_put(&at, 4, endpoint->psn);
    ar_bytes_put(&at, 4, endpoint->qkey);
    ar_bytes_put(&at, 2, endpoint->lid);
    ar_bytes_put(&at, 2, endpoint->wants_grh ? WANTS_GRH : 0);
    memcpy(at, endpoint->gid.raw, sizeof(endpoint->gid));
}

static bool decode_endpoint(const uint8_t *at, struct ar_endpoint *endpoint)
{
    endpoint->qp_type = ar_bytes_get(&at, 1);
    endpoint->link_layer = ar_bytes_get(&at, 1);
    endpoint->mtu = ar_bytes_get(&at, 1);
    endpoint->responder_depth = ar_bytes_get(&at, 1);
    endpoint->qp_number = ar_bytes_get(&at, 4);
    endpoint->psn = ar_bytes_get(&at, 4);
    endpoint->qkey = ar_bytes_get(&at, 4);
    endpoint->lid = ar_bytes_get(&at, 2);
    endpoint->wants_grh = ar_bytes_get(&at, 2) & WANTS_GRH;
    memcpy(endpoint->gid.raw, at, sizeof(endpoint->gid));
    return endpoint->qp_type >= IBV_QPT_RC && endpoint->qp_type <= IBV_QPT_UD &&
           endpoint->link_layer >= IBV_LINK_LAYER_INFINIBAND &&
           endpoint->link_layer <= IBV_LINK_LAYER_ETHERNET && endpoint->mtu >= IBV_MTU_256 &&
           endpoint->mtu <= IBV_MTU_4096 && endpoint->qp_number <= MAX_24_BITS &&
           endpoint->psn <= MAX_24_BITS;
}

size_t ar_handshake_encode(const struct ar_handshake *message,
                           uint8_t bytes[static AR_HANDSHAKE_MAX_SIZE])
{
    const size_t fields = fields_size(message->type);
    uint8_t *at = mempcpy(bytes, magic, sizeof(magic));

    ar_bytes_put(&at, 1, AR_HANDSHAKE_VERSION);
    ar_bytes_put(&at, 1, message->type);
    ar_bytes_put(&at, 2, fields);
    ar_bytes_put(&at, 2, message->private_length);
    ar_bytes_put(&at, 2, 0);
    if (message->private_length)
        memcpy(at + fields, message->private_data, message->private_length);
    if (fields == ENDPOINT_SIZE)
        encode_endpoint(at, &message->endpoint);
    else
        ar_bytes_put(&at, fields, message->reason);
    return AR_HANDSHAKE_HEADER_SIZE + fields + message->private_length;
}

int ar_handshake_decode(const uint8_t *bytes, size_t length, struct ar_handshake *message)
{
    /* Another protocol is refused at its first wrong byte, without a wait for a whole header. */
    if (memcmp(bytes, magic, ar_min(length, sizeof(magic))) != 0)
        return -EPROTO;
    if (length < AR_HANDSHAKE_HEADER_SIZE)
        return 0;

    const uint8_t *at = bytes + sizeof(magic);
    const uint64_t version = ar_bytes_get(&at, 1);
    const uint64_t type = ar_bytes_get(&at, 1);
    const size_t fields = ar_bytes_get(&at, 2);
    const size_t private_length = ar_bytes_get(&at, 2);
    const size_t size = AR_HANDSHAKE_HEADER_SIZE + fields + private_length;

    /* A reject is the same in every version, so that a refused version can be explained. */
    if (version != AR_HANDSHAKE_VERSION && type != AR_HANDSHAKE_REJECT)
        return -EPROTONOSUPPORT;
    if (type < AR_HANDSHAKE_REQUEST || type > AR_HANDSHAKE_DISCONNECT ||
        fields < fields_size((enum ar_handshake_type)type) || fields > AR_HANDSHAKE_MAX_FIELDS ||
        private_length > ANYRDMA_MAX_PRIVATE_DATA)
        return -EPROTO;
    if (length < size)
        return 0;

    at = bytes + AR_HANDSHAKE_HEADER_SIZE;
    *message = (struct ar_handshake){
        .type = (enum ar_handshake_type)type,
        .private_data = at + fields,
        .private_length = private_length,
    };
    if (fields_size(message->type) == ENDPOINT_SIZE && !decode_endpoint(at, &message->endpoint))
        return -EPROTO;
    if (type == AR_HANDSHAKE_REJECT && !(message->reason = ar_bytes_get(&at, REASON_SIZE)))
        return -EPROTO;
    return (int)size;
}
