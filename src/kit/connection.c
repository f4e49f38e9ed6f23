/*
 * A step returns an error and leaves its explanation in the thread's message; end_on_error() keeps
 * both for the caller.
 */
#include "kit/connection.h"

#include <string.h>

#include "kit/blame.h"
#include "kit/connection_state.h"

/* Ends the connection if a step of the manager's loop failed, and tells the program by an event. */
static void end_on_error(struct anyrdma_connection *connection, int status)
{
    if (!status)
        return;
    ar_connection_end(connection, status, anyrdma_error_message());
    if (!connection->known)
        ar_connection_release(connection);
    else if (connection->established)
        ar_scm_add_event(connection, ANYRDMA_SCM_DISCONNECTED);
    else
        ar_scm_add_event(connection,
                         connection->reject_reason ? ANYRDMA_SCM_REJECTED : ANYRDMA_SCM_FAILED);
}

static void establish(struct anyrdma_connection *connection)
{
    connection->established = true;
    ar_connection_enter(connection, AR_CONNECTION_ESTABLISHED);
    ar_scm_add_event(connection, ANYRDMA_SCM_ESTABLISHED);
}

int ar_connection_dial(struct anyrdma_connection *connection, int status)
{
    while (connection->untried) {
        const struct addrinfo *address = connection->untried;

        connection->untried = address->ai_next;
        if (connection->source.ss_family && connection->source.ss_family != address->ai_family)
            continue;
        ar_connection_close_socket(connection);
        memcpy(&connection->peer_address, address->ai_addr, address->ai_addrlen);
        status = ar_tcp_connect(&connection->peer_address, &connection->source);
        if (status >= 0) {
            connection->fd = status;
            ar_connection_enter(connection, AR_CONNECTION_DIALLING);
            return ar_connection_watch(connection, connection->scm, EPOLL_CTL_ADD,
                                       AR_CONNECTION_DIALLING);
        }
    }
    return status;
}

static int on_request(struct anyrdma_connection *connection, const struct ar_handshake *message)
{
    const struct anyrdma_scm *scm = connection->scm;

    if (scm->counts[AR_CONNECTION_AWAITING_ANSWER] >= scm->options.max_pending)
        return ar_connection_send_reject(connection, ANYRDMA_REJECT_BUSY, -EBUSY);
    connection->pairing.peer = message->endpoint;
    ar_connection_enter(connection, AR_CONNECTION_AWAITING_ANSWER);
    ar_scm_add_event(connection, ANYRDMA_SCM_REQUEST);
    return 0;
}

static int on_reply(struct anyrdma_connection *connection, const struct ar_handshake *message)
{
    connection->pairing.peer = message->endpoint;

    int status = ar_pairing_connect(&connection->pairing);

    if (status)
        return ar_connection_send_reject(connection, ar_blame_reason(status), status);
    status = ar_connection_send_step(connection, AR_HANDSHAKE_READY, NULL, 0);
    if (!status)
        establish(connection);
    return status;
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
    return ar_connection_send_reject(
        connection, other_version ? ANYRDMA_REJECT_VERSION : ANYRDMA_REJECT_MALFORMED,
        ar_fail(EPROTO, "%s %s", ar_peer_name(connection),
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
    ar_connection_keep_private_data(connection, message->private_data, message->private_length);
    switch (message->type) {
    case AR_HANDSHAKE_REQUEST:
        return on_request(connection, message);
    case AR_HANDSHAKE_REPLY:
        return on_reply(connection, message);
    case AR_HANDSHAKE_REJECT:
        connection->reject_reason = message->reason;
        return ar_blame_reject(connection);
    default:
        return ar_fail(EPIPE, "%s disconnected", ar_peer_name(connection));
    }
}

static int on_readable(struct anyrdma_connection *connection)
{
    const ssize_t count = recv(connection->fd, connection->input + connection->input_length,
                               sizeof(connection->input) - connection->input_length, 0);

    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    if (count <= 0)
        return ar_blame_socket(connection, count ? errno : 0);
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

static int on_dialled(struct anyrdma_connection *connection)
{
    int status = ar_tcp_connect_result(connection->fd, &connection->peer_address);

    if (status)
        return ar_connection_dial(connection, status);
    /* If this program was slow to come back, the server may have given up already. */
    status = on_readable(connection);
    if (!status)
        status = ar_tcp_local_address(connection->fd, &connection->local_address);
    if (!status)
        status = ar_pairing_describe(&connection->pairing, connection->scm->port,
                                     &connection->local_address);
    if (!status)
        status = ar_connection_watch(connection, connection->scm, EPOLL_CTL_MOD,
                                     AR_CONNECTION_AWAITING_REPLY);
    if (!status)
        status = ar_connection_send_step(connection, AR_HANDSHAKE_REQUEST, connection->private_data,
                                         connection->private_length);
    if (status)
        return status;
    connection->private_length = 0;
    ar_connection_free_addresses(connection);
    ar_connection_enter(connection, AR_CONNECTION_AWAITING_REPLY);
    return 0;
}

void ar_connection_serve(struct anyrdma_connection *connection)
{
    end_on_error(connection, connection->state == AR_CONNECTION_DIALLING ? on_dialled(connection)
                                                                         : on_readable(connection));
}

void ar_connection_expire(struct anyrdma_connection *connection)
{
    const int status = ar_blame_timeout(connection);

    end_on_error(connection,
                 connection->state == AR_CONNECTION_DIALLING
                     ? ar_connection_dial(connection, status)
                     : ar_connection_send_reject(connection, ANYRDMA_REJECT_TIMEOUT, status));
}

bool ar_connection_evict(struct anyrdma_connection *connection, enum anyrdma_reject_reason reason)
{
    int status = on_readable(connection);

    if (!status && connection->state == AR_CONNECTION_AWAITING_REQUEST)
        status = ar_connection_send_reject(connection, reason, -EBUSY);
    end_on_error(connection, status);
    return status != 0;
}

void ar_connection_adopt(struct anyrdma_scm *scm, int fd, const struct sockaddr_storage *address)
{
    struct anyrdma_connection *connection =
        ar_connection_create(scm, AR_CONNECTION_AWAITING_REQUEST);

    if (!connection) {
        ar_connection_turn_away(fd);
        return;
    }
    connection->fd = fd;
    connection->peer_address = *address;

    int status = ar_tcp_local_address(fd, &connection->local_address);

    if (!status)
        status = ar_connection_watch(connection, scm, EPOLL_CTL_ADD, connection->state);
    end_on_error(connection,
                 status ? ar_connection_send_reject(connection, ANYRDMA_REJECT_RESOURCES, status)
                        : on_readable(connection));
}
