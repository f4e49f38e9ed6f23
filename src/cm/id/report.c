#include "cm/id/report.h"

#include "base/log.h"
#include "cm/id/event_channel.h"

void ar_cm_event_describe(struct ar_cm_event *event, const struct ar_cm_message *message,
                          size_t skip)
{
    struct rdma_ucm_conn_param *conn = &event->response.param.conn;
    struct rdma_ucm_ud_param *ud = &event->response.param.ud;
    const uint8_t length = (uint8_t)(ar_cm_private_bytes(message->type) - skip);

    event->response.ece.vendor_id = message->vendor_id;
    event->response.ece.attr_mod = message->vendor_options;
    if (message->type == AR_CM_SIDR_REP && message->reason == AR_CM_SIDR_SUCCESS) {
        ud->qp_num = message->qpn;
        ud->qkey = message->qkey;
        ar_cm_route_describe(&event->id->route, &ud->ah_attr);
    }
    if (message->type == AR_CM_SIDR_REQ || message->type == AR_CM_SIDR_REP) {
        ud->private_data_len = length;
        memcpy(ud->private_data, message->private_data + skip, length);
        return;
    }
    conn->private_data_len = length;
    memcpy(conn->private_data, message->private_data + skip, length);
    /* The peer's depths, turned into what they ask of this end. */
    conn->responder_resources = (uint8_t)message->initiator_depth;
    conn->initiator_depth = (uint8_t)message->responder_resources;
    conn->flow_control = (uint8_t)message->flow_control;
    conn->retry_count = (uint8_t)message->retry_count;
    conn->rnr_retry_count = (uint8_t)message->rnr_retry_count;
    conn->srq = (uint8_t)message->srq;
    conn->qp_num = event->id->qp_type == IBV_QPT_XRC_SEND && message->type == AR_CM_REP
                       ? message->xrc_qpn
                       : message->qpn;
}

static const char *rejection_text(const struct ar_cm_id *id, uint32_t reason)
{
    if (id->ib_id->machine.peer_gone)
        return "the peer's process ended";
    if (id->ib_id->network_error)
        return "no process on that host runs with --net, or a firewall rejects UDP port 4791";
    if (id->foreign_listener)
        return "the listener belongs to another user";
    if (id->qp_type == IBV_QPT_UD)
        reason =
            reason == AR_CM_SIDR_NO_LISTENER ? AR_CM_REJECT_NO_LISTENER : AR_CM_REJECT_BY_PROGRAM;
    switch (reason) {
    case AR_CM_REJECT_NO_LISTENER:
        return "nobody listens there";
    case AR_CM_REJECT_BY_PROGRAM:
    case AR_CM_REJECT_VENDOR_OPTION:
        return "the peer's program rejected or dropped it";
    case AR_CM_REJECT_TIMEOUT:
    case AR_CM_REJECT_UNKNOWN_ID:
        return "the peer gave up";
    case AR_CM_REJECT_NO_RESOURCES:
        return "the peer has no room for it";
    case AR_CM_REJECT_STALE:
        return "the peer still has a connection with this QP number";
    case AR_CM_REJECT_GID:
        return "the peer saw other addresses than we did, as happens behind NAT";
    case AR_CM_REJECT_MTU:
        return "the peer's MTU is smaller than ours";
    default:
        return "the peer rejected it";
    }
}

void ar_cm_id_report(void *owner, const struct ar_cm_step *step, const struct ar_cm_message *cause)
{
    static const struct {
        enum ar_cm_event_type type;
        int status;
        bool has_parameters;
    } events[] = {
        [AR_CM_ACCEPTED] = {AR_CM_EVENT_CONNECT_RESPONSE, 0, true},
        [AR_CM_CONNECTED] = {AR_CM_EVENT_ESTABLISHED, 0, false},
        [AR_CM_RESOLVED] = {AR_CM_EVENT_ESTABLISHED, 0, true},
        [AR_CM_REJECTED] = {AR_CM_EVENT_REJECTED, 0, true},
        [AR_CM_UNANSWERED] = {AR_CM_EVENT_UNREACHABLE, -ETIMEDOUT, false},
        [AR_CM_DISCONNECTED] = {AR_CM_EVENT_DISCONNECTED, 0, false},
        [AR_CM_DISCONNECT_UNANSWERED] = {AR_CM_EVENT_DISCONNECTED, -ETIMEDOUT, false},
        [AR_CM_TIME_WAIT_OVER] = {AR_CM_EVENT_TIMEWAIT_EXIT, 0, false},
    };
    struct ar_cm_id *id = owner;
    const bool sidr = id->qp_type == IBV_QPT_UD;
    /* A death arrives as the refusal that the peer's kernel would have sent. */
    const struct ar_cm_message blank = {.type = sidr ? AR_CM_SIDR_REP : AR_CM_REJ,
                                        .reason = step->reason};
    enum ar_cm_event_type type = events[step->outcome].type;
    int status = events[step->outcome].status;
    const char *failure = NULL;

    /* As ucma_event_handler(): no events until rdma_accept gives a uid. That call fails instead. */
    if (!id->uid || ar_cm_id_is_removed(id))
        return;
    if (step->outcome == AR_CM_REJECTED) {
        type = sidr ? AR_CM_EVENT_UNREACHABLE : type;
        status = (int)step->reason;
        failure = rejection_text(id, step->reason);
    } else if (step->outcome == AR_CM_UNANSWERED && id->ib_id->network_error) {
        status = -id->ib_id->network_error;
        failure = strerror(-status);
    } else if (step->outcome == AR_CM_UNANSWERED) {
        failure = ar_cm_path_explain_silence(&id->ib_id->path);
    }
    if (failure)
        ar_explain("rdma_cm: the connection %s %s failed: %s (status %d)",
                   id->ib_id->machine.passive ? "from" : "to",
                   ar_cm_address_text(&id->destination).text, failure, status);

    struct ar_cm_event *event = ar_cm_event_create(id, type, status);
    if (!event)
        return;
    if (events[step->outcome].has_parameters)
        ar_cm_event_describe(event, cause ? cause : &blank, 0);
    ar_cm_event_channel_push(id->channel, event);
}
