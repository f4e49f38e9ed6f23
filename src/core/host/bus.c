#include "core/host/bus.h"

#include <linux/sockios.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "base/log.h"
#include "base/random.h"
#include "base/sys.h"
#include "base/versions.h"
#include "core/process/progress.h"

#define ACCEPT_PAUSE_NS (200 * AR_MS)

enum {
    NAME_BYTES = 108,
    /* The first block has QPs 0 and 1, and the last has the multicast QP number. */
    USABLE_BLOCKS = AR_BLOCK_COUNT - 2,
};

struct listener {
    struct ar_bus *bus;
    struct ar_watch watch;
    struct ar_task listen_again;
};

struct ar_bus {
    const struct ar_host *host;
    uint32_t block;
    struct listener listeners[AR_DEVICE_BLOCKS];
    struct ar_bus_service *_Atomic services[AR_BUS_SERVICES];
    pthread_mutex_t lock; /* of the list */
    struct ar_list connections;
    _Alignas(max_align_t) char message[AR_BUS_MESSAGE_BYTES]; /* the progress thread's */
};

int ar_host_claim_name(const struct ar_host *host, const char *format, ...)
{
    char name[NAME_BYTES];
    const int used = snprintf(name, sizeof(name), "%s", host->socket_prefix);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(name + used, sizeof(name) - (size_t)used, format, arguments);
    va_end(arguments);
    return ar_socket_bind(name);
}

static bool is_own_user(int fd, pid_t *pid, enum ar_log_level level)
{
    struct ucred credentials = {.uid = (uid_t)-1};
    socklen_t size = sizeof(credentials);

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size);
    *pid = credentials.pid;
    if (credentials.uid != geteuid())
        ar_log(level,
               "process %d belongs to user %d: on one host, only one user's processes can "
               "talk",
               credentials.pid, (int)credentials.uid);
    return credentials.uid == geteuid();
}

/* -1 and errno on failure. */
static int connect_to_block(const struct ar_bus *bus, uint32_t block, bool blocking, pid_t *pid)
{
    char name[NAME_BYTES];

    snprintf(name, sizeof(name), "%s" AR_BUS_SOCKET "%u", bus->host->socket_prefix, block);
    const int fd = ar_socket_connect(name, blocking);
    if (fd < 0 || is_own_user(fd, pid, AR_LOG_ERROR))
        return fd;
    ar_sys_close(fd);
    errno = EACCES;
    return -1;
}

int ar_bus_send(const struct ar_bus_connection *connection, struct ar_bus_header *message,
                size_t size, const int fds[AR_MAX_ATTACHED])
{
    *message = (struct ar_bus_header){connection->service->version, connection->service->id};
    return ar_socket_send(connection->watch.fd, message, size, fds) ? 0 : errno;
}

bool ar_bus_has_unread(const struct ar_bus_connection *connection)
{
    int theirs = 0;
    int ours = 0;

    syscall(SYS_ioctl, connection->watch.fd, SIOCOUTQ, &theirs);
    syscall(SYS_ioctl, connection->watch.fd, SIOCINQ, &ours);
    return theirs || ours;
}

void ar_bus_await_room(struct ar_bus_connection *connection, bool awaits)
{
    ar_progress_watch(&connection->watch, EPOLLIN | (awaits ? EPOLLOUT : 0));
}

static void dispose(struct ar_task *task)
{
    struct ar_bus_connection *connection =
        ar_container_of(task, struct ar_bus_connection, disposal);

    pthread_mutex_lock(&connection->bus->lock);
    ar_list_remove(&connection->node);
    pthread_mutex_unlock(&connection->bus->lock);
    /* Its owner may have called ar_bus_await_room() since the hang-up. */
    ar_progress_unwatch(&connection->watch);
    ar_sys_close(connection->watch.fd);
    free(connection);
}

void ar_bus_release(struct ar_bus_connection *connection)
{
    ar_task_schedule(&connection->disposal, 0);
}

void ar_bus_hang_up(struct ar_bus_connection *connection)
{
    connection->is_hung_up = true;
    ar_progress_unwatch(&connection->watch);
    shutdown(connection->watch.fd, SHUT_RDWR);
    if (connection->owner)
        connection->service->hung_up(connection);
    else
        ar_bus_release(connection);
}

static bool has_our_version(const struct ar_bus_service *service, uint32_t version, pid_t pid)
{
    if (!service->version || version == service->version)
        return true;
    ar_explain("%sprocess %d%s " AR_OTHER_RELEASE, service->complaint[0] ?: "", pid,
               service->complaint[1] ?: "", version, service->version);
    return false;
}

/* False if the connection cannot go on. */
static bool dispatch(struct ar_bus_connection *connection, size_t size, const int *fds)
{
    struct ar_bus *bus = connection->bus;
    struct ar_bus_header *header = (struct ar_bus_header *)bus->message;

    if (!connection->service && header->service < AR_BUS_SERVICES)
        connection->service = bus->services[header->service];

    struct ar_bus_service *service = connection->service;
    if (service && has_our_version(service, header->version, connection->pid))
        return service->receive(connection, header, size, fds);
    if (service)
        header->version = service->version;
    ar_socket_send(connection->watch.fd, header, sizeof(*header), NULL);
    return false;
}

static void serve(struct ar_watch *watch, uint32_t events)
{
    struct ar_bus_connection *connection = ar_container_of(watch, struct ar_bus_connection, watch);
    int fds[AR_MAX_ATTACHED];

    if (connection->is_hung_up)
        return;
    if (events & EPOLLOUT)
        connection->service->has_room(connection);

    const ssize_t size =
        ar_socket_receive(watch->fd, connection->bus->message, AR_BUS_MESSAGE_BYTES, fds);
    /* A peer that died with unread messages causes a reset, ahead of what it had still sent. */
    if (size < 0 && (errno == EAGAIN || errno == ECONNRESET))
        return;
    const bool goes_on =
        size >= (ssize_t)sizeof(struct ar_bus_header) && dispatch(connection, (size_t)size, fds);
    for (size_t i = 0; i < AR_MAX_ATTACHED; i++)
        ar_sys_close(fds[i]);
    if (!goes_on)
        ar_bus_hang_up(connection);
}

/* Takes over the socket. NULL and errno on failure. */
static struct ar_bus_connection *add_connection(struct ar_bus_connection initial)
{
    struct ar_bus_connection *connection = malloc(sizeof(*connection));
    int error = ENOMEM;

    if (connection) {
        *connection = initial;
        connection->watch.ready = serve;
        connection->disposal.run = dispose;
        pthread_mutex_lock(&initial.bus->lock);
        if (!(error = ar_progress_watch(&connection->watch, EPOLLIN)))
            ar_list_append(&initial.bus->connections, &connection->node);
        pthread_mutex_unlock(&initial.bus->lock);
    }
    if (!error)
        return connection;
    free(connection);
    ar_sys_close(initial.watch.fd);
    errno = error;
    return NULL;
}

struct ar_bus_connection *ar_bus_connect(struct ar_bus *bus, struct ar_bus_service *service,
                                         uint32_t block, void *owner)
{
    struct ar_bus_connection initial = {
        .bus = bus, .service = service, .owner = owner, .block = block};

    initial.watch.fd = connect_to_block(bus, block, false, &initial.pid);
    return initial.watch.fd < 0 ? NULL : add_connection(initial);
}

int ar_bus_call(struct ar_bus *bus, struct ar_bus_service *service, uint32_t block,
                struct ar_bus_header *message, size_t size)
{
    struct ar_bus_connection call = {.service = service};
    int fds[AR_MAX_ATTACHED];
    ssize_t received = -1;

    if ((call.watch.fd = connect_to_block(bus, block, true, &call.pid)) < 0)
        return errno;
    if (!ar_bus_send(&call, message, size, NULL))
        received = TEMP_FAILURE_RETRY(ar_socket_receive(call.watch.fd, message, size, fds));
    ar_sys_close(call.watch.fd);
    return received > 0 && has_our_version(service, message->version, call.pid) &&
                   (size_t)received == size
               ? 0
               : ECONNREFUSED;
}

static void accept_peer(struct ar_watch *watch, uint32_t events)
{
    struct listener *listener = ar_container_of(watch, struct listener, watch);
    struct ar_bus_connection initial = {.bus = listener->bus};
    const int fd = ar_own_fd(accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));

    (void)events;
    initial.watch.fd = fd;
    /* Only at level info: the other side logs the error, and may be just `anyrdma stat`. */
    if (fd >= 0 && is_own_user(fd, &initial.pid, AR_LOG_INFO)) {
        add_connection(initial);
    } else if (fd >= 0) {
        ar_sys_close(fd);
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        /* The socket stays ready, so looking again at once would spin. */
        ar_explain("cannot accept a peer, which will wait: %m");
        ar_progress_unwatch(watch);
        ar_task_schedule(&listener->listen_again, ar_now_ns() + ACCEPT_PAUSE_NS);
    }
}

static void listen_again(struct ar_task *task)
{
    ar_progress_watch(&ar_container_of(task, struct listener, listen_again)->watch, EPOLLIN);
}

void ar_bus_add_service(struct ar_bus *bus, struct ar_bus_service *service)
{
    bus->services[service->id] = service;
}

static int claim_block(struct ar_host *host, int *fd, uint32_t *block, uint32_t *max_qps)
{
    const uint32_t first = (uint32_t)(ar_random() % USABLE_BLOCKS);

    if (*block)
        return (*fd = ar_host_claim_name(host, AR_BUS_SOCKET "%u", *block)) < 0 ? errno : 0;
    for (uint32_t i = 0; i < USABLE_BLOCKS; i++) {
        *block = 1 + (first + i) % USABLE_BLOCKS;

        const int error =
            host->ops->assign_block ? host->ops->assign_block(host, block, max_qps) : 0;
        if (error || (*fd = ar_host_claim_name(host, AR_BUS_SOCKET "%u", *block)) >= 0)
            return error;
        if (errno != EADDRINUSE)
            return ar_refuse(errno, "cannot open a Unix socket: %m");
    }
    return ar_refuse(EBUSY, "%u processes on this host use the device, which is the limit",
                     USABLE_BLOCKS);
}

static int listen_for(struct ar_bus *bus, uint32_t block, int fd)
{
    struct listener *listener = &bus->listeners[block % AR_DEVICE_BLOCKS];

    *listener = (struct listener){bus, {fd, accept_peer}, {.run = listen_again}};
    return listen(fd, SOMAXCONN) ? errno : ar_progress_watch(&listener->watch, EPOLLIN);
}

bool ar_bus_add_block(struct ar_bus *bus, struct ar_blocks *blocks)
{
    const uint32_t tries = bus->host->ops->assign_block ? AR_DEVICE_BLOCKS : AR_BLOCK_COUNT;

    for (uint32_t i = 0; i < tries; i++) {
        const uint32_t block =
            (bus->block / AR_DEVICE_BLOCKS * AR_DEVICE_BLOCKS + i) % AR_BLOCK_COUNT;

        if (blocks->at[block % AR_DEVICE_BLOCKS] || block - 1 >= USABLE_BLOCKS)
            continue;

        const int fd = ar_host_claim_name(bus->host, AR_BUS_SOCKET "%u", block);
        if (fd < 0 && errno == EADDRINUSE)
            continue;
        if (fd < 0 || listen_for(bus, block, fd)) {
            ar_sys_close(fd);
            return false;
        }
        blocks->at[block % AR_DEVICE_BLOCKS] = (uint16_t)block;
        return true;
    }
    return false;
}

int ar_bus_open(struct ar_host *host, struct ar_bus **opened, uint32_t *block, uint32_t *max_qps)
{
    int fd = -1;
    int error = claim_block(host, &fd, block, max_qps);
    struct ar_bus *bus = error ? NULL : ar_process_allocate(sizeof(*bus));

    if (bus) {
        bus->host = host;
        bus->block = *block;
        ar_list_init(&bus->connections);
        error = listen_for(bus, *block, fd);
    }
    if (!bus || error) {
        ar_sys_close(fd);
        return error ?: ENOMEM;
    }
    *opened = bus;
    return 0;
}
