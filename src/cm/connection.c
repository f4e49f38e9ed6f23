#include "cm/connection.h"

/* The time-outs and the retry count are those that Linux uses. */
enum {
    RESPONSE_TIMEOUT = 20, /* 4.3 s */
    SERVICE_TIMEOUT = 24,  /* 69 s: how long a program may take to accept */
    ACK_DELAY = 15,
    MAX_RETRIES = 15,
    /* A peer chooses the time-outs: it must not make us spin, nor hold memory for hours. */
    SHORTEST_TIMEOUT = 12,
    LONGEST_TIME_WAIT = 22,
};

/* The first retry comes early and the gap doubles, so that one lost packet does not cost 4 s. */
#define FIRST_RETRY_NS (250 * AR_MS)

static const struct ar_cm_step nothing;
static const struct ar_cm_step refusal = {.refused = true};

static uint64_t duration_ns(uint32_t exponent, uint32_t longest)
{
    return UINT64_C(4096) << ar_min(ar_max(exponent, SHORTEST_TIMEOUT), longest);
}

static bool is_lookup(const struct ar_cm_connection *connection)
{
    return connection->terms.qp_type == IBV_QPT_UD;
}

static void enter(struct ar_cm_connection *connection, enum ar_cm_state state, uint64_t deadline_ns)
{
    connection->state = state;
    connection->deadline_ns = deadline_ns;
}

static void enter_time_wait(struct ar_cm_connection *connection, uint64_t now_ns)
{
    enter(connection, AR_CM_TIME_WAIT,
          now_ns + duration_ns(connection->terms.ack_timeout, LONGEST_TIME_WAIT));
}

/* Ends the connection, but stays for two of the peer's retries if a message can be lost. */
static void linger(struct ar_cm_connection *connection, uint64_t now_ns)
{
    if (connection->lossless)
        enter(connection, AR_CM_CLOSED, 0);
    else
        enter(connection, AR_CM_ANSWERED,
              now_ns + 3 * duration_ns(connection->response_timeout, RESPONSE_TIMEOUT));
}

static void await_answer(struct ar_cm_connection *connection, enum ar_cm_state state,
                         uint64_t now_ns)
{
    if (connection->lossless) {
        connection->timeout_ns = duration_ns(SERVICE_TIMEOUT, SERVICE_TIMEOUT);
        connection->interval_ns = connection->timeout_ns;
    } else {
        connection->timeout_ns = duration_ns(connection->response_timeout, SERVICE_TIMEOUT);
        connection->interval_ns = ar_min(FIRST_RETRY_NS, connection->timeout_ns);
    }
    connection->retries_left = connection->max_retries;
    enter(connection, state, now_ns + connection->interval_ns);
}

/* Makes `sent` a message of this connection, from `content` unless that is NULL. */
static struct ar_cm_message *compose(struct ar_cm_connection *connection, enum ar_cm_type type,
                                     const struct ar_cm_message *content)
{
    struct ar_cm_message *message = &connection->sent;

    *message = content ? *content : (struct ar_cm_message){0};
    message->type = type;
    message->transaction = connection->transaction;
    message->local_id = connection->local_id;
    message->remote_id = connection->remote_id;
    return message;
}

static struct ar_cm_step send_message(const struct ar_cm_connection *connection)
{
    return (struct ar_cm_step){.send = connection->peer_gone ? NULL : &connection->sent};
}

static struct ar_cm_step report(enum ar_cm_outcome outcome)
{
    return (struct ar_cm_step){.outcome = outcome};
}

static struct ar_cm_step report_rejection(uint32_t reason)
{
    return (struct ar_cm_step){.outcome = AR_CM_REJECTED, .reason = reason};
}

static struct ar_cm_step send_and_report(const struct ar_cm_connection *connection,
                                         enum ar_cm_outcome outcome)
{
    return (struct ar_cm_step){.send = send_message(connection).send, .outcome = outcome};
}

enum ibv_qp_type ar_cm_requested_qp_type(const struct ar_cm_message *request)
{
    if (request->type == AR_CM_SIDR_REQ)
        return IBV_QPT_UD;
    if (request->transport == AR_CM_TRANSPORT_RC)
        return IBV_QPT_RC;
    if (request->transport == AR_CM_TRANSPORT_UC)
        return IBV_QPT_UC;
    if (request->transport == AR_CM_TRANSPORT_EXTENDED &&
        request->extended_transport == AR_CM_EXTENDED_XRC)
        return IBV_QPT_XRC_RECV;
    return 0;
}

/* What a REQ or REP of ours says about our QP. */
static void offer_terms(struct ar_cm_terms *terms, const struct ar_cm_message *message)
{
    terms->local_qpn = message->qpn;
    terms->responder_resources = (uint8_t)message->responder_resources;
    terms->initiator_depth = (uint8_t)message->initiator_depth;
}

/* What the peer's REQ or REP says: it serves as many reads as we may start, and the reverse. */
static void take_terms(struct ar_cm_terms *terms, const struct ar_cm_message *message)
{
    terms->remote_qpn = terms->qp_type == IBV_QPT_XRC_SEND ? message->xrc_qpn : message->qpn;
    terms->send_psn = message->psn;
    terms->responder_resources = (uint8_t)message->initiator_depth;
    terms->initiator_depth = (uint8_t)message->responder_resources;
    terms->rnr_retry_count = (uint8_t)message->rnr_retry_count;
}

struct ar_cm_step ar_cm_connection_request(struct ar_cm_connection *connection,
                                           const struct ar_cm_message *request, uint64_t now_ns)
{
    const enum ibv_qp_type peer_type = ar_cm_requested_qp_type(request);

    connection->terms.qp_type = peer_type == IBV_QPT_XRC_RECV ? IBV_QPT_XRC_SEND : peer_type;
    connection->terms.retry_count = (uint8_t)request->retry_count;
    connection->terms.ack_timeout = (uint8_t)request->ack_timeout;
    offer_terms(&connection->terms, request);
    connection->transaction = connection->local_id;
    connection->response_timeout = RESPONSE_TIMEOUT;
    connection->max_retries = MAX_RETRIES;

    struct ar_cm_message *message = compose(connection, request->type, request);
    message->guid = connection->local_guid;
    message->psn = connection->receive_psn;
    message->local_response_timeout = RESPONSE_TIMEOUT;
    message->remote_response_timeout = RESPONSE_TIMEOUT;
    message->max_retries = MAX_RETRIES;
    await_answer(connection, AR_CM_REQ_SENT, now_ns);
    return send_message(connection);
}

void ar_cm_connection_admit(struct ar_cm_connection *connection,
                            const struct ar_cm_message *request)
{
    connection->passive = true;
    connection->terms.qp_type = ar_cm_requested_qp_type(request);
    connection->terms.retry_count = (uint8_t)request->retry_count;
    connection->terms.ack_timeout = (uint8_t)request->ack_timeout;
    take_terms(&connection->terms, request);
    connection->remote_id = request->local_id;
    connection->transaction = request->transaction;
    connection->service_id = request->service_id;
    connection->response_timeout =
        is_lookup(connection) ? RESPONSE_TIMEOUT : (uint8_t)request->local_response_timeout;
    connection->max_retries = (uint8_t)request->max_retries;
    enter(connection, AR_CM_REQ_RECEIVED, 0);
}

static struct ar_cm_step answer_lookup(struct ar_cm_connection *connection,
                                       const struct ar_cm_message *reply,
                                       enum ar_cm_sidr_status status, uint64_t now_ns)
{
    struct ar_cm_message *message = compose(connection, AR_CM_SIDR_REP, reply);

    message->reason = status;
    message->service_id = connection->service_id;
    linger(connection, now_ns);
    return send_message(connection);
}

struct ar_cm_step ar_cm_connection_accept(struct ar_cm_connection *connection,
                                          const struct ar_cm_message *reply, uint64_t now_ns)
{
    if (connection->state != AR_CM_REQ_RECEIVED)
        return refusal;
    if (is_lookup(connection))
        return answer_lookup(connection, reply, AR_CM_SIDR_SUCCESS, now_ns);

    struct ar_cm_message *message = compose(connection, AR_CM_REP, reply);
    offer_terms(&connection->terms, reply);
    message->guid = connection->local_guid;
    message->psn = connection->receive_psn;
    message->ack_delay = ACK_DELAY;
    if (connection->terms.qp_type == IBV_QPT_XRC_RECV) {
        message->xrc_qpn = message->qpn;
        message->qpn = message->initiator_depth = message->flow_control = 0;
        message->srq = 1;
    }
    await_answer(connection, AR_CM_REP_SENT, now_ns);
    return send_message(connection);
}

struct ar_cm_step ar_cm_connection_reject(struct ar_cm_connection *connection,
                                          const struct ar_cm_message *reply, uint64_t now_ns)
{
    enum ar_cm_subject subject;

    if (is_lookup(connection))
        return connection->state == AR_CM_REQ_RECEIVED
                   ? answer_lookup(connection, reply, AR_CM_SIDR_REJECTED, now_ns)
                   : refusal;
    if (connection->state == AR_CM_REQ_RECEIVED)
        subject = AR_CM_ABOUT_REQ;
    else if (connection->state == AR_CM_REP_RECEIVED)
        subject = AR_CM_ABOUT_REP;
    else if (connection->state == AR_CM_REQ_SENT || connection->state == AR_CM_REP_SENT)
        subject = AR_CM_ABOUT_OTHER;
    else
        return refusal;

    struct ar_cm_message *message = compose(connection, AR_CM_REJ, reply);
    message->subject = subject;
    /* We may not know the peer's id yet, so it finds the connection by ours and our GUID. */
    if (message->reason == AR_CM_REJECT_TIMEOUT) {
        message->guid = connection->local_guid;
        message->info_length = sizeof(message->guid);
    }
    linger(connection, now_ns);
    return send_message(connection);
}

struct ar_cm_step ar_cm_connection_confirm(struct ar_cm_connection *connection)
{
    if (connection->state != AR_CM_REP_RECEIVED)
        return refusal;
    compose(connection, AR_CM_RTU, NULL);
    enter(connection, AR_CM_ESTABLISHED, 0);
    return send_message(connection);
}

struct ar_cm_step ar_cm_connection_see_traffic(struct ar_cm_connection *connection)
{
    if (connection->state != AR_CM_REP_SENT)
        return refusal;
    enter(connection, AR_CM_ESTABLISHED, 0);
    return report(AR_CM_CONNECTED);
}

static void answer_disconnect(struct ar_cm_connection *connection, uint64_t now_ns)
{
    compose(connection, AR_CM_DREP, NULL);
    enter_time_wait(connection, now_ns);
}

struct ar_cm_step ar_cm_connection_disconnect(struct ar_cm_connection *connection, uint64_t now_ns)
{
    if (connection->state == AR_CM_ESTABLISHED) {
        connection->transaction = UINT64_C(1) << 32 | connection->local_id;
        compose(connection, AR_CM_DREQ, NULL)->qpn = connection->terms.remote_qpn;
        await_answer(connection, AR_CM_DREQ_SENT, now_ns);
    } else if (connection->state == AR_CM_DREQ_RECEIVED) {
        answer_disconnect(connection, now_ns);
    } else {
        return refusal;
    }
    return send_message(connection);
}

struct ar_cm_step ar_cm_connection_abandon(struct ar_cm_connection *connection, uint64_t now_ns)
{
    const bool requesting = connection->state == AR_CM_REQ_SENT;
    const struct ar_cm_message reply = {
        .reason = requesting ? AR_CM_REJECT_TIMEOUT : AR_CM_REJECT_BY_PROGRAM,
    };
    struct ar_cm_step step = ar_cm_connection_reject(connection, &reply, now_ns);

    if (step.refused)
        step = ar_cm_connection_disconnect(connection, now_ns);
    if (connection->lossless || connection->peer_gone || connection->state == AR_CM_REQ_SENT)
        enter(connection, AR_CM_CLOSED, 0);
    return step.refused ? nothing : step;
}

static bool in_handshake(const struct ar_cm_connection *connection)
{
    return connection->state >= AR_CM_REQ_SENT && connection->state <= AR_CM_REP_RECEIVED;
}

struct ar_cm_step ar_cm_connection_lose_peer(struct ar_cm_connection *connection, uint64_t now_ns)
{
    const enum ar_cm_state state = connection->state;

    connection->peer_gone = true;
    if (in_handshake(connection)) {
        enter(connection, AR_CM_CLOSED, 0);
        if (is_lookup(connection))
            return report_rejection(AR_CM_SIDR_REJECTED);
        return report_rejection(state == AR_CM_REQ_RECEIVED ? AR_CM_REJECT_TIMEOUT
                                                            : AR_CM_REJECT_BY_PROGRAM);
    }
    if (state == AR_CM_ESTABLISHED)
        enter(connection, AR_CM_DREQ_RECEIVED, 0);
    else if (state == AR_CM_DREQ_SENT)
        enter_time_wait(connection, now_ns);
    else
        return nothing;
    return report(AR_CM_DISCONNECTED);
}

bool ar_cm_connection_is_ignored(const struct ar_cm_connection *connection)
{
    return connection->state == AR_CM_REQ_SENT && connection->retries_left <= MAX_RETRIES - 2 &&
           connection->timeout_ns == duration_ns(RESPONSE_TIMEOUT, RESPONSE_TIMEOUT);
}

struct ar_cm_step ar_cm_connection_give_up(struct ar_cm_connection *connection)
{
    if (connection->state != AR_CM_REQ_SENT)
        return refusal;
    enter(connection, AR_CM_CLOSED, 0);
    return report(AR_CM_UNANSWERED);
}

/* The peer repeated its REQ or REP, and the program has not answered yet. */
static struct ar_cm_step ask_for_patience(struct ar_cm_connection *connection,
                                          enum ar_cm_subject subject)
{
    struct ar_cm_message *message = compose(connection, AR_CM_MRA, NULL);

    message->subject = subject;
    message->service_timeout = SERVICE_TIMEOUT;
    return send_message(connection);
}

static struct ar_cm_step receive_request_again(struct ar_cm_connection *connection)
{
    if (!connection->passive)
        return nothing;
    if (connection->state == AR_CM_REQ_RECEIVED && !is_lookup(connection))
        return ask_for_patience(connection, AR_CM_ABOUT_REQ);
    if (connection->state == AR_CM_REP_SENT || connection->state == AR_CM_ANSWERED)
        return send_message(connection);
    return nothing;
}

static struct ar_cm_step receive_mra(struct ar_cm_connection *connection,
                                     const struct ar_cm_message *message, uint64_t now_ns)
{
    if ((connection->state == AR_CM_REQ_SENT && message->subject == AR_CM_ABOUT_REQ) ||
        (connection->state == AR_CM_REP_SENT && message->subject == AR_CM_ABOUT_REP)) {
        const uint64_t service_ns = duration_ns(message->service_timeout, SERVICE_TIMEOUT);

        if (service_ns > connection->interval_ns) {
            connection->timeout_ns = connection->interval_ns = service_ns;
            connection->deadline_ns = now_ns + service_ns;
        }
    }
    return nothing;
}

static struct ar_cm_step receive_rej(struct ar_cm_connection *connection,
                                     const struct ar_cm_message *message, uint64_t now_ns)
{
    if (connection->state == AR_CM_DREQ_SENT) {
        enter_time_wait(connection, now_ns);
        return report(AR_CM_DISCONNECTED);
    }
    if (!in_handshake(connection) && connection->state != AR_CM_ESTABLISHED)
        return nothing;
    enter(connection, AR_CM_CLOSED, 0);
    return report_rejection(message->reason);
}

static struct ar_cm_step receive_rep(struct ar_cm_connection *connection,
                                     const struct ar_cm_message *message)
{
    if (connection->passive)
        return nothing;
    if (connection->state == AR_CM_REQ_SENT) {
        connection->remote_id = message->local_id;
        take_terms(&connection->terms, message);
        enter(connection, AR_CM_REP_RECEIVED, 0);
        return report(AR_CM_ACCEPTED);
    }
    if (connection->state == AR_CM_REP_RECEIVED)
        return ask_for_patience(connection, AR_CM_ABOUT_REP);
    if (connection->state == AR_CM_ANSWERED)
        connection->sent.remote_id = message->local_id;
    if (connection->state == AR_CM_ESTABLISHED || connection->state == AR_CM_ANSWERED)
        return send_message(connection);
    return nothing;
}

static struct ar_cm_step receive_dreq(struct ar_cm_connection *connection,
                                      const struct ar_cm_message *message, uint64_t now_ns)
{
    const enum ar_cm_state state = connection->state;

    if (message->qpn != connection->terms.local_qpn)
        return nothing;
    switch (state) {
    case AR_CM_REP_SENT: /* the RTU was lost or overtaken */
    case AR_CM_ESTABLISHED:
        connection->transaction = message->transaction;
        enter(connection, AR_CM_DREQ_RECEIVED, 0);
        return (struct ar_cm_step){.connected_first = state == AR_CM_REP_SENT,
                                   .outcome = AR_CM_DISCONNECTED};
    case AR_CM_DREQ_SENT: /* the two crossed */
        connection->transaction = message->transaction;
        answer_disconnect(connection, now_ns);
        return send_and_report(connection, AR_CM_DISCONNECTED);
    case AR_CM_TIME_WAIT:
    case AR_CM_CLOSED:
        connection->transaction = message->transaction;
        compose(connection, AR_CM_DREP, NULL);
        return send_message(connection);
    default:
        return nothing;
    }
}

static struct ar_cm_step receive_lookup_reply(struct ar_cm_connection *connection,
                                              const struct ar_cm_message *message)
{
    if (connection->state != AR_CM_REQ_SENT)
        return nothing;
    enter(connection, AR_CM_CLOSED, 0);
    return message->reason == AR_CM_SIDR_SUCCESS ? report(AR_CM_RESOLVED)
                                                 : report_rejection(message->reason);
}

static bool belongs(const struct ar_cm_connection *connection, const struct ar_cm_message *message)
{
    const bool lookup = message->type == AR_CM_SIDR_REQ || message->type == AR_CM_SIDR_REP;
    const bool peer_known = connection->passive || connection->remote_id != 0;

    if (lookup != is_lookup(connection))
        return false;
    if (message->remote_id != connection->local_id && message->remote_id != 0)
        return false;
    return !peer_known || message->local_id == connection->remote_id;
}

struct ar_cm_step ar_cm_connection_receive(struct ar_cm_connection *connection,
                                           const struct ar_cm_message *message, uint64_t now_ns)
{
    if (!belongs(connection, message))
        return nothing;
    switch (message->type) {
    case AR_CM_REQ:
    case AR_CM_SIDR_REQ:
        return receive_request_again(connection);
    case AR_CM_MRA:
        return receive_mra(connection, message, now_ns);
    case AR_CM_REJ:
        return receive_rej(connection, message, now_ns);
    case AR_CM_REP:
        return receive_rep(connection, message);
    case AR_CM_RTU:
        return connection->state == AR_CM_REP_SENT ? ar_cm_connection_see_traffic(connection)
                                                   : nothing;
    case AR_CM_DREQ:
        return receive_dreq(connection, message, now_ns);
    case AR_CM_DREP:
        if (connection->state != AR_CM_DREQ_SENT)
            return nothing;
        enter_time_wait(connection, now_ns);
        return report(AR_CM_DISCONNECTED);
    case AR_CM_SIDR_REP:
        return receive_lookup_reply(connection, message);
    }
    return nothing;
}

struct ar_cm_step ar_cm_connection_expire(struct ar_cm_connection *connection, uint64_t now_ns)
{
    const enum ar_cm_state state = connection->state;

    if (!connection->deadline_ns || now_ns < connection->deadline_ns)
        return nothing;
    if (state == AR_CM_TIME_WAIT || state == AR_CM_ANSWERED) {
        enter(connection, AR_CM_CLOSED, 0);
        return state == AR_CM_TIME_WAIT ? report(AR_CM_TIME_WAIT_OVER) : nothing;
    }
    if (connection->retries_left) {
        connection->retries_left--;
        connection->interval_ns = ar_min(2 * connection->interval_ns, connection->timeout_ns);
        connection->deadline_ns = now_ns + connection->interval_ns;
        return send_message(connection);
    }
    if (state == AR_CM_DREQ_SENT) {
        enter_time_wait(connection, now_ns);
        return report(AR_CM_DISCONNECT_UNANSWERED);
    }
    /* The peer may only be slow, and must not then wait for us in turn. */
    struct ar_cm_step step = ar_cm_connection_reject(
        connection, &(struct ar_cm_message){.reason = AR_CM_REJECT_TIMEOUT}, now_ns);
    if (step.refused)
        enter(connection, AR_CM_CLOSED, 0);
    return (struct ar_cm_step){.send = step.send, .outcome = AR_CM_UNANSWERED};
}

bool ar_cm_answer_stray(const struct ar_cm_message *message, enum ar_cm_reject_reason reason,
                        struct ar_cm_message *answer)
{
    *answer = (struct ar_cm_message){
        .type = AR_CM_REJ,
        .transaction = message->transaction,
        .local_id = message->remote_id,
        .remote_id = message->local_id,
    };
    switch (message->type) {
    case AR_CM_REQ:
        answer->reason = reason;
        return true;
    case AR_CM_REP:
        answer->subject = AR_CM_ABOUT_REP;
        answer->reason = AR_CM_REJECT_UNKNOWN_ID;
        return true;
    case AR_CM_DREQ:
        answer->type = AR_CM_DREP;
        return true;
    case AR_CM_SIDR_REQ:
        answer->type = AR_CM_SIDR_REP;
        answer->service_id = message->service_id;
        answer->reason =
            reason == AR_CM_REJECT_NO_LISTENER ? AR_CM_SIDR_NO_LISTENER : AR_CM_SIDR_REJECTED;
        return true;
    default:
        return false;
    }
}
