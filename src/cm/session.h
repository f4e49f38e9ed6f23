/*
 * A session runs one connection state machine: it gives it messages and time, and carries out its
 * steps. It may outlive its id, to finish a disconnection or to answer duplicates.
 */
#pragma once

#include "base/list.h"
#include "cm/connection.h"
#include "cm/registry.h"
#include "cm/transport.h"

struct ar_cm_id;

struct ar_cm_session {
    struct ar_cm_connection connection;
    struct ar_cm_path path;
    struct ar_cm_id *id; /* NULL once it is abandoned */
    struct ar_list node;
    struct ar_list timer_node;
    struct ar_cm_entry by_local_id;
    struct ar_cm_entry by_request;
    struct ar_cm_entry by_remote_qp;
    struct ar_cm_claim request_claim;
    int network_error;    /* what ICMP said about the peer's host */
    uint64_t mourn_at_ns; /* when to act on the death of a peer whose MADs may still be coming */
    /* A request that has found no listener is made again, for a while. */
    uint64_t seek_at_ns;
    uint64_t seek_until_ns;
};

/* NULL if there is no room. */
struct ar_cm_session *ar_cm_session_create(struct ar_cm_id *id, const struct ar_cm_path *path);

/* Makes a new session the passive end of a request. */
void ar_cm_session_admit(struct ar_cm_session *session, const struct ar_cm_message *request);

/* Carries out a step that no message caused. EINVAL if the state machine refused it. */
int ar_cm_session_apply(struct ar_cm_session *session, struct ar_cm_step step);

void ar_cm_session_abandon(struct ar_cm_session *session);

/* Refuses a request for which no session was made. */
void ar_cm_request_refuse(const struct ar_cm_path *path, const struct ar_cm_message *request,
                          enum ar_cm_reject_reason reason);

void ar_cm_sessions_abandon_wire(void);

/* Whether any request to disconnect is unanswered on the wire. */
bool ar_cm_sessions_are_disconnecting(bool ask_again);

void ar_cm_sessions_lose_device(void);
void ar_cm_sessions_forget(void);
