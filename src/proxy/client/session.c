#include "proxy/client/session.h"

#include <errno.h>
#include <stdio.h>

#include "base/fork.h"
#include "base/memfd.h"
#include "base/options.h"
#include "base/sys.h"

struct ar_proxy_session ar_proxy_session = {.socket = -1, .bell = -1};

/* One request at a time. Innermost: it is taken under the locks of the port and of rdma_cm. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void close_session(void)
{
    ar_sys_close(ar_proxy_session.socket);
    ar_sys_close(ar_proxy_session.bell);
    ar_proxy_session = (struct ar_proxy_session){.socket = -1, .bell = -1};
}

/* A child that kept the socket would hide its parent's death from the proxy. */
static void forget_parent(void)
{
    pthread_mutex_init(&lock, NULL);
    close_session();
}

static void lock_session(void)
{
    static struct ar_fork_hook hook = {.rank = AR_FORK_LEAF, .child = forget_parent};

    ar_fork_register(&hook);
    pthread_mutex_lock(&lock);
}

static struct ar_proxy_request about_device(enum ar_proxy_verb verb)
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
    if (!ar_proxy_exchange(socket, about_device(verb), reply, fds))
        return ar_refuse(ECONNRESET, "the proxy on %s gave no answer", ar_options()->proxy);
    return ar_proxy_verdict(reply);
}

int ar_proxy_session_open(struct ar_proxy_reply *welcome)
{
    struct ar_proxy_session *session = &ar_proxy_session;
    int fds[AR_MAX_ATTACHED] = {-1, -1};

    lock_session();
    if (session->rings)
        munmap(session->rings, ar_rings_size(session->ring_bytes));
    close_session();
    session->socket = ar_proxy_dial(ar_options()->proxy);

    int error = exchange_first(session->socket, AR_PROXY_OPEN, welcome, fds);
    if (!error && fds[AR_PROXY_FD_BELL] < 0)
        error = ar_refuse(EMFILE, "no descriptor is left for the proxy's rings");
    if (fds[AR_PROXY_FD_BELL] >= 0)
        session->bell = ar_keep_fd(fds[AR_PROXY_FD_BELL]);
    if (!error) {
        session->ring_bytes = welcome->ring_bytes;
        session->rings =
            ar_memfd_map(fds[AR_PROXY_FD_FILE], ar_rings_size(session->ring_bytes), true);
        if (!session->rings)
            error = ar_refuse(errno, "cannot map the proxy's rings: %m");
    }
    ar_sys_close(fds[AR_PROXY_FD_FILE]);
    if (error)
        close_session();
    pthread_mutex_unlock(&lock);
    return error;
}

int ar_proxy_call(struct ar_proxy_request request, struct ar_proxy_reply *reply)
{
    struct ar_proxy_session *session = &ar_proxy_session;
    const int saved_errno = errno;

    lock_session();
    const bool answered =
        !session->is_lost && ar_proxy_exchange(session->socket, request, reply, NULL);
    /* A late reply would pass for the next one. The hang-up tells the progress thread. */
    if (!answered) {
        session->is_lost = true;
        shutdown(session->socket, SHUT_RDWR);
    }
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
    if (!answered)
        return ar_decline(ENETDOWN, "a request failed, since the proxy is gone");
    return reply ? ar_proxy_verdict(reply) : 0;
}

int ar_proxy_survey(struct ar_survey *survey)
{
    struct ar_proxy_reply reply;
    int error;

    lock_session();
    const bool is_open = ar_proxy_session.rings;
    pthread_mutex_unlock(&lock);
    if (is_open) {
        error = ar_proxy_call(about_device(AR_PROXY_SURVEY), &reply);
    } else {
        const int socket = ar_proxy_dial(ar_options()->proxy);

        error = exchange_first(socket, AR_PROXY_SURVEY, &reply, NULL);
        ar_sys_close(socket);
    }
    if (!error)
        *survey = reply.survey;
    return error;
}
