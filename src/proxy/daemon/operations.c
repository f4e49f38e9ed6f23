#include "proxy/daemon/operations.h"

#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>

#include "base/options.h"
#include "base/shortage.h"
#include "base/socket.h"
#include "base/sys.h"
#include "proxy/adapter/adapter.h"
#include "proxy/daemon/clients.h"
#include "proxy/daemon/devices.h"
#include "proxy/daemon/requests.h"
#include "proxy/daemon/status.h"
#include "proxy/daemon/teardowns.h"
#include "proxy/daemon/uplink.h"

/* While new connections have to wait, one that has been silent for this long is closed. */
#define SILENCE_NS AR_SECOND
#define CROWDED_MS 5

enum {
    MAX_PENDING = 1024, /* connections that are not clients yet */
};

struct operations {
    struct ar_proxy_daemon *daemon;
    int epoll_fd;
    int address_watch;
    struct ar_list pending;
    uint32_t pending_count;
    struct ar_list leaving;
    uint64_t resume_ns; /* while it accepts no connection, when to try again; otherwise 0 */
};

static bool watch(const struct operations *operations, int fd, void *owner)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = owner};

    return epoll_ctl(operations->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

static void hang_up(struct operations *operations, struct ar_proxy_client *client)
{
    operations->pending_count -= !client->block;
    ar_proxy_client_destroy(&operations->daemon->proxy, client);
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
    ar_proxy_client_begin_leaving(&operations->daemon->proxy, client);
}

static void serve_leaving(struct operations *operations)
{
    ar_list_for_each(struct ar_proxy_client, client, &operations->leaving, leaving)
        if (ar_proxy_client_drain(&operations->daemon->proxy, client))
            hang_up(operations, client);
}

static void set_accepting(struct operations *operations, bool accepts)
{
    int *listen_fd = &operations->daemon->listen_fd;
    struct epoll_event event = {.events = accepts ? EPOLLIN : 0, .data.ptr = listen_fd};

    operations->resume_ns = accepts ? 0 : ar_now_ns() + CROWDED_MS * AR_MS;
    epoll_ctl(operations->epoll_fd, EPOLL_CTL_MOD, *listen_fd, &event);
}

/* Callers must not take the descriptors that answering them needs. A silent one calls again. */
static bool make_room_for_caller(struct operations *operations)
{
    const struct ar_proxy *proxy = &operations->daemon->proxy;
    const uint64_t used = AR_PROXY_OWN_DESCRIPTORS + operations->pending_count +
                          (uint64_t)proxy->client_count * AR_PROXY_CLIENT_DESCRIPTORS;

    if (ar_list_empty(&operations->pending) ||
        (operations->pending_count < MAX_PENDING && used < proxy->descriptor_limit))
        return true;

    struct ar_proxy_client *oldest =
        ar_list_first(&operations->pending, struct ar_proxy_client, node);
    if (ar_now_ns() < oldest->accepted_ns + SILENCE_NS || ar_sys_poll(oldest->socket, POLLIN, 0))
        return false;
    hang_up(operations, oldest);
    return true;
}

static void accept_connection(struct operations *operations)
{
    if (!make_room_for_caller(operations)) {
        set_accepting(operations, false);
        return;
    }

    const int socket =
        accept4(operations->daemon->listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket < 0 && errno != EAGAIN && errno != ECONNABORTED) {
        ar_log(AR_LOG_WARNING, "a client has to wait: %s", ar_shortage(errno).text);
        set_accepting(operations, false);
    }

    struct ar_proxy_client *client = socket < 0 ? NULL : ar_proxy_client_create(socket);
    if (!client)
        return;
    client->accepted_ns = ar_now_ns();
    ar_list_append(&operations->pending, &client->node);
    operations->pending_count++;
    if (!watch(operations, socket, client))
        hang_up(operations, client);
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
    return verb == AR_PROXY_OPEN ? ar_proxy_watch(daemon, client) : 0;
}

static bool send_reply(const struct ar_proxy_client *client, struct ar_proxy_reply *reply,
                       size_t size, const int *fds)
{
    if (ar_socket_send(client->socket, reply, size, reply->error ? NULL : fds))
        return true;
    if (errno != ETOOMANYREFS)
        return false;
    reply->error = ar_proxy_refuse(reply, EMFILE, "in the proxy, %s", ar_shortage(errno).text);
    return ar_socket_send(client->socket, reply, size, NULL);
}

/*
 * Serves one request only, for fairness. A client that reads no replies is dropped. A connection
 * gets descriptors just once, so that none pile up in flight.
 */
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

    const ssize_t reply_size =
        size > 0 ? ar_proxy_answer(&daemon->proxy, client, &request, size, &reply, fds) : -1;
    const int error =
        reply_size > 0 && !reply.error ? complete(daemon, client, request.verb, fds) : 0;
    if (error)
        reply.error = ar_proxy_refuse(&reply, error, "in the proxy, %s", ar_shortage(error).text);
    operations->pending_count -= was_pending && client->block;

    const bool goes_on = reply_size > 0 && send_reply(client, &reply, reply_size, fds) &&
                         !(was_pending && (reply.error || request.verb == AR_PROXY_STATUS));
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
    ar_proxy_devices_refresh(proxy);
    if (proxy->client_count)
        ar_proxy_follow_device(daemon,
                               ar_list_first(&proxy->devices, struct ar_proxy_device, node)->name);
}

static bool watch_adapter(const struct operations *operations, struct ar_adapter *adapter)
{
    return watch(operations, adapter->events_fd, adapter) &&
           watch(operations, anyrdma_port_fd(adapter->hosts.meeting.port), adapter);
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
    if (daemon->adapter && !watch_adapter(&operations, daemon->adapter))
        kill(getpid(), ar_refuse(SIGTERM, "cannot wait for the adapter's events: %m"));
    if (!watch(&operations, daemon->listen_fd, &daemon->listen_fd))
        kill(getpid(), ar_refuse(SIGTERM, "cannot wait for clients: %m"));
    while (!daemon->is_stopping) {
        struct epoll_event event; /* one at a time, since serving it may free another's client */

        serve_leaving(&operations);
        if (operations.resume_ns && ar_now_ns() >= operations.resume_ns)
            set_accepting(&operations, true);

        const bool sleeps =
            ar_list_empty(&operations.leaving) && until_ns && !ar_proxy_spin(daemon, &until_ns);
        const int sleep_ms = operations.resume_ns ? CROWDED_MS : -1;

        self->sleeps += sleeps;
        if (epoll_wait(self->epoll_fd, &event, 1, sleeps ? sleep_ms : 0) < 1 || !event.data.ptr) {
            ar_proxy_spin(daemon, &until_ns);
            continue;
        }
        until_ns = 0;
        if (event.data.ptr == &daemon->listen_fd)
            accept_connection(&operations);
        else if (event.data.ptr == &operations.address_watch)
            follow_addresses(&operations);
        else if (event.data.ptr == daemon->adapter)
            ar_proxy_uplink_follow(daemon);
        else
            serve(&operations, event.data.ptr);
    }
    /* The lock file and the socket are gone by now, and `--stop` waits for this hang-up. */
    ar_list_for_each(struct ar_proxy_client, client, &daemon->proxy.clients, node)
        hang_up(&operations, client);
    ar_proxy_teardowns_finish(&daemon->proxy);
    ar_proxy_uplink_close(daemon);
    ar_list_for_each(struct ar_proxy_client, client, &operations.pending, node)
        hang_up(&operations, client);
}
