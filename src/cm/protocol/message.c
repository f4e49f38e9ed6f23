/* One table for each message says where its fields lie; encoding and decoding both follow it. */
#include "cm/protocol/message.h"

#include <string.h>

#include "base/compiler.h"

enum {
    HEADER_BYTES = 24,
    ATTRIBUTE_OFFSET = 16,
    GID_BITS = 128,
};

/* Base version 1, the CM's class, its version 2, and the method Send. */
static const uint8_t signature[] = {1, 7, 2, 3};

struct field {
    uint16_t member; /* offset in struct ar_cm_message */
    uint8_t size;    /* of the member; 0 ends a table */
    uint16_t start;  /* in bits, from the MAD's most significant */
    uint8_t width;
    uint8_t shift; /* a vendor id is scattered: where this piece belongs in the member */
};

#define PIECE(name, byte, bit, width, shift)                                          \
    {                                                                                 \
        offsetof(struct ar_cm_message, name), sizeof((struct ar_cm_message){0}.name), \
            (HEADER_BYTES + (byte)) * 8 + (bit), width, shift                         \
    }
/* `byte` counts from the end of the header, as the specification's tables do. */
#define FIELD(name, byte, bit, width) PIECE(name, byte, bit, width, 0)
#define BOTH_IDS FIELD(local_id, 0, 0, 32), FIELD(remote_id, 4, 0, 32)

static const struct field header_fields[] = {
    FIELD(transaction, -16, 0, 64),
    FIELD(vendor_options, -4, 0, 32),
    {0},
};

static const struct field req_fields[] = {
    FIELD(local_id, 0, 0, 32),
    FIELD(vendor_id, 5, 0, 24),
    FIELD(service_id, 8, 0, 64),
    FIELD(guid, 16, 0, 64),
    FIELD(qpn, 32, 0, 24),
    FIELD(responder_resources, 35, 0, 8),
    FIELD(initiator_depth, 39, 0, 8),
    FIELD(remote_response_timeout, 43, 0, 5),
    FIELD(transport, 43, 5, 2),
    FIELD(flow_control, 43, 7, 1),
    FIELD(psn, 44, 0, 24),
    FIELD(local_response_timeout, 47, 0, 5),
    FIELD(retry_count, 47, 5, 3),
    FIELD(pkey, 48, 0, 16),
    FIELD(mtu, 50, 0, 4),
    FIELD(rnr_retry_count, 50, 5, 3),
    FIELD(max_retries, 51, 0, 4),
    FIELD(srq, 51, 4, 1),
    FIELD(extended_transport, 51, 5, 3),
    FIELD(local_lid, 52, 0, 16),
    FIELD(remote_lid, 54, 0, 16),
    FIELD(local_gid, 56, 0, GID_BITS),
    FIELD(remote_gid, 72, 0, GID_BITS),
    FIELD(flow_label, 88, 0, 20),
    FIELD(traffic_class, 92, 0, 8),
    FIELD(hop_limit, 93, 0, 8),
    FIELD(sl, 94, 0, 4),
    FIELD(ack_timeout, 95, 0, 5),
    {0},
};

static const struct field mra_fields[] = {
    BOTH_IDS,
    FIELD(subject, 8, 0, 2),
    FIELD(service_timeout, 9, 0, 5),
    {0},
};

static const struct field rej_fields[] = {
    BOTH_IDS,
    FIELD(subject, 8, 0, 2),
    FIELD(info_length, 9, 0, 7),
    FIELD(reason, 10, 0, 16),
    FIELD(guid, 12, 0, 64),
    {0},
};

static const struct field rep_fields[] = {
    BOTH_IDS,
    FIELD(qpn, 12, 0, 24),
    PIECE(vendor_id, 15, 0, 8, 16),
    FIELD(xrc_qpn, 16, 0, 24),
    PIECE(vendor_id, 19, 0, 8, 8),
    FIELD(psn, 20, 0, 24),
    PIECE(vendor_id, 23, 0, 8, 0),
    FIELD(responder_resources, 24, 0, 8),
    FIELD(initiator_depth, 25, 0, 8),
    FIELD(ack_delay, 26, 0, 5),
    FIELD(flow_control, 26, 7, 1),
    FIELD(rnr_retry_count, 27, 0, 3),
    FIELD(srq, 27, 3, 1),
    FIELD(guid, 28, 0, 64),
    {0},
};

static const struct field id_fields[] = {BOTH_IDS, {0}};
static const struct field dreq_fields[] = {BOTH_IDS, FIELD(qpn, 8, 0, 24), {0}};

static const struct field sidr_req_fields[] = {
    FIELD(local_id, 0, 0, 32),
    FIELD(pkey, 4, 0, 16),
    FIELD(service_id, 8, 0, 64),
    {0},
};

static const struct field sidr_rep_fields[] = {
    FIELD(remote_id, 0, 0, 32),    FIELD(reason, 4, 0, 8),
    PIECE(vendor_id, 6, 0, 16, 8), FIELD(qpn, 8, 0, 24),
    PIECE(vendor_id, 11, 0, 8, 0), FIELD(service_id, 12, 0, 64),
    FIELD(qkey, 20, 0, 32),        {0},
};

/* Private data always runs to the end of the MAD. */
static const struct layout {
    const char *name;
    const struct field *fields;
    size_t private_bytes;
} layouts[] = {
    [AR_CM_REQ] = {"REQ", req_fields, 92},
    [AR_CM_MRA] = {"MRA", mra_fields, 222},
    [AR_CM_REJ] = {"REJ", rej_fields, 148},
    [AR_CM_REP] = {"REP", rep_fields, 196},
    [AR_CM_RTU] = {"RTU", id_fields, 224},
    [AR_CM_DREQ] = {"DREQ", dreq_fields, 220},
    [AR_CM_DREP] = {"DREP", id_fields, 224},
    [AR_CM_SIDR_REQ] = {"SIDR_REQ", sidr_req_fields, 216},
    [AR_CM_SIDR_REP] = {"SIDR_REP", sidr_rep_fields, 136},
};

size_t ar_cm_private_bytes(enum ar_cm_type type)
{
    return layouts[type].private_bytes;
}

const char *ar_cm_type_name(enum ar_cm_type type)
{
    return layouts[type].name;
}

/* How many bits of the field's last byte lie beyond it. */
static uint32_t spare_bits(const struct field *field)
{
    return (8U - (field->start + field->width) % 8U) % 8U;
}

static uint64_t value_mask(const struct field *field)
{
    return UINT64_MAX >> (64 - field->width);
}

static void put_number(uint8_t *mad, const struct field *field, uint64_t value)
{
    value = (value >> field->shift & value_mask(field)) << spare_bits(field);
    for (size_t at = (field->start + field->width - 1U) / 8; value; at--, value >>= 8)
        mad[at] |= (uint8_t)value;
}

static uint64_t get_number(const uint8_t *mad, const struct field *field)
{
    uint64_t value = 0;

    for (size_t at = field->start / 8; at * 8 < (size_t)field->start + field->width; at++)
        value = value << 8 | mad[at];
    return (value >> spare_bits(field) & value_mask(field)) << field->shift;
}

static void put_fields(uint8_t *mad, const struct field *field, const struct ar_cm_message *message)
{
    for (; field->size; field++) {
        const void *member = (const char *)message + field->member;

        if (field->width == GID_BITS)
            memcpy(mad + field->start / 8, member, field->size);
        else if (field->size == sizeof(uint64_t))
            put_number(mad, field, *(const uint64_t *)member);
        else
            put_number(mad, field, *(const uint32_t *)member);
    }
}

static void get_fields(const uint8_t *mad, const struct field *field, struct ar_cm_message *message)
{
    for (; field->size; field++) {
        void *member = (char *)message + field->member;

        if (field->width == GID_BITS)
            memcpy(member, mad + field->start / 8, field->size);
        else if (field->size == sizeof(uint64_t))
            *(uint64_t *)member = get_number(mad, field);
        else
            *(uint32_t *)member |= (uint32_t)get_number(mad, field);
    }
}

void ar_cm_message_encode(const struct ar_cm_message *message, uint8_t mad[AR_CM_MAD_BYTES])
{
    const struct layout *layout = &layouts[message->type];

    memset(mad, 0, AR_CM_MAD_BYTES);
    memcpy(mad, signature, sizeof(signature));
    mad[ATTRIBUTE_OFFSET + 1] = (uint8_t)message->type;
    put_fields(mad, header_fields, message);
    put_fields(mad, layout->fields, message);
    memcpy(mad + AR_CM_MAD_BYTES - layout->private_bytes, message->private_data,
           layout->private_bytes);
}

bool ar_cm_message_decode(const uint8_t *mad, size_t length, struct ar_cm_message *message)
{
    if (length != AR_CM_MAD_BYTES || memcmp(mad, signature, sizeof(signature)) != 0)
        return false;
    const uint32_t type = (uint32_t)mad[ATTRIBUTE_OFFSET] << 8 | mad[ATTRIBUTE_OFFSET + 1];
    if (type >= ar_countof(layouts) || !layouts[type].fields)
        return false;

    const struct layout *layout = &layouts[type];
    memset(message, 0, sizeof(*message));
    message->type = type;
    get_fields(mad, header_fields, message);
    get_fields(mad, layout->fields, message);
    memcpy(message->private_data, mad + AR_CM_MAD_BYTES - layout->private_bytes,
           layout->private_bytes);
    return true;
}
