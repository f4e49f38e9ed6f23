/*
 * The socket connection manager's loop. Every socket is non-blocking and each
 * connection buffers its own input, so none can hold up another.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "kit/connection.h"
#include "kit/listener.h"

#define BATCH 64
#define ALL_EVENTS UINT32_MAX

static void expire(struct anyrdma_scm *scm)
{
    if (ar_scm_next_deadline_ns(scm) == AR_NEVER)
        return;

    const uint64_t now = ar_now_ns();

    for (size_t state = 0; state < AR_CONNECTION_ESTABLISHED; state++) {
        while (scm->counts[state] && ar_scm_oldest(scm, state)->deadline_ns <= now)
            ar_connection_expire(ar_scm_oldest(scm, state));
    }
    if (scm->resume_ns <= now)
        ar_listener_resume(scm);
    if (scm->wake_ns <= now)
        scm->wake_ns = AR_NEVER;
}

static int run(struct anyrdma_scm *scm, int timeout_ms)
{
    struct epoll_event ready[BATCH];
    bool clients_wait = false;

    /* Queued events that this caller does not want must not wake it. */
    if (timeout_ms)
        ar_scm_set_timer(scm, ar_scm_next_deadline_ns(scm));

    const int count = epoll_wait(scm->epoll_fd, ready, BATCH, timeout_ms);

    if (count < 0)
        return errno == EINTR ? 0 : ar_fail_system(errno, "cannot wait for sockets");
    for (int i = 0; i < count; i++) {
        if (ready[i].data.ptr == scm)
            clients_wait = true;
        else if (ready[i].data.ptr)
            ar_connection_serve(ready[i].data.ptr);
    }
    /* Last, because it may free a connection that `ready` points to. */
    if (clients_wait)
        ar_listener_accept(scm);
    /* After a full batch, the message that a deadline waits for may still be unread. */
    if (count < BATCH)
        expire(scm);
    return 0;
}

/* A connection's events happen in the order of their numbers. Returns 0 if none waits. */
static int take_event(struct anyrdma_scm *scm, uint32_t wanted, struct anyrdma_connection **taken)
{
    ar_list_for_each(struct anyrdma_connection, connection, &scm->eventful, event_node) {
        if (!(connection->events & wanted))
            continue;

        const int event = __builtin_ctz(connection->events);

        ar_scm_drop_events(connection, 1U << event);
        connection->known = true;
        *taken = connection;
        return event;
    }
    return 0;
}

static int await_event(struct anyrdma_scm *scm, uint32_t wanted, int timeout_ms,
                       struct anyrdma_connection **connection)
{
    const uint64_t deadline_ns = ar_deadline_ns(timeout_ms);

    *connection = NULL;
    if (ar_fork_check(scm->generation))
        return -EPERM;

    int result = take_event(scm, wanted, connection);

    while (!result) {
        const int remaining_ms = ar_remaining_ms(deadline_ns);

        result = run(scm, remaining_ms);
        if (!result)
            result = take_event(scm, wanted, connection);
        if (!result && !remaining_ms)
            result = ar_fail_again();
    }
    if (result == ANYRDMA_SCM_REQUEST)
        ar_listener_make_room(scm);
    ar_scm_update_timer(scm);
    return result;
}

int anyrdma_scm_next_event(struct anyrdma_scm *scm, int timeout_ms,
                           struct anyrdma_connection **connection)
{
    return await_event(scm, ALL_EVENTS, timeout_ms, connection);
}

int anyrdma_scm_next_request(struct anyrdma_scm *scm, int timeout_ms,
                             struct anyrdma_connection **connection)
{
    const int result = await_event(scm, 1U << ANYRDMA_SCM_REQUEST, timeout_ms, connection);

    return result < 0 ? result : 0;
}

int anyrdma_connection_wait(struct anyrdma_connection *connection)
{
    int status = 0;

    if (ar_fork_check(connection->scm->generation))
        return -EPERM;
    if (connection->state == AR_CONNECTION_AWAITING_ANSWER)
        return ar_fail(EINVAL, "the request has not been accepted");
    while (!status && connection->state < AR_CONNECTION_ESTABLISHED)
        status = run(connection->scm, ANYRDMA_FOREVER);
    ar_scm_drop_events(connection, ~(1U << ANYRDMA_SCM_DISCONNECTED));
    ar_scm_update_timer(connection->scm);
    return status || connection->established ? status : anyrdma_connection_status(connection);
}

int anyrdma_scm_fd(const struct anyrdma_scm *scm)
{
    return scm->epoll_fd;
}

static int open_descriptors(struct anyrdma_scm *scm)
{
    scm->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (scm->epoll_fd < 0)
        return ar_fail_system(errno, "cannot create an epoll set");
    scm->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (scm->timer_fd < 0)
        return ar_fail_system(errno, "cannot create a timer");
    return ar_scm_epoll_ctl(scm, EPOLL_CTL_ADD, scm->timer_fd, EPOLLIN, NULL);
}

int anyrdma_scm_create(struct anyrdma_port *port, const struct anyrdma_scm_options *options,
                       struct anyrdma_scm **scm)
{
    struct anyrdma_scm_options imported;
    int status = ar_struct_import(&imported, sizeof(imported), options);

    *scm = NULL;
    if (status)
        return status;
    if (!port)
        return ar_fail(EINVAL, "a connection manager needs a port");
    if (imported.interface && ar_check_range("the length of the interface's name",
                                             strlen(imported.interface), 1, IF_NAMESIZE - 1))
        return -EINVAL;
    imported.timeout_ms = imported.timeout_ms ?: 10000;
    imported.max_pending = imported.max_pending ?: 1024;

    struct anyrdma_scm *made = malloc(sizeof(*made));

    if (!made)
        return ar_fail(ENOMEM, "no memory for a connection manager");
    *made = (struct anyrdma_scm){
        .port = port,
        .options = imported,
        .epoll_fd = -1,
        .timer_fd = -1,
        .listen_fd = -1,
        .timer_ns = AR_NEVER,
        .resume_ns = AR_NEVER,
        .wake_ns = AR_NEVER,
    };
    if (imported.interface)
        memcpy(made->interface, imported.interface, strlen(imported.interface) + 1);
    for (size_t state = 0; state < AR_CONNECTION_STATES; state++)
        ar_list_init(&made->states[state]);
    ar_list_init(&made->eventful);
    status = ar_fork_watch(&made->generation) ?: open_descriptors(made);
    if (status)
        anyrdma_scm_destroy(made);
    else
        *scm = made;
    return status;
}

void anyrdma_scm_destroy(struct anyrdma_scm *scm)
{
    if (!scm || ar_fork_is_inherited(scm->generation))
        return;
    for (size_t state = 0; state < AR_CONNECTION_STATES; state++) {
        while (scm->counts[state])
            anyrdma_connection_destroy(ar_scm_oldest(scm, state));
    }
    ar_listener_close(scm);
    if (scm->timer_fd >= 0)
        close(scm->timer_fd);
    if (scm->epoll_fd >= 0)
        close(scm->epoll_fd);
    free(scm);
}
