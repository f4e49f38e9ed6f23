/* The bus's services and their connections. */
#include "core/host/bus.h"

#include <stdlib.h>

#include "base/sys.h"
#include "base/versions.h"
#include "core/host/bus_inbox.h"
#include "core/host/bus_names.h"

struct ar_bus {
    uint32_t block; /* the first, from which its own connections go */
    struct ar_bus_service *_Atomic services[AR_BUS_SERVICES];
    struct ar_bus_contacts contacts;
    struct ar_inbox inbox;
};

static struct ar_bus *bus_of(const struct ar_bus_contact *contact)
{
    return ar_container_of(contact->all, struct ar_bus, contacts);
}

static int send_message(struct ar_bus_contact *contact, const struct ar_bus_service *service,
                        struct ar_bus_header *message, size_t size, const int *fds,
                        enum ar_bus_effort effort)
{
    *message = (struct ar_bus_header){service->version, service->id};
    return ar_contact_send(contact, (struct ar_bus_route){.kind = AR_ROUTE_MESSAGE},
                           (struct iovec){message, size}, fds, effort);
}

int ar_bus_send(const struct ar_bus_connection *connection, struct ar_bus_header *message,
                size_t size, const int fds[AR_MAX_ATTACHED], enum ar_bus_effort effort)
{
    return connection->is_hung_up
               ? EPIPE
               : send_message(connection->contact, connection->service, message, size, fds, effort);
}

int ar_bus_post(struct ar_bus *bus, const struct ar_bus_service *service, uint32_t block,
                struct ar_bus_header *message, size_t size)
{
    int error = EPIPE;

    /* The block may have a new owner. */
    for (int tries = 0; tries < 2 && error == EPIPE; tries++) {
        struct ar_bus_contact *contact = ar_contact_reach(&bus->contacts, bus->block, block);

        if (!contact)
            return errno;
        error = send_message(contact, service, message, size, NULL, AR_BUS_IF_ROOM);
        ar_contact_put(contact);
    }
    return error;
}

/* NULL and errno on failure. */
static struct ar_bus_connection *need_connection(struct ar_bus_contact *contact,
                                                 struct ar_bus_service *service, bool if_dead)
{
    struct ar_bus_connection **place = &contact->connections[service->id];

    pthread_mutex_lock(&contact->all->lock);
    errno = ECONNREFUSED;
    const bool is_open = if_dead || !contact->is_dead;
    if (is_open && !*place && (*place = malloc(sizeof(**place)))) {
        **place = (struct ar_bus_connection){contact, service, .block = contact->block};
        contact->users++;
    }

    struct ar_bus_connection *connection = is_open ? *place : NULL;
    pthread_mutex_unlock(&contact->all->lock);
    return connection;
}

struct ar_bus_connection *ar_bus_connect(struct ar_bus *bus, struct ar_bus_service *service,
                                         uint32_t block, bool checks)
{
    struct ar_bus_contact *contact = checks ? ar_contact_reach(&bus->contacts, bus->block, block)
                                            : ar_contact_assume(&bus->contacts, bus->block, block);

    if (!contact)
        return NULL;

    struct ar_bus_connection *connection = need_connection(contact, service, false);
    const int error = errno;
    ar_contact_put(contact);
    errno = error;
    return connection;
}

void ar_bus_release(struct ar_bus_connection *connection)
{
    ar_contact_put(connection->contact);
    free(connection);
}

static void hang_up(struct ar_bus_contact *contact, uint32_t service)
{
    pthread_mutex_lock(&contact->all->lock);
    struct ar_bus_connection *connection = contact->connections[service];
    contact->connections[service] = NULL;
    if (connection)
        contact->life = NULL;
    pthread_mutex_unlock(&contact->all->lock);
    if (!connection)
        return;
    connection->is_hung_up = true;
    connection->service->hung_up(connection);
}

static bool bury(struct ar_bus_contact *contact)
{
    const bool is_drained = ar_inbox_drain(&bus_of(contact)->inbox, contact->pid);

    for (uint32_t service = 0; service < AR_BUS_SERVICES && is_drained; service++)
        hang_up(contact, service);
    return is_drained;
}

static struct ar_bus_service *service_of(struct ar_bus *bus, const struct ar_bus_header *header)
{
    return header->service < AR_BUS_SERVICES ? bus->services[header->service] : NULL;
}

static bool has_our_version(const struct ar_bus_service *service, uint32_t version, pid_t pid)
{
    if (!service->version || version == service->version)
        return true;
    ar_explain("%sprocess %d%s " AR_OTHER_RELEASE, service->complaint[0] ?: "", pid,
               service->complaint[1] ?: "", version, service->version);
    return false;
}

/* A bare header refuses a message, or ends a connection. */
static enum ar_bus_verdict dispatch(struct ar_bus_contact *contact, struct ar_bus_header *header,
                                    size_t size, const int *fds)
{
    struct ar_bus_service *service = service_of(bus_of(contact), header);
    const bool is_refusal = size == sizeof(*header);
    const bool is_usable = service && has_our_version(service, header->version, contact->pid);
    struct ar_bus_header refusal = {service ? service->version : header->version, header->service};
    enum ar_bus_verdict verdict = AR_BUS_INVALID;

    if (is_usable && !is_refusal && service->take) {
        service->take(service, header, size);
        verdict = AR_BUS_TAKEN;
    } else if (is_usable && !is_refusal && service->receive) {
        struct ar_bus_connection *connection = need_connection(contact, service, true);

        verdict = connection ? service->receive(connection, header, size, fds) : AR_BUS_LATER;
    }
    if (verdict != AR_BUS_INVALID)
        return verdict;
    if (!is_refusal)
        ar_contact_send(contact, (struct ar_bus_route){.kind = AR_ROUTE_MESSAGE},
                        (struct iovec){&refusal, sizeof(refusal)}, NULL, AR_BUS_SURELY);
    else if (service && service->refused)
        service->refused(service, contact->block);
    if (service)
        hang_up(contact, service->id);
    return AR_BUS_TAKEN;
}

static enum ar_bus_verdict take_routed(struct ar_bus_contact *contact, struct ar_bus_route *route,
                                       size_t size, const int *fds)
{
    struct ar_bus_route reply = {.kind = AR_ROUTE_PONG, .serial = route->serial};

    if (route->to_instance && route->to_instance != contact->all->instance) {
        reply = (struct ar_bus_route){.kind = AR_ROUTE_GONE, .from_instance = route->to_instance};
        if (route->kind != AR_ROUTE_GONE)
            ar_contact_send(contact, reply, (struct iovec){0}, NULL, AR_BUS_IF_ROOM);
    } else if (route->kind == AR_ROUTE_MESSAGE && size >= sizeof(struct ar_bus_header)) {
        return dispatch(contact, (struct ar_bus_header *)(route + 1), size, fds);
    } else if (route->kind == AR_ROUTE_PING && route->serial) {
        ar_contact_send(contact, reply, (struct iovec){0}, NULL, AR_BUS_SURELY);
    } else if (route->kind == AR_ROUTE_PONG) {
        contact->pong_serial = route->serial;
    } else if (route->kind == AR_ROUTE_GONE) {
        ar_contact_mark_dead(contact);
    }
    return AR_BUS_TAKEN;
}

static void take_call(struct ar_bus *bus, const struct ar_inbox_socket *socket,
                      struct ar_bus_header *header, size_t size)
{
    struct ar_bus_service *service = service_of(bus, header);
    const struct ar_bus_call call = {service, socket->watch.fd, socket->block == bus->block};

    /* If the request ends this process, the caller can then tell that it was read. */
    ar_socket_discard(call.socket);
    if (service && service->answer && has_our_version(service, header->version, socket->pid))
        service->answer(&call, header, size);
    else if (service)
        ar_bus_answer(&call, header, sizeof(*header), -1);
    else
        ar_socket_send(call.socket, header, sizeof(*header), NULL);
}

static enum ar_bus_verdict deliver(struct ar_inbox_socket *socket, void *message, size_t size,
                                   const int fds[AR_MAX_ATTACHED])
{
    struct ar_bus *bus = ar_container_of(socket->inbox, struct ar_bus, inbox);
    struct ar_bus_route *route = message;

    /* A holder of an XRC QP may call after it has changed its user; a command may not. */
    if (route->header.service != AR_BUS_ROUTED &&
        (socket->is_admitted || route->header.service != AR_BUS_CONTROL))
        take_call(bus, socket, message, size);
    if (route->header.service != AR_BUS_ROUTED || size < sizeof(*route) ||
        route->to_block != socket->block || route->from_block >= AR_BLOCK_COUNT ||
        !route->from_instance)
        return AR_BUS_INVALID;
    socket->is_routed = true;

    struct ar_bus_contact *contact =
        ar_contact_of_sender(&bus->contacts, route, socket->pid, socket->is_admitted);
    if (!contact)
        return errno == EACCES ? AR_BUS_INVALID : AR_BUS_LATER;

    const enum ar_bus_verdict verdict = take_routed(contact, route, size - sizeof(*route), fds);
    ar_contact_put(contact);
    return verdict;
}

void ar_bus_answer(const struct ar_bus_call *call, struct ar_bus_header *message, size_t size,
                   int fd)
{
    *message = (struct ar_bus_header){call->service->version, call->service->id};
    ar_socket_send(call->socket, message, size, (const int[]){fd, -1});
}

/* EPIPE if the socket was closed before the request was read. */
static int try_call(struct ar_bus *bus, const struct ar_bus_service *service, uint32_t block,
                    struct ar_bus_header *message, size_t size)
{
    const int fd = ar_block_connect(bus->contacts.host, block, true);
    ssize_t received = 0;
    int fds[AR_MAX_ATTACHED];

    if (fd < 0)
        return errno;

    const struct ucred peer = ar_socket_peer(fd);
    int error = ar_contacts_admit(&bus->contacts, peer, AR_LOG_ERROR) ? 0 : EACCES;
    *message = (struct ar_bus_header){service->version, service->id};
    if (!error && !ar_socket_send(fd, message, size, NULL))
        error = errno;
    /* A notice that comes after the request does not stop the reply. */
    while (!error &&
           (received = TEMP_FAILURE_RETRY(ar_socket_receive(fd, message, size, fds))) > 0 &&
           message->service == AR_BUS_ROUTED)
        continue;
    ar_sys_close(fd);
    if (error)
        return error;
    return received > 0 && has_our_version(service, message->version, peer.pid) &&
                   (size_t)received == size
               ? 0
               : ECONNREFUSED;
}

int ar_bus_call(struct ar_bus *bus, struct ar_bus_service *service, uint32_t block,
                struct ar_bus_header *message, size_t size)
{
    enum {
        TRIES = 16
    };
    int error = EPIPE;

    for (int tries = 0; tries < TRIES && error == EPIPE; tries++)
        error = try_call(bus, service, block, message, size);
    return error == EPIPE || error == ECONNRESET ? ECONNREFUSED : error;
}

pid_t ar_bus_pid(const struct ar_bus_connection *connection)
{
    return connection->contact->pid;
}

void ar_bus_show_life(const struct ar_bus_connection *connection, const _Atomic uint32_t *futex)
{
    pthread_mutex_lock(&connection->contact->all->lock);
    connection->contact->life = futex;
    connection->contact->probe_at_ns = ar_now_ns() + AR_BUS_FIRST_RETURN_NS;
    pthread_mutex_unlock(&connection->contact->all->lock);
}

bool ar_bus_has_ended(const struct ar_bus_connection *connection)
{
    return ar_contact_has_ended(connection->contact);
}

/* In this order, since a peer that reads our message then writes its reply. */
bool ar_bus_has_unread(const struct ar_bus_connection *connection)
{
    struct ar_bus_contact *contact = connection->contact;

    return ar_contact_has_unread(contact) ||
           ar_inbox_has_arrivals(&bus_of(contact)->inbox, contact->pid);
}

bool ar_bus_has_arrivals(struct ar_bus *bus)
{
    return ar_inbox_has_arrivals(&bus->inbox, 0);
}

bool ar_bus_free_descriptor(struct ar_bus *bus)
{
    return ar_contacts_free_descriptor(&bus->contacts);
}

void ar_bus_restock(struct ar_bus *bus)
{
    ar_contacts_restock(&bus->contacts);
}

void ar_bus_add_service(struct ar_bus *bus, struct ar_bus_service *service)
{
    bus->services[service->id] = service;
}

bool ar_bus_add_block(struct ar_bus *bus, struct ar_blocks *blocks)
{
    uint32_t block;
    const int fd = ar_block_claim_next(bus->contacts.host, bus->block, blocks, &block);

    if (fd < 0 || ar_inbox_listen(&bus->inbox, block, fd)) {
        ar_sys_close(fd);
        return false;
    }
    blocks->at[block % AR_DEVICE_BLOCKS] = (uint16_t)block;
    return true;
}

int ar_bus_open(struct ar_host *host, struct ar_bus **opened, uint32_t *block, uint32_t *max_qps)
{
    int fd = -1;
    int error = ar_block_claim_first(host, &fd, block, max_qps);
    struct ar_bus *bus = error ? NULL : ar_process_allocate(sizeof(*bus));

    if (bus) {
        bus->block = *block;
        bus->contacts.host = host;
        bus->contacts.bury = bury;
        ar_contacts_init(&bus->contacts);
        bus->inbox.contacts = &bus->contacts;
        bus->inbox.deliver = deliver;
        ar_inbox_init(&bus->inbox);
        error = ar_inbox_listen(&bus->inbox, *block, fd);
    }
    if (!bus || error) {
        ar_sys_close(fd);
        return error ?: ENOMEM;
    }
    ar_bus_restock(bus);
    *opened = bus;
    return 0;
}
