#include "proxy/daemon/operations.h"

#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>

#include "base/options.h"
#include "base/socket.h"
#include "base/sys.h"
#include "proxy/daemon/clients.h"
#include "proxy/daemon/devices.h"
#include "proxy/daemon/ports.h"
#include "proxy/daemon/requests.h"
#include "proxy/daemon/router.h"
#include "proxy/daemon/status.h"

enum {
    /* Connections that are not clients yet. Past this, the oldest is closed. */
    MAX_PENDING = 1024,
};

struct operations {
    struct ar_proxy_daemon *daemon;
    int epoll_fd;
    int address_watch;
    struct ar_list pending;
    uint32_t pending_count;
    struct ar_list leaving;
};

static bool watch(const struct operations *operations, int fd, void *owner)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = owner};

    return epoll_ctl(operations->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

static void hang_up(struct operations *operations, struct ar_proxy_client *client)
{
    operations->pending_count -= !client->block;
    ar_proxy_lock(operations->daemon);
    ar_proxy_client_destroy(&operations->daemon->proxy, client);
    ar_proxy_unlock(operations->daemon);
}

/* A leaving client's ring is drained burst by burst, so that a full one delays no other client. */
static void begin_leaving(struct operations *operations, struct ar_proxy_client *client)
{
    if (!client->block) {
        hang_up(operations, client);
        return;
    }
    epoll_ctl(operations->epoll_fd, EPOLL_CTL_DEL, client->socket, NULL);
    ar_list_append(&operations->leaving, &client->leaving);
    ar_proxy_lock(operations->daemon);
    client->last_position = ar_packet_ring_end(&client->outbound);
    ar_proxy_port_release_all(client);
    ar_proxy_unlock(operations->daemon);
}

static void serve_leaving(struct operations *operations)
{
    struct ar_proxy *proxy = &operations->daemon->proxy;

    ar_list_for_each(struct ar_proxy_client, client, &operations->leaving, leaving) {
        ar_proxy_lock(operations->daemon);
        if (ar_proxy_drain(proxy, client, client->last_position))
            ar_proxy_client_destroy(proxy, client);
        ar_proxy_unlock(operations->daemon);
    }
}

static void accept_connection(struct operations *operations)
{
    const int socket =
        accept4(operations->daemon->listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (socket < 0 && errno != EAGAIN && errno != ECONNABORTED) {
        ar_log(AR_LOG_WARNING, "a client has to wait: %m");
        ar_sys_sleep(10 * AR_MS);
    }

    struct ar_proxy_client *client = socket < 0 ? NULL : ar_proxy_client_create(socket);
    if (!client)
        return;
    ar_list_append(&operations->pending, &client->node);
    operations->pending_count++;
    if (!watch(operations, socket, client))
        hang_up(operations, client);
    else if (operations->pending_count > MAX_PENDING)
        hang_up(operations, ar_list_first(&operations->pending, struct ar_proxy_client, node));
}

/* Moves the threads before the first client's rings are made, so that those are on their node. */
static void place_for_first_client(struct ar_proxy_daemon *daemon,
                                   const struct ar_proxy_request *request)
{
    const char *offered = daemon->proxy.config.interface;
    char name[IF_NAMESIZE];

    snprintf(name, sizeof(name), "%.*s", IF_NAMESIZE - 1, request->interface);
    ar_proxy_follow_device(
        daemon, strcmp(offered, AR_ALL_INTERFACES) == 0 && if_nametoindex(name) ? name : offered);
}

/* The part of a granted request that needs the threads. Returns 0 or an errno value. */
static int complete(struct ar_proxy_daemon *daemon, const struct ar_proxy_client *client,
                    enum ar_proxy_verb verb, int *fds)
{
    if (verb == AR_PROXY_STATUS)
        return (fds[AR_PROXY_FD_FILE] = ar_proxy_status_file(daemon)) < 0 ? ENOMEM : 0;
    if (verb == AR_PROXY_STOP)
        kill(getpid(), SIGTERM);
    if (verb != AR_PROXY_OPEN)
        return 0;

    const int error = ar_proxy_watch(daemon, daemon->proxy.wire->fd, false);
    return error ? error : ar_proxy_watch(daemon, client->bell, true);
}

/* Serves one request only, for fairness. A client that reads no replies is dropped. */
static void serve(struct operations *operations, struct ar_proxy_client *client)
{
    struct ar_proxy_daemon *daemon = operations->daemon;
    struct ar_proxy_request request = {0};
    struct ar_proxy_reply reply;
    int fds[AR_MAX_ATTACHED] = {-1, -1};
    const ssize_t size = recv(client->socket, &request, sizeof(request), MSG_TRUNC);
    const bool was_pending = !client->block;

    /* ECONNRESET comes before the requests that are still queued, so it is not the end yet. */
    if (size < 0 && (errno == EAGAIN || errno == ECONNRESET))
        return;
    if (size > 0 && request.verb == AR_PROXY_OPEN && !daemon->proxy.client_count)
        place_for_first_client(daemon, &request);

    ar_proxy_lock(daemon);
    const ssize_t reply_size =
        size > 0 ? ar_proxy_answer(&daemon->proxy, client, &request, size, &reply, fds) : -1;
    if (reply_size > 0 && !reply.error)
        reply.error = complete(daemon, client, request.verb, fds);
    ar_proxy_unlock(daemon);
    operations->pending_count -= was_pending && client->block;

    const bool goes_on =
        reply_size == 0 ||
        (reply_size > 0 && ar_socket_send(client->socket, &reply, reply_size, fds) &&
         !(was_pending && reply.error));
    for (size_t i = 0; i < AR_MAX_ATTACHED; i++)
        ar_sys_close(fds[i]);
    if (!goes_on)
        begin_leaving(operations, client);
}

static void follow_addresses(const struct operations *operations)
{
    struct ar_proxy_daemon *daemon = operations->daemon;
    struct ar_proxy *proxy = &daemon->proxy;

    ar_netifs_acknowledge(operations->address_watch);
    ar_proxy_lock(daemon);
    ar_proxy_devices_refresh(proxy);
    ar_proxy_unlock(daemon);
    if (proxy->client_count)
        ar_proxy_follow_device(daemon,
                               ar_list_first(&proxy->devices, struct ar_proxy_device, node)->name);
}

/* Only this thread adds and removes clients and devices, so it may read their lists unlocked. */
void ar_proxy_operate(struct ar_proxy_daemon *daemon)
{
    struct ar_proxy_thread *self = &daemon->threads[AR_PROXY_OPERATIONS];
    struct operations operations = {
        .daemon = daemon,
        .epoll_fd = self->epoll_fd,
        .address_watch = ar_netifs_watch(),
        .pending = AR_LIST_INIT(operations.pending),
        .leaving = AR_LIST_INIT(operations.leaving),
    };
    uint64_t until_ns = 0;

    if (!watch(&operations, operations.address_watch, &operations.address_watch))
        ar_log(AR_LOG_WARNING, "cannot follow changes of the host's addresses");
    if (!watch(&operations, daemon->listen_fd, &daemon->listen_fd))
        kill(getpid(), ar_refuse(SIGTERM, "cannot wait for clients: %m"));
    while (!daemon->is_stopping) {
        struct epoll_event event; /* one at a time, since serving it may free another's client */

        serve_leaving(&operations);

        const bool sleeps =
            ar_list_empty(&operations.leaving) && until_ns && !ar_proxy_spin(daemon, &until_ns);

        self->sleeps += sleeps;
        if (epoll_wait(self->epoll_fd, &event, 1, sleeps ? -1 : 0) < 1 || !event.data.ptr) {
            ar_proxy_spin(daemon, &until_ns);
            continue;
        }
        until_ns = 0;
        if (event.data.ptr == &daemon->listen_fd)
            accept_connection(&operations);
        else if (event.data.ptr == &operations.address_watch)
            follow_addresses(&operations);
        else
            serve(&operations, event.data.ptr);
    }
    /* The lock file and the socket are gone by now, and `--stop` waits for this hang-up. */
    ar_list_for_each(struct ar_proxy_client, client, &daemon->proxy.clients, node)
        hang_up(&operations, client);
    ar_list_for_each(struct ar_proxy_client, client, &operations.pending, node)
        hang_up(&operations, client);
}
