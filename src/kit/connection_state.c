#include "kit/connection_state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void ar_connection_join_state(struct anyrdma_connection *connection, enum ar_connection_state state)
{
    struct anyrdma_scm *scm = connection->scm;

    connection->state = state;
    connection->deadline_ns = ar_now_ns() + scm->options.timeout_ms * AR_MS;
    ar_list_append(&scm->states[state], &connection->state_node);
    scm->counts[state]++;
}

void ar_connection_leave_state(struct anyrdma_connection *connection)
{
    ar_list_remove(&connection->state_node);
    connection->scm->counts[connection->state]--;
}

void ar_connection_enter(struct anyrdma_connection *connection, enum ar_connection_state state)
{
    ar_connection_leave_state(connection);
    ar_connection_join_state(connection, state);
}

struct anyrdma_connection *ar_connection_create(struct anyrdma_scm *scm,
                                                enum ar_connection_state state)
{
    struct anyrdma_connection *connection = calloc(1, sizeof(*connection));

    if (!connection)
        return NULL;
    connection->scm = scm;
    connection->fd = -1;
    ar_list_init(&connection->event_node);
    ar_connection_join_state(connection, state);
    return connection;
}

int ar_connection_watch(struct anyrdma_connection *connection, const struct anyrdma_scm *scm,
                        int operation, enum ar_connection_state state)
{
    return ar_scm_epoll_ctl(scm, operation, connection->fd,
                            state == AR_CONNECTION_DIALLING ? EPOLLOUT : EPOLLIN, connection);
}

/* A child that has only just been forked holds the socket too, so closing it would not be enough.
 */
void ar_connection_close_socket(struct anyrdma_connection *connection)
{
    if (connection->fd < 0)
        return;
    epoll_ctl(connection->scm->epoll_fd, EPOLL_CTL_DEL, connection->fd, NULL);
    shutdown(connection->fd, SHUT_WR);
    ar_unshared_fd_close(connection->fd);
    connection->fd = -1;
}

void ar_connection_free_addresses(struct anyrdma_connection *connection)
{
    if (connection->addresses)
        freeaddrinfo(connection->addresses);
    connection->addresses = NULL;
}

void ar_connection_release(struct anyrdma_connection *connection)
{
    ar_connection_close_socket(connection);
    ar_connection_free_addresses(connection);
    ar_scm_drop_events(connection, UINT32_MAX);
    ar_connection_leave_state(connection);
    free(connection);
}

static int send_message(int fd, const struct ar_handshake *message)
{
    uint8_t bytes[AR_HANDSHAKE_MAX_SIZE];
    const size_t size = ar_handshake_encode(message, bytes);
    const ssize_t sent = send(fd, bytes, size, MSG_NOSIGNAL);

    if (sent < 0)
        return errno == EPIPE ? ECONNRESET : errno;
    return (size_t)sent == size ? 0 : ENOBUFS;
}

void ar_connection_turn_away(int fd)
{
    send_message(fd, &(struct ar_handshake){.type = AR_HANDSHAKE_REJECT,
                                            .reason = ANYRDMA_REJECT_RESOURCES});
    ar_unshared_fd_close(fd);
}

int ar_connection_transmit(const struct anyrdma_connection *connection, enum ar_handshake_type type,
                           uint32_t reason, const void *data, size_t length)
{
    return send_message(connection->fd, &(struct ar_handshake){type, connection->pairing.local,
                                                               reason, data, length});
}

int ar_connection_send_step(const struct anyrdma_connection *connection,
                            enum ar_handshake_type type, const void *private_data,
                            size_t private_length)
{
    const int error = ar_connection_transmit(connection, type, 0, private_data, private_length);

    return error ? ar_fail_system(error, "cannot send to %s", ar_peer_name(connection)) : 0;
}

int ar_connection_send_reject(const struct anyrdma_connection *connection,
                              enum anyrdma_reject_reason reason, int status)
{
    if (connection->state != AR_CONNECTION_DIALLING && !connection->established)
        ar_connection_transmit(connection, AR_HANDSHAKE_REJECT, reason, NULL, 0);
    return status;
}

void ar_connection_end(struct anyrdma_connection *connection, int status, const char *message)
{
    /* The peer may already be using a QP that has been accepted. */
    if (connection->state == AR_CONNECTION_ESTABLISHED ||
        connection->state == AR_CONNECTION_AWAITING_READY)
        ibv_modify_qp(connection->pairing.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
                      IBV_QP_STATE);
    if (connection->state == AR_CONNECTION_DIALLING)
        connection->private_length = 0;
    ar_connection_close_socket(connection);
    ar_connection_free_addresses(connection);
    connection->status = status;
    snprintf(connection->message, sizeof(connection->message), "%s", message);
    ar_connection_enter(connection, AR_CONNECTION_ENDED);
}

void ar_connection_keep_private_data(struct anyrdma_connection *connection, const void *data,
                                     size_t length)
{
    connection->private_length = length;
    if (length)
        memcpy(connection->private_data, data, length);
}
