/* What a program does to a connection. The steps that the peer causes are in connection.c. */
#include "kit/blame.h"
#include "kit/connection.h"
#include "kit/connection_state.h"

int anyrdma_scm_connect(struct anyrdma_scm *scm, const char *host, const char *service,
                        struct ibv_qp *qp, const struct anyrdma_connection_options *options,
                        struct anyrdma_connection **connection)
{
    *connection = NULL;
    if (ar_fork_check(scm->generation))
        return -EPERM;

    struct anyrdma_connection *made = ar_connection_create(scm, AR_CONNECTION_DIALLING);

    if (!made)
        return ar_fail(ENOMEM, "no memory for a connection");

    int status = ar_pairing_init(&made->pairing, scm->port, qp, options);

    if (!status && made->pairing.options.source)
        status = ar_tcp_import_address(&made->source, made->pairing.options.source);
    if (!status)
        status = ar_tcp_resolve(host, service, false, &made->addresses);
    if (!status) {
        made->known = true;
        made->untried = made->addresses;
        ar_connection_keep_private_data(made, made->pairing.options.private_data,
                                        made->pairing.options.private_length);
        status = ar_connection_dial(made, -EAFNOSUPPORT);
        if (made->peer_address.ss_family == AF_UNSPEC)
            status = ar_fail(EAFNOSUPPORT, "%s has no address of the source's family", host);
    }
    if (status)
        ar_connection_release(made);
    else
        *connection = made;
    ar_scm_update_timer(scm);
    return status;
}

static int check_state(const struct anyrdma_connection *connection, enum ar_connection_state state)
{
    if (ar_fork_check(connection->scm->generation))
        return -EPERM;
    if (connection->state == AR_CONNECTION_ENDED)
        return anyrdma_connection_status(connection);
    if (connection->state != state)
        return ar_fail(EINVAL, "the connection is not %s",
                       state == AR_CONNECTION_ESTABLISHED ? "established" : "an open request");
    return 0;
}

int anyrdma_connection_accept(struct anyrdma_connection *connection, struct ibv_qp *qp,
                              const struct anyrdma_connection_options *options)
{
    struct ar_pairing *pairing = &connection->pairing;
    int status = check_state(connection, AR_CONNECTION_AWAITING_ANSWER);

    if (!status)
        status = ar_pairing_init(pairing, connection->scm->port, qp, options);
    if (status)
        return status;
    if (pairing->options.source)
        return ar_fail(EINVAL, "a source address is for a connect: a request already has one");
    status = ar_pairing_describe(pairing, connection->scm->port, &connection->local_address);
    if (!status)
        status = ar_pairing_connect(pairing);
    if (status)
        ar_connection_send_reject(connection, ar_blame_reason(status), status);
    else
        status =
            ar_connection_send_step(connection, AR_HANDSHAKE_REPLY, pairing->options.private_data,
                                    pairing->options.private_length);
    /* To the caller, these two mean that the request is still open, and it no longer is. */
    if (status == -EINVAL || status == -EOPNOTSUPP)
        status = -EIO;
    if (status)
        ar_connection_end(connection, status, anyrdma_error_message());
    else
        ar_connection_enter(connection, AR_CONNECTION_AWAITING_READY);
    ar_scm_update_timer(connection->scm);
    return status;
}

static void hang_up(struct anyrdma_connection *connection, const void *data, size_t length)
{
    const bool established = connection->established;

    /* Before the QP breaks, so that the peer can tell why its requests fail. */
    if (connection->state != AR_CONNECTION_DIALLING)
        ar_connection_transmit(connection,
                               established ? AR_HANDSHAKE_DISCONNECT : AR_HANDSHAKE_REJECT,
                               ANYRDMA_REJECT_USER, data, length);
    ar_connection_end(connection, established ? -EPIPE : -ECONNREFUSED,
                      established ? "this end disconnected" : "this end rejected the connection");
}

static int hang_up_from(struct anyrdma_connection *connection, enum ar_connection_state state,
                        const void *data, size_t length)
{
    int status = check_state(connection, state);

    if (!status)
        status = ar_check_private_data(data, length);
    if (status)
        return status;
    hang_up(connection, data, length);
    ar_scm_update_timer(connection->scm);
    return 0;
}

int anyrdma_connection_reject(struct anyrdma_connection *connection, const void *private_data,
                              size_t private_length)
{
    return hang_up_from(connection, AR_CONNECTION_AWAITING_ANSWER, private_data, private_length);
}

int anyrdma_connection_disconnect(struct anyrdma_connection *connection, const void *private_data,
                                  size_t private_length)
{
    return hang_up_from(connection, AR_CONNECTION_ESTABLISHED, private_data, private_length);
}

void anyrdma_connection_destroy(struct anyrdma_connection *connection)
{
    if (!connection || ar_fork_is_inherited(connection->scm->generation))
        return;

    struct anyrdma_scm *scm = connection->scm;

    if (connection->state != AR_CONNECTION_ENDED)
        hang_up(connection, NULL, 0);
    ar_connection_release(connection);
    ar_scm_update_timer(scm);
}

void ar_connection_refuse(struct anyrdma_connection *connection, enum anyrdma_reject_reason reason)
{
    if (connection->state == AR_CONNECTION_AWAITING_ANSWER)
        ar_connection_end(connection, ar_connection_send_reject(connection, reason, -ECONNREFUSED),
                          "");
    anyrdma_connection_destroy(connection);
}

int anyrdma_connection_move(struct anyrdma_connection *connection, struct anyrdma_scm *scm)
{
    struct anyrdma_scm *old = connection->scm;

    if (ar_fork_check(old->generation))
        return -EPERM;
    if (scm == old)
        return 0;
    if (scm->port != old->port)
        return ar_fail(EINVAL, "the two managers are of different ports");
    if (connection->fd >= 0) {
        const int status = ar_connection_watch(connection, scm, EPOLL_CTL_ADD, connection->state);

        if (status)
            return status;
        epoll_ctl(old->epoll_fd, EPOLL_CTL_DEL, connection->fd, NULL);
    }
    ar_connection_leave_state(connection);
    connection->scm = scm;
    ar_connection_join_state(connection, connection->state);
    ar_list_remove(&connection->event_node);
    if (connection->events)
        ar_list_append(&scm->eventful, &connection->event_node);
    ar_scm_update_timer(old);
    ar_scm_update_timer(scm);
    return 0;
}

int anyrdma_connection_status(const struct anyrdma_connection *connection)
{
    if (connection->state == AR_CONNECTION_ESTABLISHED)
        return 0;
    if (connection->state != AR_CONNECTION_ENDED)
        return ar_fail(EINPROGRESS, "the handshake is not over");
    return ar_negative(ar_fail(-connection->status, "%s", connection->message));
}

const void *anyrdma_connection_private_data(const struct anyrdma_connection *connection,
                                            size_t *length)
{
    *length = connection->state == AR_CONNECTION_DIALLING ? 0 : connection->private_length;
    return connection->private_data;
}

void anyrdma_connection_get_info(const struct anyrdma_connection *connection,
                                 struct anyrdma_connection_info *info, size_t info_size)
{
    const struct ar_pairing *pairing = &connection->pairing;
    const struct anyrdma_connection_info ours = {
        .peer_address = connection->peer_address,
        .path = pairing->path,
        .qp_type = pairing->peer.qp_type,
        .peer_qp_number = pairing->peer.qp_number,
        .peer_qkey = pairing->peer.qkey,
        .mtu = pairing->local.mtu,
        .read_depth = pairing->read_depth,
        .reject_reason = connection->reject_reason,
        .local_address = connection->local_address,
    };

    ar_struct_export(info, info_size, &ours, sizeof(ours));
}

void anyrdma_connection_set_context(struct anyrdma_connection *connection, void *context)
{
    connection->context = context;
}

void *anyrdma_connection_context(const struct anyrdma_connection *connection)
{
    return connection->context;
}
