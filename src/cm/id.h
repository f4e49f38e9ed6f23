/*
 * Ids: what a program binds, listens on and connects. The functions that answer a command return
 * 0 or the errno value that the kernel would.
 */
#pragma once

#include "cm/channel.h"
#include "cm/session.h"

enum {
    AR_CM_MAX_IDS = 1 << 18,
    AR_CM_QKEY = 0x01234567, /* of datagram services and multicast groups */
    AR_CM_ACK_TIMEOUT = 17,  /* 0.5 s, as Linux has it on RoCE */
};

enum ar_cm_id_state {
    AR_CM_ID_IDLE,
    AR_CM_ID_BOUND,
    AR_CM_ID_LISTENING,
    AR_CM_ID_ADDRESS_RESOLVED,
    AR_CM_ID_ROUTE_RESOLVED,
    AR_CM_ID_CONNECTING, /* or connected, or past that: the session knows */
};

struct ar_cm_id {
    struct ar_cm_entry by_handle;
    struct ar_cm_channel *channel; /* NULL until the program has taken the id's request */
    struct ar_list node;
    uint64_t uid; /* librdmacm's name for it; an incoming id has none until it is accepted */
    uint16_t space;
    enum ibv_qp_type qp_type;
    enum ar_cm_id_state state;
    uint32_t events_queued;
    uint32_t events_reported;

    struct ar_cm_address source;
    struct ar_cm_address destination;
    struct ar_cm_claim claim;
    bool has_device; /* and with it a route, or at least its start */
    struct ar_cm_route route;
    struct ar_cm_session *session;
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

/* id.c */
/* NULL and errno on failure. */
struct ar_cm_id *ar_cm_id_create(uint16_t space, enum ibv_qp_type qp_type);
struct ar_cm_id *ar_cm_id_find(const struct ar_cm_channel *channel, uint32_t handle);
/* Gives the id to a channel, along with any events that it has on another. */
void ar_cm_id_move(struct ar_cm_id *id, struct ar_cm_channel *channel);
void ar_cm_id_destroy(struct ar_cm_id *id);
void ar_cm_listeners_lose_device(void);
void ar_cm_ids_forget(void);
/* An event of the id that is not queued yet, or NULL with an explanation. */
struct ar_cm_event *ar_cm_event_create(struct ar_cm_id *id, enum ar_cm_event_type type, int status);
/* Frees a list of events, and destroys the ids of the requests among them. */
void ar_cm_events_discard(struct ar_list *events);
int ar_cm_id_bind(struct ar_cm_id *id, const struct ar_cm_address *address);
/* Takes or changes the claim on the id's source address. */
int ar_cm_id_claim_port(struct ar_cm_id *id, enum ar_cm_use use);
/* `source` may be NULL. */
int ar_cm_id_resolve_address(struct ar_cm_id *id, const struct ar_cm_address *source,
                             const struct ar_cm_address *destination);
int ar_cm_id_resolve_route(struct ar_cm_id *id);
/* Explains that a call does not fit the id's state, and returns EINVAL. */
int ar_cm_id_refuse(const struct ar_cm_id *id, const char *call);

/* option.c */
int ar_cm_id_set_option(struct ar_cm_id *id, uint32_t level, uint32_t name, const void *value,
                        size_t size);

/* listener.c */
int ar_cm_id_listen(struct ar_cm_id *id, uint32_t backlog);
/* A request that no session knows. */
void ar_cm_request_arrived(const struct ar_cm_path *path, const struct ar_cm_message *request);
/* The program took a request's event. */
void ar_cm_request_taken(const struct ar_cm_event *event);

/* connect.c */
int ar_cm_id_connect(struct ar_cm_id *id, const struct rdma_ucm_connect *command);
int ar_cm_id_accept(struct ar_cm_id *id, const struct rdma_ucm_accept *command);
int ar_cm_id_reject(struct ar_cm_id *id, const struct rdma_ucm_reject *command);
int ar_cm_id_disconnect(struct ar_cm_id *id);
int ar_cm_id_notify(struct ar_cm_id *id, enum ibv_event_type type);

/* report.c */
/* Turns the outcome of a step into an event. `cause` is the message that led to it, or NULL. */
void ar_cm_id_report(struct ar_cm_id *id, const struct ar_cm_step *step,
                     const struct ar_cm_message *cause);
/* Fills in an event's parameters from a message, without the first `skip` private bytes. */
void ar_cm_event_describe(struct ar_cm_event *event, const struct ar_cm_message *message,
                          size_t skip);

/* query.c */
void ar_cm_id_query_address(const struct ar_cm_id *id, struct rdma_ucm_query_addr_resp *response);
void ar_cm_id_query_gids(const struct ar_cm_id *id, struct rdma_ucm_query_addr_resp *response);
/* Returns the number of paths, 0 or 1. */
uint32_t ar_cm_id_query_path(const struct ar_cm_id *id, struct ib_path_rec_data *path);
void ar_cm_id_query_route(const struct ar_cm_id *id, struct rdma_ucm_query_route_resp *response);
int ar_cm_id_query_qp(const struct ar_cm_id *id, enum ibv_qp_state state,
                      struct ib_uverbs_qp_attr *attr);
uint8_t ar_cm_id_ack_timeout(const struct ar_cm_id *id);

/* multicast.c */
struct ar_cm_group {
    struct ar_cm_entry by_handle;
    struct ar_list node;
    struct ar_cm_id *id;
    uint32_t events_reported;
};

int ar_cm_group_join(struct ar_cm_id *id, const struct ar_cm_address *address, uint64_t uid,
                     uint32_t *handle);
struct ar_cm_group *ar_cm_group_find(const struct ar_cm_channel *channel, uint32_t handle);
void ar_cm_group_leave(struct ar_cm_group *group);
void ar_cm_groups_forget(void);
