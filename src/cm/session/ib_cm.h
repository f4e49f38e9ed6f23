/*
 * What Linux's ib_cm (cm.c) is: an ib_cm id runs one state machine, gives it messages and time, and
 * carries out its steps. It may outlive its owner, to finish a disconnection or answer duplicates.
 */
#pragma once

#include "cm/mad/agent.h"
#include "cm/mad/icmp_probe.h"
#include "cm/protocol/settled.h"
#include "cm/protocol/state_machine.h"

struct ar_ib_cm {
    struct ar_cm_agent *agent;
    /* Set from above: for a new request, and for a step's outcome. `cause` may be NULL. */
    void (*request_handler)(void *context, const struct ar_cm_path *path,
                            const struct ar_cm_message *request);
    void (*event_handler)(void *owner, const struct ar_cm_step *step,
                          const struct ar_cm_message *cause);
    void *context;

    struct ar_list ids;
    struct ar_heap timed; /* the ids that have a deadline */
    uint32_t id_count;
    uint32_t last_serial;
    uint32_t claimed_requests;
    bool has_unclaimed_requests;
    struct ar_cm_timer timer;
    uint64_t timer_not_before_ns;
    struct ar_cm_icmp icmp;
    struct ar_cm_table by_local_id;
    struct ar_cm_table by_request;         /* passive ends, by the peer's address and id */
    struct ar_cm_table by_remote_qp;       /* by the peer's host and QP, until time-wait */
    struct ar_cm_table by_process;         /* by the peer's, if the bus reaches it */
    struct ar_cm_settled settled_requests; /* from the wire */
};

struct ar_ib_cm_id {
    struct ar_cm_machine machine;
    struct ar_ib_cm *ib_cm;
    struct ar_cm_path path;
    void *owner; /* NULL once it is abandoned */
    struct ar_list node;
    struct ar_heap_node timer_node;
    struct ar_cm_entry by_local_id;
    struct ar_cm_entry by_request;
    struct ar_cm_entry by_remote_qp;
    struct ar_cm_entry by_process;
    struct ar_cm_claim request_claim;
    bool has_claimed;
    uint64_t request_print; /* or 0 */
    uint8_t reprieves;      /* see awaits_unread_answers() */
    int network_error;      /* what ICMP said about the peer's host */
    uint64_t
        lose_peer_at_ns; /* when to act on the death of a peer whose MADs may still be coming */
    uint64_t peer_died_ns;
    /* A request that has found no listener at `service` is made again, for a while. */
    struct ar_cm_address service;
    uint64_t retry_at_ns;
    uint32_t listener_retries;
    void *origin; /* as in struct ar_cm_fault */
};

/* Of a zeroed one. Registers with the agent. */
void ar_ib_cm_init(struct ar_ib_cm *ib_cm, struct ar_cm_agent *agent);

/* NULL, with an explanation, if there is no room. */
struct ar_ib_cm_id *ar_ib_cm_create_id(struct ar_ib_cm *ib_cm, const struct ar_cm_path *path,
                                       void *owner);

/* Makes a new id the active end. With no listener on this host it looks again for 300 ms, and then
 * rejects the request itself. */
void ar_ib_cm_request(struct ar_ib_cm_id *ib_id, const struct ar_cm_message *request,
                      const struct ar_cm_address *service, bool has_listener);

/* Makes a new id the passive end. */
void ar_ib_cm_admit(struct ar_ib_cm_id *ib_id, const struct ar_cm_message *request);

/* Before a listener frees its port, by which the repeats of its requests may have found us. */
void ar_ib_cm_lose_listener(struct ar_ib_cm *ib_cm);

/* Carries out a step that no message caused. EINVAL if the state machine refused it. */
int ar_ib_cm_apply(struct ar_ib_cm_id *ib_id, struct ar_cm_step step);

/* As ib_destroy_cm_id(). The id frees itself once its state machine has closed. */
void ar_ib_cm_abandon(struct ar_ib_cm_id *ib_id);

/* Answers a message that has no id here, if it calls for an answer. */
void ar_ib_cm_refuse(struct ar_ib_cm *ib_cm, const struct ar_cm_path *path,
                     const struct ar_cm_message *message, enum ar_cm_reject_reason reason);

/* At exit: rejects or disconnects whatever is on the wire. */
void ar_ib_cm_abandon_wire(struct ar_ib_cm *ib_cm);

/* Whether any DREQ is unanswered on the wire. */
bool ar_ib_cm_is_disconnecting(struct ar_ib_cm *ib_cm, bool resend);

/* Ends its connections, with no message to their peers. */
void ar_ib_cm_lose_device(struct ar_ib_cm *ib_cm, const struct ar_device *device);
