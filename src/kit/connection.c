/*
 * A step returns an error and leaves its explanation in the thread's message; end() keeps both for
 * the caller. A connection sends at most three small messages in its life, so a socket's buffer
 * always has room for the next.
 */
#include "kit/connection.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define peer_name(connection) (ar_tcp_name(&(connection)->peer_address).text)

static void join_state(struct anyrdma_connection *connection, enum ar_connection_state state)
{
    struct anyrdma_scm *scm = connection->scm;

    connection->state = state;
    connection->deadline_ns = ar_now_ns() + scm->options.timeout_ms * AR_MS;
    ar_list_append(&scm->states[state], &connection->state_node);
    scm->counts[state]++;
}

static void leave_state(struct anyrdma_connection *connection)
{
    ar_list_remove(&connection->state_node);
    connection->scm->counts[connection->state]--;
}

static void enter(struct anyrdma_connection *connection, enum ar_connection_state state)
{
    leave_state(connection);
    join_state(connection, state);
}

static struct anyrdma_connection *create(struct anyrdma_scm *scm, enum ar_connection_state state)
{
    struct anyrdma_connection *connection = calloc(1, sizeof(*connection));

    if (!connection)
        return NULL;
    connection->scm = scm;
    connection->fd = -1;
    ar_list_init(&connection->event_node);
    join_state(connection, state);
    return connection;
}

static int watch(struct anyrdma_connection *connection, const struct anyrdma_scm *scm,
                 int operation, enum ar_connection_state state)
{
    return ar_scm_epoll_ctl(scm, operation, connection->fd,
                            state == AR_CONNECTION_DIALLING ? EPOLLOUT : EPOLLIN, connection);
}

/* A forked child may hold the socket too, so closing it would not be enough. */
static void close_socket(struct anyrdma_connection *connection)
{
    if (connection->fd < 0)
        return;
    epoll_ctl(connection->scm->epoll_fd, EPOLL_CTL_DEL, connection->fd, NULL);
    shutdown(connection->fd, SHUT_WR);
    close(connection->fd);
    connection->fd = -1;
}

static void free_addresses(struct anyrdma_connection *connection)
{
    if (connection->addresses)
        freeaddrinfo(connection->addresses);
    connection->addresses = NULL;
}

static void release(struct anyrdma_connection *connection)
{
    close_socket(connection);
    free_addresses(connection);
    ar_scm_drop_events(connection, UINT32_MAX);
    leave_state(connection);
    free(connection);
}

/* `reason` is for a reject. Returns an errno, and leaves the thread's message alone. */
static int transmit(const struct anyrdma_connection *connection, enum ar_handshake_type type,
                    uint32_t reason, const void *data, size_t length)
{
    const struct ar_handshake message = {type, connection->pairing.local, reason, data, length};
    uint8_t bytes[AR_HANDSHAKE_MAX_SIZE];
    const size_t size = ar_handshake_encode(&message, bytes);
    const ssize_t sent = send(connection->fd, bytes, size, MSG_NOSIGNAL);

    if (sent < 0)
        return errno == EPIPE ? ECONNRESET : errno;
    return (size_t)sent == size ? 0 : ENOBUFS;
}

static int send_step(const struct anyrdma_connection *connection, enum ar_handshake_type type,
                     const void *private_data, size_t private_length)
{
    const int error = transmit(connection, type, 0, private_data, private_length);

    return error ? ar_fail_system(error, "cannot send to %s", peer_name(connection)) : 0;
}

/* Sends a reject if the handshake is under way, and returns `status`. */
static int send_reject(const struct anyrdma_connection *connection,
                       enum anyrdma_reject_reason reason, int status)
{
    if (connection->state != AR_CONNECTION_DIALLING && !connection->established)
        transmit(connection, AR_HANDSHAKE_REJECT, reason, NULL, 0);
    return status;
}

static void end(struct anyrdma_connection *connection, int status, const char *message)
{
    /* The peer may already be using a QP that has been accepted. */
    if (connection->state == AR_CONNECTION_ESTABLISHED ||
        connection->state == AR_CONNECTION_AWAITING_READY)
        ibv_modify_qp(connection->pairing.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
                      IBV_QP_STATE);
    if (connection->state == AR_CONNECTION_DIALLING)
        connection->private_length = 0;
    close_socket(connection);
    free_addresses(connection);
    connection->status = status;
    snprintf(connection->message, sizeof(connection->message), "%s", message);
    enter(connection, AR_CONNECTION_ENDED);
}

/* Ends the connection if a step of the manager's loop failed, and tells the program by an event. */
static void end_on_error(struct anyrdma_connection *connection, int status)
{
    if (!status)
        return;
    end(connection, status, anyrdma_error_message());
    if (!connection->known)
        release(connection);
    else if (connection->established)
        ar_scm_add_event(connection, ANYRDMA_SCM_DISCONNECTED);
    else
        ar_scm_add_event(connection,
                         connection->reject_reason ? ANYRDMA_SCM_REJECTED : ANYRDMA_SCM_FAILED);
}

static void establish(struct anyrdma_connection *connection)
{
    connection->established = true;
    enter(connection, AR_CONNECTION_ESTABLISHED);
    ar_scm_add_event(connection, ANYRDMA_SCM_ESTABLISHED);
}

static void keep_private_data(struct anyrdma_connection *connection, const void *data,
                              size_t length)
{
    connection->private_length = length;
    if (length)
        memcpy(connection->private_data, data, length);
}

/* Starts on the next address. `status` is the failure of the one before. */
static int dial(struct anyrdma_connection *connection, int status)
{
    while (connection->untried) {
        const struct addrinfo *address = connection->untried;

        connection->untried = address->ai_next;
        if (connection->source.ss_family && connection->source.ss_family != address->ai_family)
            continue;
        close_socket(connection);
        memcpy(&connection->peer_address, address->ai_addr, address->ai_addrlen);
        status = ar_tcp_connect(&connection->peer_address, &connection->source);
        if (status >= 0) {
            connection->fd = status;
            enter(connection, AR_CONNECTION_DIALLING);
            return watch(connection, connection->scm, EPOLL_CTL_ADD, AR_CONNECTION_DIALLING);
        }
    }
    return status;
}

static int on_dialled(struct anyrdma_connection *connection)
{
    int status = ar_tcp_connect_result(connection->fd, &connection->peer_address);

    if (status)
        return dial(connection, status);
    status = ar_tcp_local_address(connection->fd, &connection->local_address);
    if (!status)
        status = ar_pairing_describe(&connection->pairing, connection->scm->port,
                                     &connection->local_address);
    if (!status)
        status = watch(connection, connection->scm, EPOLL_CTL_MOD, AR_CONNECTION_AWAITING_REPLY);
    if (!status)
        status = send_step(connection, AR_HANDSHAKE_REQUEST, connection->private_data,
                           connection->private_length);
    if (status)
        return status;
    connection->private_length = 0;
    free_addresses(connection);
    enter(connection, AR_CONNECTION_AWAITING_REPLY);
    return 0;
}

static int connect_qp(struct anyrdma_connection *connection)
{
    const int status = ar_pairing_connect(&connection->pairing);

    if (!status)
        return 0;
    return send_reject(connection,
                       status == -EPROTOTYPE ? ANYRDMA_REJECT_MISMATCH : ANYRDMA_REJECT_DEVICE,
                       status);
}

static int on_request(struct anyrdma_connection *connection, const struct ar_handshake *message)
{
    const struct anyrdma_scm *scm = connection->scm;

    if (scm->counts[AR_CONNECTION_AWAITING_ANSWER] >= scm->options.max_pending)
        return send_reject(connection, ANYRDMA_REJECT_BUSY, -EBUSY);
    connection->pairing.peer = message->endpoint;
    enter(connection, AR_CONNECTION_AWAITING_ANSWER);
    ar_scm_add_event(connection, ANYRDMA_SCM_REQUEST);
    return 0;
}

static int on_reply(struct anyrdma_connection *connection, const struct ar_handshake *message)
{
    connection->pairing.peer = message->endpoint;

    int status = connect_qp(connection);

    if (!status)
        status = send_step(connection, AR_HANDSHAKE_READY, NULL, 0);
    if (!status)
        establish(connection);
    return status;
}

static int on_reject(struct anyrdma_connection *connection, uint32_t reason)
{
    static const char *const reasons[] = {
        [0] = "for an unknown reason",
        [ANYRDMA_REJECT_USER] = "by its program's choice",
        [ANYRDMA_REJECT_VERSION] = "because it speaks another version of the handshake",
        [ANYRDMA_REJECT_MALFORMED] = "because it could not read a message",
        [ANYRDMA_REJECT_BUSY] = "because too many others are waiting",
        [ANYRDMA_REJECT_TIMEOUT] = "because the handshake took too long",
        [ANYRDMA_REJECT_MISMATCH] = "because the QP types or link layers differ",
        [ANYRDMA_REJECT_DEVICE] = "because its port or QP failed",
        [ANYRDMA_REJECT_RESOURCES] = "because it is out of descriptors, memory or QPs",
    };

    connection->reject_reason = reason;
    return ar_fail(ECONNREFUSED, "%s rejected the connection %s", peer_name(connection),
                   reasons[reason < ar_countof(reasons) ? reason : 0]);
}

static bool is_expected(enum ar_connection_state state, enum ar_handshake_type type)
{
    static const enum ar_handshake_type next[AR_CONNECTION_STATES] = {
        [AR_CONNECTION_AWAITING_REQUEST] = AR_HANDSHAKE_REQUEST,
        [AR_CONNECTION_AWAITING_REPLY] = AR_HANDSHAKE_REPLY,
        [AR_CONNECTION_AWAITING_READY] = AR_HANDSHAKE_READY,
        [AR_CONNECTION_ESTABLISHED] = AR_HANDSHAKE_DISCONNECT,
    };

    /* A client counts as established before the server, which may still give up. */
    return type == next[state] || type == AR_HANDSHAKE_REJECT;
}

static int on_malformed(const struct anyrdma_connection *connection, bool other_version)
{
    return send_reject(connection,
                       other_version ? ANYRDMA_REJECT_VERSION : ANYRDMA_REJECT_MALFORMED,
                       ar_fail(EPROTO, "%s %s", peer_name(connection),
                               other_version ? "speaks another version of the handshake"
                                             : "sent something that is no part of the handshake"));
}

static int on_message(struct anyrdma_connection *connection, const struct ar_handshake *message)
{
    if (!is_expected(connection->state, message->type))
        return on_malformed(connection, false);
    if (message->type == AR_HANDSHAKE_READY) {
        establish(connection);
        return 0;
    }
    keep_private_data(connection, message->private_data, message->private_length);
    switch (message->type) {
    case AR_HANDSHAKE_REQUEST:
        return on_request(connection, message);
    case AR_HANDSHAKE_REPLY:
        return on_reply(connection, message);
    case AR_HANDSHAKE_REJECT:
        return on_reject(connection, message->reason);
    default:
        return ar_fail(EPIPE, "%s disconnected", peer_name(connection));
    }
}

static int on_readable(struct anyrdma_connection *connection)
{
    const ssize_t count = recv(connection->fd, connection->input + connection->input_length,
                               sizeof(connection->input) - connection->input_length, 0);

    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    if (count <= 0)
        return ar_fail(ECONNRESET, "%s went away without disconnecting", peer_name(connection));
    connection->input_length += (size_t)count;
    for (;;) {
        struct ar_handshake message;
        const int size = ar_handshake_decode(connection->input, connection->input_length, &message);

        if (size <= 0)
            return size ? on_malformed(connection, size == -EPROTONOSUPPORT) : 0;

        const int status = on_message(connection, &message);

        if (status)
            return status;
        connection->input_length -= (size_t)size;
        memmove(connection->input, connection->input + size, connection->input_length);
    }
}

void ar_connection_serve(struct anyrdma_connection *connection)
{
    end_on_error(connection, connection->state == AR_CONNECTION_DIALLING ? on_dialled(connection)
                                                                         : on_readable(connection));
}

void ar_connection_expire(struct anyrdma_connection *connection)
{
    const int status = ar_fail(ETIMEDOUT, "the handshake with %s stood still for %u ms",
                               peer_name(connection), connection->scm->options.timeout_ms);

    end_on_error(connection, connection->state == AR_CONNECTION_DIALLING
                                 ? dial(connection, status)
                                 : send_reject(connection, ANYRDMA_REJECT_TIMEOUT, status));
}

void ar_connection_evict(struct anyrdma_connection *connection)
{
    end_on_error(connection, send_reject(connection, ANYRDMA_REJECT_BUSY, -EBUSY));
}

void ar_connection_adopt(struct anyrdma_scm *scm, int fd, const struct sockaddr_storage *address)
{
    struct anyrdma_connection *connection = create(scm, AR_CONNECTION_AWAITING_REQUEST);

    if (!connection) {
        close(fd);
        return;
    }
    connection->fd = fd;
    connection->peer_address = *address;

    int status = ar_tcp_local_address(fd, &connection->local_address);

    if (!status)
        status = watch(connection, scm, EPOLL_CTL_ADD, connection->state);
    end_on_error(connection, status ? status : on_readable(connection));
}

int anyrdma_scm_connect(struct anyrdma_scm *scm, const char *host, const char *service,
                        struct ibv_qp *qp, const struct anyrdma_connection_options *options,
                        struct anyrdma_connection **connection)
{
    struct anyrdma_connection *made = create(scm, AR_CONNECTION_DIALLING);

    *connection = NULL;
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
        keep_private_data(made, made->pairing.options.private_data,
                          made->pairing.options.private_length);
        status =
            dial(made, ar_fail(EAFNOSUPPORT, "%s has no address of the source's family", host));
    }
    if (status)
        release(made);
    else
        *connection = made;
    ar_scm_update_timer(scm);
    return status;
}

static int check_state(const struct anyrdma_connection *connection, enum ar_connection_state state)
{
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
    status =
        status ? send_reject(connection, ANYRDMA_REJECT_DEVICE, status) : connect_qp(connection);
    if (!status)
        status = send_step(connection, AR_HANDSHAKE_REPLY, pairing->options.private_data,
                           pairing->options.private_length);
    /* To the caller, these two mean that the request is still open, and it no longer is. */
    if (status == -EINVAL || status == -EOPNOTSUPP)
        status = -EIO;
    if (status)
        end(connection, status, anyrdma_error_message());
    else
        enter(connection, AR_CONNECTION_AWAITING_READY);
    ar_scm_update_timer(connection->scm);
    return status;
}

static void hang_up(struct anyrdma_connection *connection, const void *data, size_t length)
{
    const bool established = connection->established;

    /* Before the QP breaks, so that the peer can tell why its requests fail. */
    if (connection->state != AR_CONNECTION_DIALLING)
        transmit(connection, established ? AR_HANDSHAKE_DISCONNECT : AR_HANDSHAKE_REJECT,
                 ANYRDMA_REJECT_USER, data, length);
    end(connection, established ? -EPIPE : -ECONNREFUSED,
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
    if (!connection)
        return;

    struct anyrdma_scm *scm = connection->scm;

    if (connection->state != AR_CONNECTION_ENDED)
        hang_up(connection, NULL, 0);
    release(connection);
    ar_scm_update_timer(scm);
}

void ar_connection_refuse(struct anyrdma_connection *connection, enum anyrdma_reject_reason reason)
{
    if (connection->state == AR_CONNECTION_AWAITING_ANSWER)
        end(connection, send_reject(connection, reason, -ECONNREFUSED), "");
    anyrdma_connection_destroy(connection);
}

int anyrdma_connection_move(struct anyrdma_connection *connection, struct anyrdma_scm *scm)
{
    struct anyrdma_scm *old = connection->scm;

    if (scm == old)
        return 0;
    if (scm->port != old->port)
        return ar_fail(EINVAL, "the two managers are of different ports");
    if (connection->fd >= 0) {
        const int status = watch(connection, scm, EPOLL_CTL_ADD, connection->state);

        if (status)
            return status;
        epoll_ctl(old->epoll_fd, EPOLL_CTL_DEL, connection->fd, NULL);
    }
    leave_state(connection);
    connection->scm = scm;
    join_state(connection, connection->state);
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
