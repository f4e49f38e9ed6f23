#include "proxy/client/session.h"

#include <errno.h>

#include "base/memfd.h"
#include "base/options.h"
#include "base/shortage.h"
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
    const char *name = ar_process.devices->config.interface;

    if (name)
        memcpy(request.interface, name, strnlen(name, sizeof(request.interface)));
    return request;
}

/* Sets `socket`, which the caller closes, also after a refusal. */
static int dial(enum ar_proxy_verb verb, int *socket, struct ar_proxy_reply *reply, int *fds)
{
    *socket = ar_proxy_dial(ar_options()->proxy, device_request(verb), reply, fds);
    if (*socket < 0)
        return errno == ENOENT ? ECONNREFUSED : errno;
    return ar_proxy_reply_error(reply);
}

static int map_rings(struct ar_proxy_session *session, int fd, uint32_t ring_bytes)
{
    struct ar_packet_ring outbound;

    session->ring_bytes = ring_bytes;
    session->rings = ar_memfd_map(fd, ar_packet_rings_size(ring_bytes), true);
    if (!session->rings)
        return ar_refuse_for(errno, "cannot map the proxy's rings");
    session->tables = ar_packet_rings_tables(session->rings, ring_bytes);
    ar_packet_rings_attach(session->rings, ring_bytes, &outbound, &session->inbound);
    ar_proxy_outbound_init(&session->outbound, &outbound, session->bell);
    return 0;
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
    ar_list_init(&session->group_changes);

    int error = dial(AR_PROXY_OPEN, &session->socket, welcome, fds);
    if (!error && fds[AR_PROXY_FD_BELL] < 0)
        error = ar_refuse_for(EMFILE, "cannot take the proxy's rings");
    if (fds[AR_PROXY_FD_BELL] >= 0)
        session->bell = ar_own_fd(fds[AR_PROXY_FD_BELL]);
    if (!error) {
        session->max_qps = welcome->max_qps;
        error = map_rings(session, fds[AR_PROXY_FD_FILE], welcome->ring_bytes);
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
    const bool answered = !session->is_lost && ar_proxy_exchange(session->socket, request,
                                                                 AR_PROXY_WAIT_ON, reply, NULL);
    /* Whatever went wrong, the hang-up runs lose_proxy(). */
    if (!answered) {
        session->is_lost = true;
        shutdown(session->socket, SHUT_RDWR);
    }
    pthread_mutex_unlock(&session->lock);
    errno = saved_errno;
    if (!answered)
        return ar_decline(ENETDOWN, "a request failed, since the proxy is gone");
    return ar_proxy_reply_error(reply);
}

/* It goes round again only if the proxy has moved on, so it never waits for one that is stopped. */
AR_RACY static void copy_netifs(const struct ar_proxy_session *session, struct ar_netifs *netifs)
{
    uint32_t changes;

    do {
        changes = ar_load_acquire(&session->rings->netif_changes);
        *netifs = session->tables->netifs[changes % 2];
        ar_full_fence();
    } while (changes != ar_load_relaxed(&session->rings->netif_changes));
}

int ar_proxy_read_netifs(struct ar_host *host, const char *interface, struct ar_netifs *netifs)
{
    const struct ar_proxy_session *session = host->state;
    struct ar_proxy_reply reply;
    int socket;

    (void)interface;
    if (session && session->is_lost)
        return ENETDOWN;
    if (session) {
        copy_netifs(session, netifs);
        return 0;
    }

    const int error = dial(AR_PROXY_READ_NETIFS, &socket, &reply, NULL);
    ar_sys_close(socket);
    if (!error)
        *netifs = reply.netifs;
    return error ? ENETDOWN : 0;
}
