#include "cm/protocol/state_machine.h"

#include "base/clock.h"
#include "base/compiler.h"

/* The time-outs and the retry count are those of Linux's cma.c. */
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

static bool is_sidr(const struct ar_cm_machine *machine)
{
    return machine->qp_params.qp_type == IBV_QPT_UD;
}

static void enter(struct ar_cm_machine *machine, enum ar_cm_state state, uint64_t deadline_ns)
{
    machine->state = state;
    machine->deadline_ns = deadline_ns;
}

static void enter_time_wait(struct ar_cm_machine *machine, uint64_t now_ns)
{
    enter(machine, AR_CM_TIME_WAIT,
          now_ns + duration_ns(machine->qp_params.ack_timeout, LONGEST_TIME_WAIT));
}

/* Ends the connection, but stays for two of the peer's retries if a message can be lost. */
static void linger(struct ar_cm_machine *machine, uint64_t now_ns)
{
    if (machine->lossless)
        enter(machine, AR_CM_CLOSED, 0);
    else
        enter(machine, AR_CM_ANSWERED,
              now_ns + 3 * duration_ns(machine->response_timeout, RESPONSE_TIMEOUT));
}

static void await_answer(struct ar_cm_machine *machine, enum ar_cm_state state, uint64_t now_ns)
{
    machine->timeout_ns = duration_ns(machine->response_timeout, SERVICE_TIMEOUT);
    machine->interval_ns =
        machine->lossless ? machine->timeout_ns : ar_min(FIRST_RETRY_NS, machine->timeout_ns);
    machine->asked_ns = now_ns;
    machine->retries_left = machine->max_retries;
    enter(machine, state, now_ns + machine->interval_ns);
}

/* Makes `sent` a message of this connection, from `content` unless that is NULL. */
static struct ar_cm_message *compose(struct ar_cm_machine *machine, enum ar_cm_type type,
                                     const struct ar_cm_message *content)
{
    struct ar_cm_message *message = &machine->sent;

    *message = content ? *content : (struct ar_cm_message){0};
    message->type = type;
    message->transaction = machine->transaction;
    message->local_id = machine->local_id;
    message->remote_id = machine->remote_id;
    return message;
}

static struct ar_cm_step send_message(const struct ar_cm_machine *machine)
{
    return (struct ar_cm_step){.send = machine->peer_gone ? NULL : &machine->sent};
}

static struct ar_cm_step report(enum ar_cm_outcome outcome)
{
    return (struct ar_cm_step){.outcome = outcome};
}

static struct ar_cm_step finish_disconnect(struct ar_cm_machine *machine, uint64_t now_ns)
{
    enter_time_wait(machine, now_ns);
    return report(AR_CM_DISCONNECTED);
}

static struct ar_cm_step close_rejected(struct ar_cm_machine *machine, uint32_t reason)
{
    enter(machine, AR_CM_CLOSED, 0);
    return (struct ar_cm_step){.outcome = AR_CM_REJECTED, .reason = reason};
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
static void offer_params(struct ar_cm_qp_params *params, const struct ar_cm_message *message)
{
    params->local_qpn = message->qpn;
    params->responder_resources = (uint8_t)message->responder_resources;
    params->initiator_depth = (uint8_t)message->initiator_depth;
}

/* What the peer's REQ or REP says: it serves as many reads as we may start, and the reverse. */
static void take_params(struct ar_cm_qp_params *params, const struct ar_cm_message *message)
{
    params->remote_qpn = params->qp_type == IBV_QPT_XRC_SEND ? message->xrc_qpn : message->qpn;
    params->send_psn = message->psn;
    params->responder_resources = (uint8_t)message->initiator_depth;
    params->initiator_depth = (uint8_t)message->responder_resources;
    params->rnr_retry_count = (uint8_t)message->rnr_retry_count;
}

struct ar_cm_step ar_cm_machine_request(struct ar_cm_machine *machine,
                                        const struct ar_cm_message *request, uint64_t now_ns)
{
    const enum ibv_qp_type peer_type = ar_cm_requested_qp_type(request);

    machine->qp_params.qp_type = peer_type == IBV_QPT_XRC_RECV ? IBV_QPT_XRC_SEND : peer_type;
    machine->qp_params.retry_count = (uint8_t)request->retry_count;
    machine->qp_params.ack_timeout = (uint8_t)request->ack_timeout;
    offer_params(&machine->qp_params, request);
    machine->transaction = machine->local_id;
    machine->response_timeout = RESPONSE_TIMEOUT;
    machine->max_retries = MAX_RETRIES;

    struct ar_cm_message *message = compose(machine, request->type, request);
    message->guid = machine->local_guid;
    message->psn = machine->receive_psn;
    message->local_response_timeout = RESPONSE_TIMEOUT;
    message->remote_response_timeout = RESPONSE_TIMEOUT;
    message->max_retries = MAX_RETRIES;
    await_answer(machine, AR_CM_REQ_SENT, now_ns);
    return send_message(machine);
}

void ar_cm_machine_admit(struct ar_cm_machine *machine, const struct ar_cm_message *request)
{
    machine->passive = true;
    machine->qp_params.qp_type = ar_cm_requested_qp_type(request);
    machine->qp_params.retry_count = (uint8_t)request->retry_count;
    machine->qp_params.ack_timeout = (uint8_t)request->ack_timeout;
    take_params(&machine->qp_params, request);
    machine->remote_id = request->local_id;
    machine->transaction = request->transaction;
    machine->service_id = request->service_id;
    machine->response_timeout =
        is_sidr(machine) ? RESPONSE_TIMEOUT : (uint8_t)request->local_response_timeout;
    machine->max_retries = (uint8_t)request->max_retries;
    enter(machine, AR_CM_REQ_RECEIVED, 0);
}

static struct ar_cm_step answer_sidr(struct ar_cm_machine *machine,
                                     const struct ar_cm_message *reply,
                                     enum ar_cm_sidr_status status, uint64_t now_ns)
{
    struct ar_cm_message *message = compose(machine, AR_CM_SIDR_REP, reply);

    message->reason = status;
    message->service_id = machine->service_id;
    linger(machine, now_ns);
    return send_message(machine);
}

struct ar_cm_step ar_cm_machine_accept(struct ar_cm_machine *machine,
                                       const struct ar_cm_message *reply, uint64_t now_ns)
{
    if (machine->state != AR_CM_REQ_RECEIVED)
        return refusal;
    if (is_sidr(machine))
        return answer_sidr(machine, reply, AR_CM_SIDR_SUCCESS, now_ns);

    struct ar_cm_message *message = compose(machine, AR_CM_REP, reply);
    offer_params(&machine->qp_params, reply);
    message->guid = machine->local_guid;
    message->psn = machine->receive_psn;
    message->ack_delay = ACK_DELAY;
    if (machine->qp_params.qp_type == IBV_QPT_XRC_RECV) {
        message->xrc_qpn = message->qpn;
        message->qpn = message->initiator_depth = message->flow_control = 0;
        message->srq = 1;
    }
    await_answer(machine, AR_CM_REP_SENT, now_ns);
    return send_message(machine);
}

struct ar_cm_step ar_cm_machine_reject(struct ar_cm_machine *machine,
                                       const struct ar_cm_message *reply, uint64_t now_ns)
{
    enum ar_cm_subject subject;

    if (is_sidr(machine))
        return machine->state == AR_CM_REQ_RECEIVED
                   ? answer_sidr(machine, reply, AR_CM_SIDR_REJECTED, now_ns)
                   : refusal;
    if (machine->state == AR_CM_REQ_RECEIVED)
        subject = AR_CM_ABOUT_REQ;
    else if (machine->state == AR_CM_REP_RECEIVED)
        subject = AR_CM_ABOUT_REP;
    else if (machine->state == AR_CM_REQ_SENT || machine->state == AR_CM_REP_SENT)
        subject = AR_CM_ABOUT_OTHER;
    else
        return refusal;

    struct ar_cm_message *message = compose(machine, AR_CM_REJ, reply);
    message->subject = subject;
    /* We may not know the peer's id yet, so it finds the connection by ours and our GUID. */
    if (message->reason == AR_CM_REJECT_TIMEOUT) {
        message->guid = machine->local_guid;
        message->info_length = sizeof(message->guid);
    }
    linger(machine, now_ns);
    return send_message(machine);
}

struct ar_cm_step ar_cm_machine_confirm(struct ar_cm_machine *machine)
{
    if (machine->state != AR_CM_REP_RECEIVED)
        return refusal;
    compose(machine, AR_CM_RTU, NULL);
    enter(machine, AR_CM_ESTABLISHED, 0);
    return send_message(machine);
}

struct ar_cm_step ar_cm_machine_establish(struct ar_cm_machine *machine)
{
    if (machine->state != AR_CM_REP_SENT)
        return refusal;
    enter(machine, AR_CM_ESTABLISHED, 0);
    return report(AR_CM_CONNECTED);
}

struct ar_cm_step ar_cm_machine_disconnect(struct ar_cm_machine *machine, uint64_t now_ns)
{
    if (machine->state == AR_CM_ESTABLISHED) {
        machine->transaction = UINT64_C(1) << 32 | machine->local_id;
        compose(machine, AR_CM_DREQ, NULL)->qpn = machine->qp_params.remote_qpn;
        await_answer(machine, AR_CM_DREQ_SENT, now_ns);
    } else if (machine->state == AR_CM_DREQ_RECEIVED) {
        compose(machine, AR_CM_DREP, NULL);
        enter_time_wait(machine, now_ns);
    } else {
        return refusal;
    }
    return send_message(machine);
}

struct ar_cm_step ar_cm_machine_abandon(struct ar_cm_machine *machine, uint64_t now_ns)
{
    const bool requesting = machine->state == AR_CM_REQ_SENT;
    const struct ar_cm_message reply = {
        .reason = requesting ? AR_CM_REJECT_TIMEOUT : AR_CM_REJECT_BY_PROGRAM,
    };
    struct ar_cm_step step = ar_cm_machine_reject(machine, &reply, now_ns);

    if (step.refused)
        step = ar_cm_machine_disconnect(machine, now_ns);
    if (machine->lossless || machine->peer_gone || machine->state == AR_CM_REQ_SENT)
        enter(machine, AR_CM_CLOSED, 0);
    return step.refused ? nothing : step;
}

static bool in_handshake(const struct ar_cm_machine *machine)
{
    return machine->state >= AR_CM_REQ_SENT && machine->state <= AR_CM_REP_RECEIVED;
}

struct ar_cm_step ar_cm_machine_lose_peer(struct ar_cm_machine *machine, uint64_t now_ns)
{
    const enum ar_cm_state state = machine->state;

    machine->peer_gone = true;
    if (in_handshake(machine) && is_sidr(machine))
        return close_rejected(machine, AR_CM_SIDR_REJECTED);
    if (in_handshake(machine))
        return close_rejected(machine, state == AR_CM_REQ_RECEIVED ? AR_CM_REJECT_TIMEOUT
                                                                   : AR_CM_REJECT_BY_PROGRAM);
    if (state != AR_CM_ESTABLISHED)
        return state == AR_CM_DREQ_SENT ? finish_disconnect(machine, now_ns) : nothing;
    enter(machine, AR_CM_DREQ_RECEIVED, 0);
    return report(AR_CM_DISCONNECTED);
}

bool ar_cm_machine_awaits_answer(const struct ar_cm_machine *machine)
{
    return machine->state == AR_CM_REQ_SENT || machine->state == AR_CM_REP_SENT ||
           machine->state == AR_CM_DREQ_SENT;
}

/* An MRA makes timeout_ns longer. */
bool ar_cm_machine_is_ignored(const struct ar_cm_machine *machine)
{
    return machine->state == AR_CM_REQ_SENT && !machine->lossless &&
           machine->retries_left <= MAX_RETRIES - 2 &&
           machine->timeout_ns == duration_ns(RESPONSE_TIMEOUT, RESPONSE_TIMEOUT);
}

struct ar_cm_step ar_cm_machine_give_up(struct ar_cm_machine *machine)
{
    if (machine->state != AR_CM_REQ_SENT)
        return refusal;
    enter(machine, AR_CM_CLOSED, 0);
    return report(AR_CM_UNANSWERED);
}

/* The peer repeated its REQ or REP, and the program has not answered yet. */
static struct ar_cm_step send_mra(struct ar_cm_machine *machine, enum ar_cm_subject subject)
{
    struct ar_cm_message *message = compose(machine, AR_CM_MRA, NULL);

    message->subject = subject;
    message->service_timeout = SERVICE_TIMEOUT;
    return send_message(machine);
}

/* As cm_dup_req_handler(). */
static struct ar_cm_step receive_request_again(struct ar_cm_machine *machine)
{
    if (!machine->passive)
        return nothing;
    if (machine->state == AR_CM_REQ_RECEIVED && !is_sidr(machine))
        return send_mra(machine, AR_CM_ABOUT_REQ);
    if (machine->state == AR_CM_REP_SENT || machine->state == AR_CM_ANSWERED)
        return send_message(machine);
    return nothing;
}

static struct ar_cm_step receive_mra(struct ar_cm_machine *machine,
                                     const struct ar_cm_message *message, uint64_t now_ns)
{
    if ((machine->state == AR_CM_REQ_SENT && message->subject == AR_CM_ABOUT_REQ) ||
        (machine->state == AR_CM_REP_SENT && message->subject == AR_CM_ABOUT_REP)) {
        const uint64_t service_ns = duration_ns(message->service_timeout, SERVICE_TIMEOUT);

        /* What the program answers in the end may be lost, and is sent again only if we ask. */
        if (!machine->lossless) {
            machine->timeout_ns = ar_max(machine->timeout_ns, service_ns);
        } else if (service_ns > machine->interval_ns) {
            machine->timeout_ns = machine->interval_ns = service_ns;
            machine->deadline_ns = now_ns + service_ns;
        }
    }
    return nothing;
}

static struct ar_cm_step receive_rej(struct ar_cm_machine *machine,
                                     const struct ar_cm_message *message, uint64_t now_ns)
{
    if (machine->state == AR_CM_DREQ_SENT)
        return finish_disconnect(machine, now_ns);
    if (!in_handshake(machine) && machine->state != AR_CM_ESTABLISHED)
        return nothing;
    return close_rejected(machine, message->reason);
}

/* As cm_rep_handler() and cm_dup_rep_handler(). */
static struct ar_cm_step receive_rep(struct ar_cm_machine *machine,
                                     const struct ar_cm_message *message)
{
    if (machine->passive)
        return nothing;
    if (machine->state == AR_CM_REQ_SENT) {
        machine->remote_id = message->local_id;
        take_params(&machine->qp_params, message);
        enter(machine, AR_CM_REP_RECEIVED, 0);
        return report(AR_CM_ACCEPTED);
    }
    if (machine->state == AR_CM_REP_RECEIVED)
        return send_mra(machine, AR_CM_ABOUT_REP);
    if (machine->state == AR_CM_ANSWERED)
        machine->sent.remote_id = message->local_id;
    if (machine->state == AR_CM_ESTABLISHED || machine->state == AR_CM_ANSWERED)
        return send_message(machine);
    return nothing;
}

static struct ar_cm_step receive_dreq(struct ar_cm_machine *machine,
                                      const struct ar_cm_message *message, uint64_t now_ns)
{
    const enum ar_cm_state state = machine->state;

    if (message->qpn != machine->qp_params.local_qpn)
        return nothing;
    switch (state) {
    case AR_CM_REP_SENT: /* the RTU was lost or overtaken */
    case AR_CM_ESTABLISHED:
        machine->transaction = message->transaction;
        enter(machine, AR_CM_DREQ_RECEIVED, 0);
        return (struct ar_cm_step){.connected_first = state == AR_CM_REP_SENT,
                                   .outcome = AR_CM_DISCONNECTED};
    case AR_CM_DREQ_SENT: /* the two crossed */
        machine->transaction = message->transaction;
        compose(machine, AR_CM_DREP, NULL);
        enter_time_wait(machine, now_ns);
        return (struct ar_cm_step){.send = send_message(machine).send,
                                   .outcome = AR_CM_DISCONNECTED};
    case AR_CM_TIME_WAIT:
    case AR_CM_CLOSED:
        machine->transaction = message->transaction;
        compose(machine, AR_CM_DREP, NULL);
        return send_message(machine);
    default:
        return nothing;
    }
}

static struct ar_cm_step receive_sidr_rep(struct ar_cm_machine *machine,
                                          const struct ar_cm_message *message)
{
    if (machine->state != AR_CM_REQ_SENT)
        return nothing;
    if (message->reason != AR_CM_SIDR_SUCCESS)
        return close_rejected(machine, message->reason);
    enter(machine, AR_CM_CLOSED, 0);
    return report(AR_CM_RESOLVED);
}

static bool belongs(const struct ar_cm_machine *machine, const struct ar_cm_message *message)
{
    const bool sidr = message->type == AR_CM_SIDR_REQ || message->type == AR_CM_SIDR_REP;
    const bool peer_known = machine->passive || machine->remote_id != 0;

    if (sidr != is_sidr(machine))
        return false;
    if (message->remote_id != machine->local_id && message->remote_id != 0)
        return false;
    return !peer_known || message->local_id == machine->remote_id;
}

struct ar_cm_step ar_cm_machine_receive(struct ar_cm_machine *machine,
                                        const struct ar_cm_message *message, uint64_t now_ns)
{
    if (!belongs(machine, message))
        return nothing;
    switch (message->type) {
    case AR_CM_REQ:
    case AR_CM_SIDR_REQ:
        return receive_request_again(machine);
    case AR_CM_MRA:
        return receive_mra(machine, message, now_ns);
    case AR_CM_REJ:
        return receive_rej(machine, message, now_ns);
    case AR_CM_REP:
        return receive_rep(machine, message);
    case AR_CM_RTU:
        return machine->state == AR_CM_REP_SENT ? ar_cm_machine_establish(machine) : nothing;
    case AR_CM_DREQ:
        return receive_dreq(machine, message, now_ns);
    case AR_CM_DREP:
        return machine->state == AR_CM_DREQ_SENT ? finish_disconnect(machine, now_ns) : nothing;
    case AR_CM_SIDR_REP:
        return receive_sidr_rep(machine, message);
    }
    return nothing;
}

struct ar_cm_step ar_cm_machine_expire(struct ar_cm_machine *machine, uint64_t now_ns)
{
    const enum ar_cm_state state = machine->state;

    if (!machine->deadline_ns || now_ns < machine->deadline_ns)
        return nothing;
    if (state == AR_CM_TIME_WAIT || state == AR_CM_ANSWERED) {
        enter(machine, AR_CM_CLOSED, 0);
        return state == AR_CM_TIME_WAIT ? report(AR_CM_TIME_WAIT_OVER) : nothing;
    }

    const uint64_t usual_ns = duration_ns(machine->response_timeout, SERVICE_TIMEOUT);
    const uint64_t last_ns = machine->asked_ns + (machine->max_retries + 1U) * machine->timeout_ns;
    if (!machine->lossless && machine->timeout_ns > usual_ns) { /* after an MRA */
        machine->interval_ns = ar_min(2 * machine->interval_ns, usual_ns);
        machine->deadline_ns = ar_min(now_ns + machine->interval_ns, last_ns);
        machine->retries_left = machine->deadline_ns < last_ns;
        if (now_ns < last_ns)
            return send_message(machine);
    } else if (machine->retries_left) {
        machine->retries_left--;
        machine->interval_ns = ar_min(2 * machine->interval_ns, machine->timeout_ns);
        machine->deadline_ns = now_ns + machine->interval_ns;
        /* The early retries must not make it give up sooner than Linux does. */
        if (!machine->retries_left)
            machine->deadline_ns = ar_max(machine->deadline_ns, last_ns);
        return send_message(machine);
    }
    if (state == AR_CM_DREQ_SENT) {
        enter_time_wait(machine, now_ns);
        return report(AR_CM_DISCONNECT_UNANSWERED);
    }
    /* Out of retries. Send a REJ, or a peer that is only slow would go on to wait for us. */
    struct ar_cm_step step = ar_cm_machine_reject(
        machine, &(struct ar_cm_message){.reason = AR_CM_REJECT_TIMEOUT}, now_ns);
    if (step.refused)
        enter(machine, AR_CM_CLOSED, 0);
    return (struct ar_cm_step){.send = step.send, .outcome = AR_CM_UNANSWERED};
}

struct ar_cm_step ar_cm_machine_expire_unread(struct ar_cm_machine *machine, uint64_t now_ns)
{
    if (now_ns >= machine->deadline_ns)
        machine->deadline_ns = now_ns + machine->interval_ns;
    return nothing;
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
        answer->reason = reason == AR_CM_REJECT_STALE ? reason : AR_CM_REJECT_UNKNOWN_ID;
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
