/* The CM's messages (IBA 12.6 and 12.11), and their 256-byte form on QP 1 (a MAD). */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

enum {
    AR_CM_MAD_BYTES = 256,
    AR_CM_IP_HEADER_BYTES = 36, /* starts a request's private data, unless it is from AF_IB */
    AR_CM_MAX_PRIVATE_BYTES = 224,
};

/* The values are the MAD's attribute ids. */
enum ar_cm_type {
    AR_CM_REQ = 0x10,      /* request a connection */
    AR_CM_MRA = 0x11,      /* received, but the answer will take a while */
    AR_CM_REJ = 0x12,      /* reject */
    AR_CM_REP = 0x13,      /* accept */
    AR_CM_RTU = 0x14,      /* ready to use */
    AR_CM_DREQ = 0x15,     /* disconnect */
    AR_CM_DREP = 0x16,     /* disconnected */
    AR_CM_SIDR_REQ = 0x17, /* ask for a datagram service's QP */
    AR_CM_SIDR_REP = 0x18,
};

/* The fields Message MRAed and Message REJected. */
enum ar_cm_subject {
    AR_CM_ABOUT_REQ,
    AR_CM_ABOUT_REP,
    AR_CM_ABOUT_OTHER,
};

enum ar_cm_reject_reason {
    AR_CM_REJECT_NO_RESOURCES = 3,
    AR_CM_REJECT_TIMEOUT = 4,
    AR_CM_REJECT_UNKNOWN_ID = 6,
    AR_CM_REJECT_NO_LISTENER = 8,
    AR_CM_REJECT_TRANSPORT = 9,
    AR_CM_REJECT_STALE = 10,
    AR_CM_REJECT_GID = 12,
    AR_CM_REJECT_MTU = 26,
    AR_CM_REJECT_BY_PROGRAM = 28,
    AR_CM_REJECT_VENDOR_OPTION = 35,
};

enum ar_cm_sidr_status {
    AR_CM_SIDR_SUCCESS,
    AR_CM_SIDR_NO_LISTENER,
    AR_CM_SIDR_REJECTED,
};

enum ar_cm_transport {
    AR_CM_TRANSPORT_RC = 0,
    AR_CM_TRANSPORT_UC = 1,
    AR_CM_TRANSPORT_EXTENDED = 3,
    AR_CM_EXTENDED_XRC = 1,
};

/*
 * Every field of every type, in host order; a type ignores those it lacks. "Local" is the sender.
 * A time-out is an exponent: it stands for 4.096 us * 2^value.
 */
struct ar_cm_message {
    enum ar_cm_type type;
    uint64_t transaction;
    uint32_t local_id;  /* also a SIDR_REQ's request id */
    uint32_t remote_id; /* also a SIDR_REP's */
    uint64_t service_id;
    uint64_t guid;
    uint32_t qpn;     /* in a DREQ, the receiver's */
    uint32_t xrc_qpn; /* where a REP names an XRC receive QP */
    uint32_t qkey;
    uint32_t psn; /* the first that the sender expects */
    uint32_t pkey;
    uint32_t transport;
    uint32_t extended_transport;
    uint32_t responder_resources;
    uint32_t initiator_depth;
    uint32_t retry_count;
    uint32_t rnr_retry_count;
    uint32_t flow_control;
    uint32_t srq;
    uint32_t local_response_timeout;
    uint32_t remote_response_timeout;
    uint32_t max_retries;
    uint32_t service_timeout;
    uint32_t ack_timeout;
    uint32_t ack_delay;
    uint32_t mtu;
    uint32_t local_lid;
    uint32_t remote_lid;
    union ibv_gid local_gid;
    union ibv_gid remote_gid;
    uint32_t flow_label;
    uint32_t traffic_class;
    uint32_t hop_limit;
    uint32_t sl;
    uint32_t subject;
    uint32_t reason;      /* also a SIDR_REP's status */
    uint32_t info_length; /* of a REJ's extra information, which starts with `guid` */
    uint32_t vendor_id;   /* these two are enhanced connection establishment (ECE) */
    uint32_t vendor_options;
    uint8_t private_data[AR_CM_MAX_PRIVATE_BYTES];
};

size_t ar_cm_private_bytes(enum ar_cm_type type);
const char *ar_cm_type_name(enum ar_cm_type type);

void ar_cm_message_encode(const struct ar_cm_message *message, uint8_t mad[AR_CM_MAD_BYTES]);

/* False for anything but a whole message of a known type. */
bool ar_cm_message_decode(const uint8_t *mad, size_t length, struct ar_cm_message *message);

static inline bool ar_cm_is_request(const struct ar_cm_message *message)
{
    return message->type == AR_CM_REQ || message->type == AR_CM_SIDR_REQ;
}
