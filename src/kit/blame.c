#include "kit/blame.h"

static const char *reject_text(const struct anyrdma_connection *connection)
{
    static const char *const texts[] = {
        [0] = "for a reason that this version does not know",
        [ANYRDMA_REJECT_USER] = "by its program's choice",
        [ANYRDMA_REJECT_VERSION] = "because it speaks another version of the handshake",
        [ANYRDMA_REJECT_MALFORMED] = "because it could not read what this end sent",
        [ANYRDMA_REJECT_BUSY] = "because too many others are waiting",
        [ANYRDMA_REJECT_TIMEOUT] = "because this end took too long over the handshake",
        [ANYRDMA_REJECT_MISMATCH] = "because the QP types or link layers differ",
        [ANYRDMA_REJECT_DEVICE] = "because its port or QP failed",
        [ANYRDMA_REJECT_RESOURCES] = "because it is out of descriptors, memory or QPs",
        [ANYRDMA_REJECT_UNREACHABLE] = "because its port finds no path to this end's GID",
    };
    const uint32_t reason = connection->reject_reason;

    /* In every other state, the next message was this end's to send. */
    if (reason == ANYRDMA_REJECT_TIMEOUT && connection->state == AR_CONNECTION_AWAITING_REPLY)
        return "because its program took too long to answer";
    return texts[reason < ar_countof(texts) ? reason : 0];
}

int ar_blame_reject(const struct anyrdma_connection *connection)
{
    return ar_fail(ECONNREFUSED, "%s rejected the connection %s", ar_peer_name(connection),
                   reject_text(connection));
}

int ar_blame_timeout(const struct anyrdma_connection *connection)
{
    static const char *const omissions[AR_CONNECTION_STATES] = {
        [AR_CONNECTION_DIALLING] = "took no TCP connection",
        [AR_CONNECTION_AWAITING_REPLY] = "did not answer the request",
        [AR_CONNECTION_AWAITING_REQUEST] = "sent no request",
        [AR_CONNECTION_AWAITING_READY] = "did not confirm the reply",
    };
    const uint32_t timeout_ms = connection->scm->options.timeout_ms;

    if (connection->state == AR_CONNECTION_AWAITING_ANSWER)
        return ar_fail(ETIMEDOUT, "this program did not answer the request of %s within %u ms",
                       ar_peer_name(connection), timeout_ms);
    return ar_fail(ETIMEDOUT, "%s %s within %u ms", ar_peer_name(connection),
                   omissions[connection->state], timeout_ms);
}

int ar_blame_socket(const struct anyrdma_connection *connection, int error)
{
    if (!error || error == ECONNRESET || error == EPIPE)
        return ar_fail(ECONNRESET, "%s went away without disconnecting", ar_peer_name(connection));
    if (ar_is_shortage(-error))
        return ar_fail_system(error, "this end cannot read from %s", ar_peer_name(connection));
    return ar_fail(ECONNRESET, "%s no longer answers: its host is down, or the network between",
                   ar_peer_name(connection));
}

enum anyrdma_reject_reason ar_blame_reason(int status)
{
    if (status == -EPROTOTYPE)
        return ANYRDMA_REJECT_MISMATCH;
    /* On RoCE, the move to RTR looks up the route and the neighbour. */
    if (status == -ENETUNREACH || status == -EHOSTUNREACH || status == -ETIMEDOUT)
        return ANYRDMA_REJECT_UNREACHABLE;
    return ar_is_shortage(status) ? ANYRDMA_REJECT_RESOURCES : ANYRDMA_REJECT_DEVICE;
}
