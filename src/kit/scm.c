/* The socket connection manager's loop: one epoll set, a listener, a timer and the event queue. */
#include "kit/scm.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define BATCH 64
#define LISTENER_PAUSE_NS (100 * AR_MS)
#define AT_ONCE_NS 1
#define ALL_EVENTS UINT32_MAX

int ar_scm_control(const struct anyrdma_scm *scm, int operation, int fd, uint32_t events,
                   void *owner)
{
    struct epoll_event event = {.events = events, .data.ptr = owner};

    if (epoll_ctl(scm->epoll_fd, operation, fd, &event))
        return ar_fail_system(errno, "cannot watch a descriptor");
    return 0;
}

int ar_scm_watch(struct anyrdma_scm *scm, int fd)
{
    return ar_scm_control(scm, EPOLL_CTL_ADD, fd, EPOLLIN, NULL);
}

static struct anyrdma_connection *oldest(const struct anyrdma_scm *scm, size_t state)
{
    if (!scm->counts[state])
        return NULL;
    return ar_list_first(&scm->states[state], struct anyrdma_connection, state_node);
}

static uint64_t next_deadline_ns(const struct anyrdma_scm *scm)
{
    uint64_t next = scm->resume_ns;

    for (size_t state = 0; state < AR_CONNECTION_ESTABLISHED; state++) {
        if (scm->counts[state])
            next = ar_min(next, oldest(scm, state)->deadline_ns);
    }
    return next;
}

/* The timer is never read: setting it anew is what makes it unreadable again. */
static void set_timer(struct anyrdma_scm *scm, uint64_t time_ns)
{
    const struct itimerspec setting = {.it_value =
                                           ar_to_timespec(time_ns == AR_NEVER ? 0 : time_ns)};

    if (time_ns != scm->timer_ns)
        timerfd_settime(scm->timer_fd, TFD_TIMER_ABSTIME, &setting, NULL);
    scm->timer_ns = time_ns;
}

void ar_scm_set_timer(struct anyrdma_scm *scm)
{
    set_timer(scm, ar_list_empty(&scm->eventful) ? next_deadline_ns(scm) : AT_ONCE_NS);
}

void ar_scm_add_event(struct anyrdma_connection *connection, enum anyrdma_scm_event event)
{
    if (!connection->events)
        ar_list_append(&connection->scm->eventful, &connection->event_node);
    connection->events |= 1U << event;
}

void ar_scm_drop_events(struct anyrdma_connection *connection, uint32_t events)
{
    connection->events &= ~events;
    if (!connection->events)
        ar_list_remove(&connection->event_node);
}

static void pause_listener(struct anyrdma_scm *scm, bool paused)
{
    ar_scm_control(scm, EPOLL_CTL_MOD, scm->listen_fd, paused ? 0 : EPOLLIN, scm);
    scm->resume_ns = paused ? ar_now_ns() + LISTENER_PAUSE_NS : AR_NEVER;
}

static bool is_shortage(int status)
{
    return status == -EMFILE || status == -ENFILE || status == -ENOBUFS || status == -ENOMEM;
}

static void accept_clients(struct anyrdma_scm *scm)
{
    for (int i = 0; i < BATCH; i++) {
        struct sockaddr_storage address;
        const int fd = ar_tcp_accept(scm->listen_fd, &address);

        if (fd >= 0) {
            ar_connection_adopt(scm, fd, &address);
            if (scm->counts[AR_CONNECTION_AWAITING_REQUEST] > scm->options.max_pending)
                ar_connection_evict(oldest(scm, AR_CONNECTION_AWAITING_REQUEST));
            continue;
        }
        /* accept reports a shortage even if nobody waits, which only the first round rules out. */
        if (!is_shortage(fd) || i > 0)
            return;
        if (scm->counts[AR_CONNECTION_AWAITING_REQUEST])
            ar_connection_evict(oldest(scm, AR_CONNECTION_AWAITING_REQUEST));
        else
            pause_listener(scm, true);
        return;
    }
}

static void expire(struct anyrdma_scm *scm)
{
    if (next_deadline_ns(scm) == AR_NEVER)
        return;

    const uint64_t now = ar_now_ns();

    for (size_t state = 0; state < AR_CONNECTION_ESTABLISHED; state++) {
        while (scm->counts[state] && oldest(scm, state)->deadline_ns <= now)
            ar_connection_expire(oldest(scm, state));
    }
    if (scm->resume_ns <= now)
        pause_listener(scm, false);
}

static int run(struct anyrdma_scm *scm, int timeout_ms)
{
    struct epoll_event ready[BATCH];
    bool clients_wait = false;

    /* Events that this caller is not waiting for must not wake it. */
    if (timeout_ms)
        set_timer(scm, next_deadline_ns(scm));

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
        accept_clients(scm);
    /* A full batch may have left unread the very answer that a deadline waits for. */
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

    int result = take_event(scm, wanted, connection);

    while (!result) {
        const int remaining_ms = ar_remaining_ms(deadline_ns);

        result = run(scm, remaining_ms);
        if (!result)
            result = take_event(scm, wanted, connection);
        if (!result && !remaining_ms)
            result = ar_fail_again();
    }
    ar_scm_set_timer(scm);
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

    if (connection->state == AR_CONNECTION_AWAITING_ANSWER)
        return ar_fail(EINVAL, "the request has not been accepted");
    while (!status && connection->state < AR_CONNECTION_ESTABLISHED)
        status = run(connection->scm, ANYRDMA_FOREVER);
    ar_scm_drop_events(connection, ~(1U << ANYRDMA_SCM_DISCONNECTED));
    ar_scm_set_timer(connection->scm);
    return status || connection->established ? status : anyrdma_connection_status(connection);
}

int anyrdma_scm_listen(struct anyrdma_scm *scm, const char *host, const char *service)
{
    uint16_t port = 0;

    if (scm->listen_fd >= 0)
        return ar_fail(EALREADY, "the manager is listening already");

    const int fd = ar_tcp_listen(host, service, &port);

    if (fd < 0)
        return fd;

    const int status = ar_scm_control(scm, EPOLL_CTL_ADD, fd, EPOLLIN, scm);

    if (status) {
        close(fd);
        return status;
    }
    scm->listen_fd = fd;
    return port;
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
    return ar_scm_watch(scm, scm->timer_fd);
}

int anyrdma_scm_create(struct anyrdma_port *port, const struct anyrdma_scm_options *options,
                       struct anyrdma_scm **scm)
{
    struct anyrdma_scm_options settled;
    int status = ar_struct_import(&settled, sizeof(settled), options);

    *scm = NULL;
    if (status)
        return status;
    if (!port)
        return ar_fail(EINVAL, "a connection manager needs a port");
    settled.timeout_ms = ar_or_default(settled.timeout_ms, 10000);
    settled.max_pending = ar_or_default(settled.max_pending, 1024);

    struct anyrdma_scm *made = malloc(sizeof(*made));

    if (!made)
        return ar_fail(ENOMEM, "no memory for a connection manager");
    *made = (struct anyrdma_scm){
        .port = port,
        .options = settled,
        .epoll_fd = -1,
        .timer_fd = -1,
        .listen_fd = -1,
        .timer_ns = AR_NEVER,
        .resume_ns = AR_NEVER,
    };
    for (size_t state = 0; state < AR_CONNECTION_STATES; state++)
        ar_list_init(&made->states[state]);
    ar_list_init(&made->eventful);
    status = open_descriptors(made);
    if (status)
        anyrdma_scm_destroy(made);
    else
        *scm = made;
    return status;
}

void anyrdma_scm_destroy(struct anyrdma_scm *scm)
{
    if (!scm)
        return;
    for (size_t state = 0; state < AR_CONNECTION_STATES; state++) {
        while (scm->counts[state])
            anyrdma_connection_destroy(oldest(scm, state));
    }

    const int descriptors[] = {scm->listen_fd, scm->timer_fd, scm->epoll_fd};

    for (size_t i = 0; i < ar_countof(descriptors); i++) {
        if (descriptors[i] >= 0)
            close(descriptors[i]);
    }
    free(scm);
}
