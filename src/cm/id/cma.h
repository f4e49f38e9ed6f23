/* The objects of rdma_cm proper, as in Linux's cma.c and ucma.c: ids, events and their channels. */
#pragma once

#include "cm/mad/route.h"
#include "cm/session/ib_cm.h"

enum {
    AR_CM_MAX_IDS = 1 << 18,
    AR_CM_QKEY = 0x01234567, /* of datagram services and multicast groups */
    AR_CM_ACK_TIMEOUT = 17,  /* 0.5 s, as Linux has it on RoCE */
    AR_CM_ACK_WAITS = 32,
    AR_CM_OBJECT_WORDS = 3,
};

/* ack_wait.c */
struct ar_cm_ack_wait {
    pid_t thread; /* 0 in a free slot */
    const char *call;
    uint64_t uid;
    uint64_t start[AR_CM_OBJECT_WORDS]; /* of the object at `uid` */
    uint64_t deadline_ns;
};

struct ar_cma {
    struct ar_ib_cm *ib_cm;
    struct ar_cm_agent *agent;
    struct ar_list channels;
    struct ar_cm_table channels_by_key;
    uint64_t channels_opened;
    struct ar_cm_table ids;    /* by handle */
    struct ar_cm_table groups; /* by handle */
    uint32_t last_group_handle;
    uint64_t handles_in_use[AR_CM_MAX_IDS / 64]; /* of ids: bit N is for handle N + 1 */
    uint32_t full_handle_words;                  /* so many at its start have no free bit */
    struct ar_cm_ack_wait ack_waits[AR_CM_ACK_WAITS];
    struct ar_cm_timer ack_timer;
};

enum ar_cm_id_state {
    AR_CM_ID_IDLE,
    AR_CM_ID_BOUND,
    AR_CM_ID_LISTENING,
    AR_CM_ID_ADDRESS_RESOLVED,
    AR_CM_ID_ROUTE_RESOLVED,
    AR_CM_ID_CONNECTING, /* or connected, or past that: `ib_id` knows */
};

struct ar_cm_id {
    struct ar_cma *cma;
    struct ar_cm_entry by_handle;
    struct ar_cm_event_channel *channel; /* NULL until the program has taken the id's request */
    struct ar_list node;
    uint64_t uid; /* librdmacm's pointer; an incoming id has none until it is accepted */
    uint16_t space;
    enum ibv_qp_type qp_type;
    enum ar_cm_id_state state;
    struct ar_list events; /* those that wait in its channel */
    uint32_t events_reported;

    struct ar_cm_address source;
    struct ar_cm_address destination;
    struct ar_cm_claim claim;
    struct ar_cm_route route; /* has a device and a source once the id is bound to one address */
    struct ar_ib_cm_id *ib_id;
    bool foreign_listener; /* the destination belongs to another user */
    struct ar_list groups;

    uint32_t backlog_room;
    struct ar_list overflow; /* events of requests that wait for room in the backlog */
    uint32_t overflow_count;

    struct {
        bool reuse_address;
        bool one_family_set;
        bool one_family;
        bool ack_timeout_set;
        uint8_t ack_timeout;
        uint8_t type_of_service;
    } options;
};

static inline uint32_t ar_cm_id_handle(const struct ar_cm_id *id)
{
    return (uint32_t)id->by_handle.key;
}

/* Its device was unplugged. All that is left for it is to be destroyed. */
static inline bool ar_cm_id_is_removed(const struct ar_cm_id *id)
{
    return id->route.device && id->route.device->has_failed;
}

/* An id's membership of a multicast group. */
struct ar_cm_group {
    struct ar_cm_entry by_handle;
    struct ar_list node;
    struct ar_cm_id *id;
    uint64_t uid;
    uint32_t events_reported;
};

/* The values of enum rdma_cm_event_type, whose header cannot stand beside the kernel's. */
enum ar_cm_event_type {
    AR_CM_EVENT_ADDR_RESOLVED = 0,
    AR_CM_EVENT_ADDR_ERROR = 1,
    AR_CM_EVENT_ROUTE_RESOLVED = 2,
    AR_CM_EVENT_CONNECT_REQUEST = 4,
    AR_CM_EVENT_CONNECT_RESPONSE = 5,
    AR_CM_EVENT_UNREACHABLE = 7,
    AR_CM_EVENT_REJECTED = 8,
    AR_CM_EVENT_ESTABLISHED = 9,
    AR_CM_EVENT_DISCONNECTED = 10,
    AR_CM_EVENT_DEVICE_REMOVAL = 11,
    AR_CM_EVENT_MULTICAST_JOIN = 12,
    AR_CM_EVENT_TIMEWAIT_EXIT = 15,
    AR_CM_EVENT_USER = 18,
    AR_CM_EVENT_INTERNAL = 19,
};

struct ar_cm_event {
    struct ar_list node;
    struct ar_list id_node;
    struct ar_cm_id *id;       /* whose event it is: for a request, the listener */
    struct ar_cm_id *new_id;   /* of a request */
    struct ar_cm_group *group; /* of a join */
    struct rdma_ucm_event_resp response;
};

struct ar_cm_event_channel {
    struct ar_cma *cma;
    int fd; /* one of the program's descriptors for it */
    struct ar_cm_entry by_key;
    struct ar_list node;
    struct ar_list ids;
    struct ar_list events;
    uint64_t late_until_ns; /* unless 0, its events cannot be taken before this */
};
