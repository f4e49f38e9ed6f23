/*
 * The CM's state machine (IBA 12.9) for one end of a connection, or of a SIDR exchange (IBA 12.11),
 * with its retries and duplicates. It has no I/O and no clock. Each call takes the time and returns
 * a step: at most one message to send and one outcome to tell the program.
 */
#pragma once

#include "cm/protocol/message.h"

enum ar_cm_state {
    AR_CM_CLOSED,
    AR_CM_REQ_SENT,
    AR_CM_REQ_RECEIVED,
    AR_CM_REP_SENT,
    AR_CM_REP_RECEIVED,
    AR_CM_ESTABLISHED,
    AR_CM_DREQ_SENT,
    AR_CM_DREQ_RECEIVED,
    AR_CM_TIME_WAIT, /* disconnected; the QP's packets may still be in the network */
    AR_CM_ANSWERED,  /* over, but a repeated request must get the same answer */
};

enum ar_cm_outcome {
    AR_CM_NOTHING,
    AR_CM_ACCEPTED, /* a REP came: the program readies its QP, then confirms */
    AR_CM_CONNECTED,
    AR_CM_RESOLVED, /* a SIDR_REP names the service's QP */
    AR_CM_REJECTED, /* a REJ, or a SIDR_REP that refuses */
    AR_CM_UNANSWERED,
    AR_CM_DISCONNECTED,
    AR_CM_DISCONNECT_UNANSWERED,
    AR_CM_TIME_WAIT_OVER,
};

struct ar_cm_step {
    bool refused;                     /* the call does not fit the state, and changed nothing */
    const struct ar_cm_message *send; /* valid until the next call */
    bool connected_first;             /* AR_CM_CONNECTED comes before the outcome */
    enum ar_cm_outcome outcome;
    uint32_t reason; /* of AR_CM_REJECTED */
};

/* What the two ends agreed for this end's QP. */
struct ar_cm_qp_params {
    enum ibv_qp_type qp_type;
    uint32_t local_qpn;
    uint32_t remote_qpn;
    uint32_t send_psn;
    uint8_t responder_resources;
    uint8_t initiator_depth;
    uint8_t retry_count;
    uint8_t rnr_retry_count;
    uint8_t ack_timeout;
};

/* Zero-initialise it, and set the first four. */
struct ar_cm_machine {
    uint32_t local_id;
    uint64_t local_guid;
    uint32_t receive_psn; /* fixed from the start: a passive QP gets it before the accept */
    bool lossless;        /* messages always arrive, unless a port is down */

    enum ar_cm_state state;
    uint64_t deadline_ns; /* for ar_cm_machine_expire(); 0 for none */
    struct ar_cm_qp_params qp_params;
    bool passive;
    bool peer_gone;
    uint32_t remote_id;
    uint64_t transaction;
    uint64_t service_id;
    uint64_t asked_ns;
    uint64_t timeout_ns;
    uint64_t interval_ns;
    uint8_t response_timeout; /* how long the peer may take to answer */
    uint8_t max_retries;
    uint8_t retries_left;
    struct ar_cm_message sent; /* the last message, for retries and duplicates */
};

/* The passive end's QP type for a request: IBV_QPT_UD for SIDR, 0 if we have no such type. */
enum ibv_qp_type ar_cm_requested_qp_type(const struct ar_cm_message *request);

/* Starts the active end with a REQ or SIDR_REQ. Ids and time-outs are filled in. */
struct ar_cm_step ar_cm_machine_request(struct ar_cm_machine *machine,
                                        const struct ar_cm_message *request, uint64_t now_ns);

/* Starts the passive end with a request that arrived. */
void ar_cm_machine_admit(struct ar_cm_machine *machine, const struct ar_cm_message *request);

/* Accepts. `reply` has the QP's values and the private data. */
struct ar_cm_step ar_cm_machine_accept(struct ar_cm_machine *machine,
                                       const struct ar_cm_message *reply, uint64_t now_ns);

/* `reply` has the reason and the private data. */
struct ar_cm_step ar_cm_machine_reject(struct ar_cm_machine *machine,
                                       const struct ar_cm_message *reply, uint64_t now_ns);

/* The active end's QP is ready. */
struct ar_cm_step ar_cm_machine_confirm(struct ar_cm_machine *machine);

/* The passive end got an RTU, or data that is as good as one: cm_establish(). */
struct ar_cm_step ar_cm_machine_establish(struct ar_cm_machine *machine);

/* Starts a disconnection, or answers the peer's. */
struct ar_cm_step ar_cm_machine_disconnect(struct ar_cm_machine *machine, uint64_t now_ns);

/* As cm_destroy_id(): rejects or disconnects. From here the machine reaches AR_CM_CLOSED alone. */
struct ar_cm_step ar_cm_machine_abandon(struct ar_cm_machine *machine, uint64_t now_ns);

/* The peer's process died. The outcome is that of the REJ or DREQ that its kernel would send. */
struct ar_cm_step ar_cm_machine_lose_peer(struct ar_cm_machine *machine, uint64_t now_ns);

bool ar_cm_machine_awaits_answer(const struct ar_cm_machine *machine);

/* Whether a request has been repeated, with no sign of life from the peer. */
bool ar_cm_machine_is_ignored(const struct ar_cm_machine *machine);

/* The peer is known to be out of reach: ends a request without waiting for its retries. */
struct ar_cm_step ar_cm_machine_give_up(struct ar_cm_machine *machine);

struct ar_cm_step ar_cm_machine_receive(struct ar_cm_machine *machine,
                                        const struct ar_cm_message *message, uint64_t now_ns);

/* Does nothing before the deadline. */
struct ar_cm_step ar_cm_machine_expire(struct ar_cm_machine *machine, uint64_t now_ns);

/*
 * The same for a machine that awaits an answer while messages wait unread, because one of the
 * processes is stopped. Nothing is repeated, and the time does not count.
 */
struct ar_cm_step ar_cm_machine_expire_unread(struct ar_cm_machine *machine, uint64_t now_ns);

/*
 * The answer to a message that belongs to no connection. A request is refused for `reason`.
 * False if there is none to give.
 */
bool ar_cm_answer_stray(const struct ar_cm_message *message, enum ar_cm_reject_reason reason,
                        struct ar_cm_message *answer);
