#include "kit/listener.h"

#include <limits.h>
#include <poll.h>
#include <sys/resource.h>

#include "kit/connection.h"

#define BATCH 64
#define PAUSE_NS (100 * AR_MS)
#define DESCRIPTORS_FOR_AN_ANSWER 16

static void set_paused(struct anyrdma_scm *scm, bool paused)
{
    ar_scm_epoll_ctl(scm, EPOLL_CTL_MOD, scm->listen_fd, paused ? 0 : EPOLLIN, scm);
    scm->resume_ns = paused ? ar_now_ns() + PAUSE_NS : AR_NEVER;
}

void ar_listener_resume(struct anyrdma_scm *scm)
{
    set_paused(scm, false);
}

static size_t silent_clients(const struct anyrdma_scm *scm)
{
    return scm->counts[AR_CONNECTION_AWAITING_REQUEST];
}

static bool evict_oldest(struct anyrdma_scm *scm, enum anyrdma_reject_reason reason)
{
    return ar_connection_evict(ar_scm_oldest(scm, AR_CONNECTION_AWAITING_REQUEST), reason);
}

/*
 * Counts up to `enough`, from the top, where the free numbers are. Opening descriptors to find out
 * would take them from other threads; poll only marks those that are not open.
 */
static size_t count_free_descriptors(size_t enough)
{
    struct rlimit limit;
    size_t found = 0;

    if (getrlimit(RLIMIT_NOFILE, &limit))
        return enough;
    for (int top = (int)ar_min(limit.rlim_cur, INT_MAX); top > 0 && found < enough;) {
        struct pollfd probes[256];
        const size_t count = ar_min((size_t)top, ar_countof(probes));

        for (size_t i = 0; i < count; i++)
            probes[i] = (struct pollfd){.fd = --top};
        if (poll(probes, count, 0) < 0)
            return enough;
        for (size_t i = 0; i < count; i++)
            found += probes[i].revents == POLLNVAL;
    }
    return found;
}

/* Silent clients get half of the descriptors that the rest of the process does not use. */
static void share_descriptors(struct anyrdma_scm *scm)
{
    if (silent_clients(scm) < 2)
        return;
    for (size_t spare = count_free_descriptors(silent_clients(scm));
         silent_clients(scm) > spare + 1;)
        spare += evict_oldest(scm, ANYRDMA_REJECT_RESOURCES);
}

void ar_listener_make_room(struct anyrdma_scm *scm)
{
    if (!silent_clients(scm))
        return;
    for (size_t spare = count_free_descriptors(DESCRIPTORS_FOR_AN_ANSWER);
         silent_clients(scm) && spare < DESCRIPTORS_FOR_AN_ANSWER;)
        spare += evict_oldest(scm, ANYRDMA_REJECT_RESOURCES);
}

static void on_shortage(struct anyrdma_scm *scm)
{
    if (silent_clients(scm))
        evict_oldest(scm, ANYRDMA_REJECT_RESOURCES);
    else
        set_paused(scm, true);
}

void ar_listener_accept(struct anyrdma_scm *scm)
{
    for (int i = 0; i < BATCH; i++) {
        struct sockaddr_storage address;
        const int fd = ar_tcp_accept(scm->listen_fd, &address);

        if (fd < 0) {
            /* A shortage is reported even if nobody waits; epoll vouches for the first only. */
            if (i == 0 && ar_is_shortage(fd))
                on_shortage(scm);
            break;
        }
        ar_connection_adopt(scm, fd, &address);
        if (silent_clients(scm) > scm->options.max_pending)
            evict_oldest(scm, ANYRDMA_REJECT_BUSY);
    }
    share_descriptors(scm);
}

int anyrdma_scm_listen(struct anyrdma_scm *scm, const char *host, const char *service)
{
    uint16_t port = 0;

    if (ar_fork_check(scm->generation))
        return -EPERM;
    if (scm->listen_fd >= 0)
        return ar_fail(EALREADY, "the manager is listening already");

    const int fd = ar_tcp_listen(host, service, scm->interface, &port);

    if (fd < 0)
        return fd;

    const int status = ar_scm_epoll_ctl(scm, EPOLL_CTL_ADD, fd, EPOLLIN, scm);

    if (status) {
        ar_unshared_fd_close(fd);
        return status;
    }
    scm->listen_fd = fd;
    return port;
}

void ar_listener_close(struct anyrdma_scm *scm)
{
    if (scm->listen_fd < 0)
        return;
    /* A child that has only just been forked would keep the TCP port. */
    shutdown(scm->listen_fd, SHUT_RDWR);
    ar_unshared_fd_close(scm->listen_fd);
}
