#include "cm/id/connect.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/shortage.h"
#include "cm/id/attributes.h"
#include "cm/id/id.h"

enum {
    MAX_RETRY_COUNT = 7,
    QPN_MASK = 0xffffff,
    PERMISSIVE_LID = 0xffff,
};

static int put_private_data(struct ar_cm_message *message, size_t offset, const uint8_t *data,
                            size_t size, const char *call)
{
    const size_t room = ar_cm_private_bytes(message->type) - offset;

    if (size > room)
        return ar_refuse(EINVAL, "%s: %zu bytes of private data, but at most %zu fit", call, size,
                         room);
    memcpy(message->private_data + offset, data, size);
    return 0;
}

static void put_parameters(struct ar_cm_message *message, const struct rdma_ucm_conn_param *given,
                           const struct rdma_ucm_ece *ece)
{
    message->qpn = given->qp_num & QPN_MASK;
    message->qkey = AR_CM_QKEY;
    message->responder_resources = given->responder_resources;
    message->initiator_depth = given->initiator_depth;
    message->retry_count = (uint32_t)ar_min(given->retry_count, MAX_RETRY_COUNT);
    message->rnr_retry_count = (uint32_t)ar_min(given->rnr_retry_count, MAX_RETRY_COUNT);
    message->flow_control = given->flow_control & 1;
    message->srq = given->srq != 0;
    message->vendor_id = ece->vendor_id;
    message->vendor_options = ece->attr_mod;
}

static void put_route(struct ar_cm_message *request, const struct ar_cm_id *id)
{
    const struct ar_address *address = &id->route.address;

    request->service_id = ar_cm_service_id(&id->destination);
    request->pkey = AR_DEFAULT_PKEY;
    request->mtu = id->route.mtu;
    request->ack_timeout = ar_cm_id_ack_timeout(id);
    request->local_lid = request->remote_lid = PERMISSIVE_LID;
    request->local_gid = address->sgid;
    request->remote_gid = address->dgid;
    request->flow_label = address->flow_label;
    request->traffic_class = address->traffic_class;
    request->hop_limit = address->hop_limit;
    request->sl = address->sl;
}

static int build_request(const struct ar_cm_id *id, const struct rdma_ucm_connect *command,
                         struct ar_cm_message *request)
{
    const struct rdma_ucm_conn_param *given = &command->conn_param;
    const bool has_header = id->source.family != AF_IB;

    *request =
        (struct ar_cm_message){.type = id->qp_type == IBV_QPT_UD ? AR_CM_SIDR_REQ : AR_CM_REQ};
    put_parameters(request, given, &command->ece);
    put_route(request, id);
    if (has_header)
        ar_cm_ip_header_write(&id->source, &id->destination, request);
    if (id->qp_type == IBV_QPT_UC) {
        request->transport = AR_CM_TRANSPORT_UC;
    } else if (id->qp_type == IBV_QPT_XRC_SEND) {
        request->transport = AR_CM_TRANSPORT_EXTENDED;
        request->extended_transport = AR_CM_EXTENDED_XRC;
        /* An XRC send QP receives nothing. */
        request->responder_resources = request->rnr_retry_count = request->srq = 0;
    } else if (id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_UD) {
        return ar_refuse(EINVAL, "rdma_connect: a QP of type %d cannot start a connection",
                         id->qp_type);
    }
    return put_private_data(request, has_header ? AR_CM_IP_HEADER_BYTES : 0, given->private_data,
                            given->private_data_len, "rdma_connect");
}

int ar_cm_id_connect(struct ar_cm_id *id, const struct rdma_ucm_connect *command)
{
    struct ar_cm_path path = {.device = id->route.device, .address = id->route.address};
    struct ar_cm_message request;

    if (id->state != AR_CM_ID_ROUTE_RESOLVED || !command->conn_param.valid)
        return ar_cm_id_refuse(id, "rdma_connect");
    if (ar_gid_is_multicast(&id->destination.gid))
        return ar_refuse(EINVAL, "rdma_connect: %s is a multicast address",
                         ar_gid_text(&id->destination.gid).text);
    int error = build_request(id, command, &request);
    if (error)
        return error;

    error = ar_cm_agent_find_listener(id->cma->agent, &path, &id->destination);
    if (error && error != ECONNREFUSED && error != EACCES)
        return ar_refuse_for(error, "rdma_connect: cannot reach the process that listens on %s",
                             ar_cm_address_text(&id->destination).text);
    if (!(id->ib_id = ar_ib_cm_create_id(id->cma->ib_cm, &path, id)))
        return ENOMEM;
    id->state = AR_CM_ID_CONNECTING;
    id->foreign_listener = error == EACCES;
    ar_ib_cm_request(id->ib_id, &request, &id->destination, !error);
    return 0;
}

static int apply(struct ar_cm_id *id, struct ar_cm_step step, const char *call)
{
    return ar_ib_cm_apply(id->ib_id, step) ? ar_cm_id_refuse(id, call) : 0;
}

static int try_accept(struct ar_cm_id *id, const struct rdma_ucm_accept *command)
{
    const struct rdma_ucm_conn_param *given = &command->conn_param;
    struct ar_cm_message reply = {.type = id->qp_type == IBV_QPT_UD ? AR_CM_SIDR_REP : AR_CM_REP};

    /* As in ucma_accept(): with no parameters this is the active end, which now sends its RTU. */
    if (!given->valid && id->qp_type != IBV_QPT_UD)
        return apply(id, ar_cm_machine_confirm(&id->ib_id->machine), "rdma_establish");
    put_parameters(&reply, given, &command->ece);

    const int error =
        put_private_data(&reply, 0, given->private_data, given->private_data_len, "rdma_accept")
            ?: apply(id, ar_cm_machine_accept(&id->ib_id->machine, &reply, ar_now_ns()),
                     "rdma_accept");
    if (!error)
        id->uid = command->uid;
    return error;
}

/* As in Linux, an accept that fails rejects the connection, unless that is established. */
int ar_cm_id_accept(struct ar_cm_id *id, const struct rdma_ucm_accept *command)
{
    const struct ar_cm_message refusal = {.reason = AR_CM_REJECT_BY_PROGRAM};

    if (!id->ib_id)
        return ar_cm_id_refuse(id, "rdma_accept");

    const int error = try_accept(id, command);
    if (error)
        ar_ib_cm_apply(id->ib_id, ar_cm_machine_reject(&id->ib_id->machine, &refusal, ar_now_ns()));
    return error;
}

int ar_cm_id_reject(struct ar_cm_id *id, const struct rdma_ucm_reject *command)
{
    struct ar_cm_message reply = {
        .type = id->qp_type == IBV_QPT_UD ? AR_CM_SIDR_REP : AR_CM_REJ,
        .reason = command->reason ? command->reason : AR_CM_REJECT_BY_PROGRAM,
    };

    if (!id->ib_id)
        return ar_cm_id_refuse(id, "rdma_reject");
    if (reply.reason != AR_CM_REJECT_BY_PROGRAM && reply.reason != AR_CM_REJECT_VENDOR_OPTION)
        return ar_refuse(EINVAL, "rdma_reject: a program cannot give reason %u", reply.reason);
    const int error = put_private_data(&reply, 0, command->private_data, command->private_data_len,
                                       "rdma_reject");
    if (error)
        return error;
    return apply(id, ar_cm_machine_reject(&id->ib_id->machine, &reply, ar_now_ns()), "rdma_reject");
}

/* Programs call this in their clean-up whatever came before, so no case is worth a message. */
int ar_cm_id_disconnect(struct ar_cm_id *id)
{
    /* On Linux a listener on a device has an ib_cm id too. */
    if (id->state == AR_CM_ID_LISTENING && id->route.device)
        return 0;
    if (!id->ib_id)
        return ar_decline(EINVAL, "rdma_disconnect: the id was never connected");
    ar_ib_cm_apply(id->ib_id, ar_cm_machine_disconnect(&id->ib_id->machine, ar_now_ns()));
    return 0;
}

int ar_cm_id_notify(struct ar_cm_id *id, enum ibv_event_type type)
{
    if (!id->ib_id || type != IBV_EVENT_COMM_EST)
        return ar_decline(EINVAL, "rdma_notify: only IBV_EVENT_COMM_EST on a connection counts");
    if (id->ib_id->machine.state == AR_CM_ESTABLISHED)
        return EISCONN;
    return ar_ib_cm_apply(id->ib_id, ar_cm_machine_establish(&id->ib_id->machine));
}
