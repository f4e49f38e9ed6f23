#include "core/host/bus_inbox.h"

#include <sys/epoll.h>

#include "base/shortage.h"
#include "base/sys.h"
#include "core/process/progress.h"

enum {
    MESSAGES_AT_A_TIME = 8,
    /* More than a socket or a listener holds, so that a sender which goes on cannot keep us. */
    MAX_MESSAGES = 1 << 16,
    MAX_WAITING = 2 * SOMAXCONN,
};

#define for_each_socket(socket, inbox)                         \
    for (struct ar_inbox_socket * (socket) = (inbox)->sockets; \
         (socket) < (inbox)->sockets + AR_BUS_SOCKETS; (socket)++)

static void close_socket(struct ar_inbox_socket *socket)
{
    ar_progress_unwatch(&socket->watch);
    ar_sys_close(socket->watch.fd);
    socket->watch.fd = -1;
}

static void explain_once(struct ar_inbox *inbox, int error)
{
    if (!inbox->is_explained)
        ar_explain("messages from other processes have to wait: %s", ar_shortage(error).text);
    inbox->is_explained = true;
}

/* It stays ready, so looking again at once would spin. */
static void set_aside(struct ar_inbox_socket *socket)
{
    socket->is_stuck = true;
    ar_progress_unwatch(&socket->watch);
    ar_task_schedule(&socket->inbox->resume, ar_now_ns() + AR_BUS_RETRY_NS);
}

/*
 * False if there is no more for now. The message stays in the socket until it has been taken: the
 * kernel would drop descriptors that find no room.
 */
static bool read_one(struct ar_inbox_socket *socket)
{
    struct ar_inbox *inbox = socket->inbox;
    int fds[AR_MAX_ATTACHED];
    ssize_t size;

    if (socket->watch.fd < 0 || socket->is_stuck)
        return false;
    /* A sender that closed with our notice unread causes a reset, ahead of what it had sent. */
    do
        size = ar_socket_peek(socket->watch.fd, inbox->message, sizeof(inbox->message), fds);
    while (size < 0 && (errno == ECONNRESET ||
                        (errno == EMFILE && ar_contacts_free_descriptor(inbox->contacts))));
    if (size < 0 && errno == EAGAIN)
        return false;
    if (size < 0) {
        explain_once(inbox, errno);
        ar_contacts_restock(inbox->contacts);
        set_aside(socket);
        return false;
    }

    const enum ar_bus_verdict verdict =
        size < (ssize_t)sizeof(struct ar_bus_header)
            ? AR_BUS_INVALID
            : inbox->deliver(socket, inbox->message, (size_t)size, fds);
    for (size_t i = 0; i < AR_MAX_ATTACHED; i++)
        ar_sys_close(fds[i]);
    socket->last_use = ++inbox->uses;
    if (verdict == AR_BUS_LATER)
        set_aside(socket);
    else if (size)
        ar_socket_discard(socket->watch.fd);
    if (verdict == AR_BUS_INVALID)
        close_socket(socket);
    ar_contacts_restock(inbox->contacts);
    return verdict == AR_BUS_TAKEN;
}

static void read_all(struct ar_inbox_socket *socket)
{
    for (uint32_t count = 0; count < MAX_MESSAGES && read_one(socket);)
        count++;
}

static void serve(struct ar_watch *watch, uint32_t events)
{
    struct ar_inbox_socket *socket = ar_container_of(watch, struct ar_inbox_socket, watch);

    (void)events;
    for (uint32_t count = 0; count < MESSAGES_AT_A_TIME && read_one(socket);)
        count++;
}

/* A caller that has not spoken yet would take the notice for its reply, so it goes last. */
static bool goes_before(const struct ar_inbox_socket *a, const struct ar_inbox_socket *b)
{
    return !b || (a->is_routed != b->is_routed ? a->is_routed : a->last_use < b->last_use);
}

/* Returns the place that has become free, or NULL. */
static struct ar_inbox_socket *dismiss_oldest(struct ar_inbox *inbox)
{
    const struct ar_bus_header notice = {.service = AR_BUS_ROUTED};
    struct ar_inbox_socket *oldest;

    do {
        oldest = NULL;
        for_each_socket(socket, inbox) if (socket->watch.fd >= 0 && !socket->is_stuck &&
                                           goes_before(socket, oldest)) oldest = socket;
        if (!oldest)
            break;
        /* From here on its sender's messages fail, so that none is left behind. */
        ar_socket_send(oldest->watch.fd, &notice, sizeof(notice), NULL);
        shutdown(oldest->watch.fd, SHUT_RD);
        read_all(oldest);
        if (!oldest->is_stuck && oldest->watch.fd >= 0)
            close_socket(oldest);
    } while (oldest->watch.fd >= 0);
    return oldest;
}

static bool may_be_from(const struct ar_inbox_socket *socket, pid_t pid)
{
    return socket->watch.fd >= 0 && (!pid || !socket->pid || socket->pid == pid);
}

/* A sender closes one socket before it connects the next, and the earlier one is read first. */
static bool place_newcomer(struct ar_inbox *inbox)
{
    struct ar_inbox_socket *place = NULL;

    for_each_socket(socket, inbox)
    {
        if (may_be_from(socket, inbox->newcomer.pid))
            read_all(socket);
        if (may_be_from(socket, inbox->newcomer.pid) && socket->is_stuck)
            return false;
        if (socket->watch.fd < 0)
            place = socket;
    }
    if (!place && !(place = dismiss_oldest(inbox)))
        return false;
    *place = inbox->newcomer;
    place->last_use = ++inbox->uses;
    inbox->newcomer.watch.fd = -1;
    read_all(place);
    if (place->watch.fd >= 0 && !place->is_stuck && ar_progress_watch(&place->watch, EPOLLIN))
        set_aside(place);
    return true;
}

static void set_listening(struct ar_inbox *inbox, bool listens)
{
    inbox->is_paused = !listens;
    for (size_t i = 0; i < AR_DEVICE_BLOCKS; i++) {
        struct ar_inbox_listener *listener = &inbox->listeners[i];

        if (listener->block && listens)
            inbox->is_paused |= ar_progress_watch(&listener->watch, EPOLLIN) != 0;
        else if (listener->block)
            ar_progress_unwatch(&listener->watch);
    }
    if (inbox->is_paused)
        ar_task_schedule(&inbox->resume, ar_now_ns() + AR_BUS_RETRY_NS);
}

/* False if there is no more for now. */
static bool accept_one(struct ar_inbox_listener *listener)
{
    struct ar_inbox *inbox = listener->inbox;
    int fd;

    /* Linux looks for a free number first, and so fails with EMFILE even if nobody waits. */
    if (inbox->is_paused || !listener->block || ar_sys_poll(listener->watch.fd, POLLIN, 0) == 0)
        return false;
    do
        fd = ar_own_fd(accept4(listener->watch.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
    while (fd < 0 && errno == EMFILE &&
           (ar_contacts_free_descriptor(inbox->contacts) || dismiss_oldest(inbox)));
    if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED) {
        explain_once(inbox, errno);
        set_listening(inbox, false);
    }
    if (fd < 0)
        return false;

    const struct ucred peer = ar_socket_peer(fd);
    /* Only at level info: the other side logs the error, and may be just `anyrdma stat`. */
    const bool is_admitted = ar_contacts_admit(inbox->contacts, peer, AR_LOG_INFO);
    if (!is_admitted && !ar_contacts_know(inbox->contacts, peer.pid)) {
        ar_sys_close(fd);
        return true;
    }
    inbox->newcomer = (struct ar_inbox_socket){.inbox = inbox,
                                               .watch = {fd, serve},
                                               .pid = peer.pid,
                                               .block = listener->block,
                                               .is_admitted = is_admitted};
    if (!place_newcomer(inbox))
        set_listening(inbox, false);
    return !inbox->is_paused;
}

static void accept_peer(struct ar_watch *watch, uint32_t events)
{
    (void)events;
    accept_one(ar_container_of(watch, struct ar_inbox_listener, watch));
}

static void resume(struct ar_task *task)
{
    struct ar_inbox *inbox = ar_container_of(task, struct ar_inbox, resume);
    bool is_stuck = false;

    for_each_socket(socket, inbox)
    {
        if (socket->watch.fd < 0 || !socket->is_stuck)
            continue;
        /* What it lacks may be the descriptor of another socket. */
        dismiss_oldest(inbox);
        socket->is_stuck = false;
        if (ar_progress_watch(&socket->watch, EPOLLIN))
            set_aside(socket);
        read_all(socket);
        is_stuck |= socket->is_stuck;
    }
    if (inbox->is_paused)
        set_listening(inbox, inbox->newcomer.watch.fd < 0 || place_newcomer(inbox));
    else
        inbox->is_explained &= is_stuck;
}

bool ar_inbox_drain(struct ar_inbox *inbox, pid_t pid)
{
    bool is_clear = true;

    for (size_t i = 0; i < AR_DEVICE_BLOCKS; i++)
        for (uint32_t count = 0; count < MAX_WAITING && accept_one(&inbox->listeners[i]);)
            count++;
    for_each_socket(socket, inbox)
    {
        if (may_be_from(socket, pid))
            read_all(socket);
        is_clear &= !may_be_from(socket, pid) || !socket->is_stuck;
    }
    return is_clear && !inbox->is_paused;
}

bool ar_inbox_has_arrivals(const struct ar_inbox *inbox, pid_t pid)
{
    struct pollfd fds[AR_DEVICE_BLOCKS + AR_BUS_SOCKETS];
    long count = 0;

    for (size_t i = 0; i < AR_DEVICE_BLOCKS; i++)
        if (inbox->listeners[i].block)
            fds[count++] = (struct pollfd){inbox->listeners[i].watch.fd, POLLIN, 0};
    for (size_t i = 0; i < AR_BUS_SOCKETS; i++)
        if (may_be_from(&inbox->sockets[i], pid))
            fds[count++] = (struct pollfd){inbox->sockets[i].watch.fd, POLLIN, 0};
    return inbox->newcomer.watch.fd >= 0 ||
           syscall(SYS_ppoll, fds, count, &(struct timespec){0}, NULL, 0L) > 0;
}

int ar_inbox_listen(struct ar_inbox *inbox, uint32_t block, int fd)
{
    struct ar_inbox_listener *listener = &inbox->listeners[block % AR_DEVICE_BLOCKS];

    listener->watch = (struct ar_watch){fd, accept_peer};

    const int error = listen(fd, SOMAXCONN) ? errno : ar_progress_watch(&listener->watch, EPOLLIN);
    listener->block = error ? 0 : (uint16_t)block;
    return error;
}

void ar_inbox_init(struct ar_inbox *inbox)
{
    for_each_socket(socket, inbox) socket->watch.fd = -1;
    inbox->newcomer.watch.fd = -1;
    for (size_t i = 0; i < AR_DEVICE_BLOCKS; i++)
        inbox->listeners[i].inbox = inbox;
    inbox->resume.run = resume;
}
