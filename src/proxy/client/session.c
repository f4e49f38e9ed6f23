#include "proxy/client/session.h"

#include <errno.h>

#include "base/memfd.h"
#include "base/options.h"
#include "base/sys.h"
#include "proxy/call.h"

static void close_session(struct ar_proxy_session *session)
{
    if (session->rings)
        munmap(session->rings, ar_packet_rings_size(session->ring_bytes));
    ar_sys_close(session->socket);
    ar_sys_close(session->bell);
    session->rings = NULL;
    session->socket = session->bell = -1;
}

static struct ar_proxy_request device_request(enum ar_proxy_verb verb)
{
    struct ar_proxy_request request = {.verb = verb, .port = AR_PORT};
    const char *name = ar_options()->net;

    if (name && strcmp(name, AR_ALL_INTERFACES) != 0)
        memcpy(request.interface, name, strnlen(name, sizeof(request.interface)));
    return request;
}

static int exchange_first(int socket, enum ar_proxy_verb verb, struct ar_proxy_reply *reply,
                          int *fds)
{
    if (socket < 0)
        return errno == ENOENT ? ECONNREFUSED : errno;
    if (!ar_proxy_exchange(socket, device_request(verb), reply, fds))
        return ar_refuse(ECONNRESET, "the proxy on %s gave no answer", ar_options()->proxy);
    return ar_proxy_reply_error(reply);
}

int ar_proxy_session_open(struct ar_host *host, struct ar_proxy_reply *welcome)
{
    struct ar_proxy_session *session = ar_process_allocate(sizeof(*session));
    struct ar_proxy_session *old = atomic_exchange(&host->state, NULL);
    int fds[AR_MAX_ATTACHED] = {-1, -1};

    if (old) {
        pthread_mutex_lock(&old->lock);
        close_session(old);
        pthread_mutex_unlock(&old->lock);
    }
    if (!session)
        return ENOMEM;
    session->bell = -1;
    session->socket = ar_proxy_dial(ar_options()->proxy);

    int error = exchange_first(session->socket, AR_PROXY_OPEN, welcome, fds);
    if (!error && fds[AR_PROXY_FD_BELL] < 0)
        error = ar_refuse(EMFILE, "no descriptor is left for the proxy's rings");
    if (fds[AR_PROXY_FD_BELL] >= 0)
        session->bell = ar_own_fd(fds[AR_PROXY_FD_BELL]);
    if (!error) {
        session->ring_bytes = welcome->ring_bytes;
        session->rings =
            ar_memfd_map(fds[AR_PROXY_FD_FILE], ar_packet_rings_size(session->ring_bytes), true);
        if (!session->rings)
            error = ar_refuse(errno, "cannot map the proxy's rings: %m");
    }
    ar_sys_close(fds[AR_PROXY_FD_FILE]);
    if (error)
        close_session(session);
    else
        host->state = session;
    return error;
}

int ar_proxy_call(struct ar_proxy_session *session, struct ar_proxy_request request,
                  struct ar_proxy_reply *reply)
{
    const int saved_errno = errno;

    pthread_mutex_lock(&session->lock);
    const bool answered =
        !session->is_lost && ar_proxy_exchange(session->socket, request, reply, NULL);
    /* Hang up, or a late reply would be taken for the next. That also runs lose_proxy(). */
    if (!answered) {
        session->is_lost = true;
        shutdown(session->socket, SHUT_RDWR);
    }
    pthread_mutex_unlock(&session->lock);
    errno = saved_errno;
    if (!answered)
        return ar_decline(ENETDOWN, "a request failed, since the proxy is gone");
    return reply ? ar_proxy_reply_error(reply) : 0;
}

int ar_proxy_read_netifs(struct ar_host *host, const char *interface, struct ar_netifs *netifs)
{
    struct ar_proxy_session *session = host->state;
    struct ar_proxy_reply reply;
    int error;

    (void)interface;
    if (session) {
        error = ar_proxy_call(session, device_request(AR_PROXY_READ_NETIFS), &reply);
    } else {
        const int socket = ar_proxy_dial(ar_options()->proxy);

        error = exchange_first(socket, AR_PROXY_READ_NETIFS, &reply, NULL);
        ar_sys_close(socket);
    }
    if (!error)
        *netifs = reply.netifs;
    return error ? ENETDOWN : 0;
}
