#include "proxy/daemon/requests.h"

#include <errno.h>
#include <stdio.h>

#include "base/options.h"
#include "base/versions.h"
#include "proxy/daemon/clients.h"
#include "proxy/daemon/devices.h"
#include "proxy/daemon/groups.h"
#include "proxy/daemon/ports.h"

static int check_user(const struct ar_proxy *proxy, uid_t user, enum ar_proxy_verb verb,
                      struct ar_proxy_reply *reply)
{
    const struct ar_proxy_users *users = &proxy->config.users;

    if (user == proxy->owner)
        return 0;
    if (verb == AR_PROXY_STATUS || verb == AR_PROXY_STOP)
        return user == 0 ? 0 : ar_proxy_refuse(reply, EPERM, "that is for its owner and root");
    for (size_t i = 0; i < users->count; i++)
        if (users->ids[i] == user)
            return 0;
    return users->count ? ar_proxy_refuse(reply, EACCES, "user %u is not among its users", user)
                        : 0;
}

static int serve_pending(struct ar_proxy *proxy, struct ar_proxy_client *client,
                         const struct ar_proxy_request *request, struct ar_proxy_reply *reply,
                         int *fds)
{
    const char *offered = proxy->config.interface;
    const int error = check_user(proxy, client->credentials.uid, request->verb, reply);
    char name[IF_NAMESIZE];

    if (error || request->verb == AR_PROXY_STATUS || request->verb == AR_PROXY_STOP)
        return error;
    if (request->port != AR_PORT || !memchr(request->interface, 0, sizeof(request->interface)))
        return ar_proxy_refuse(reply, ENODEV, "it has no device of that name and port");
    snprintf(name, sizeof(name), "%s", *request->interface ? request->interface : offered);
    if (strcmp(offered, AR_ALL_INTERFACES) != 0 && strcmp(offered, name) != 0)
        return ar_proxy_refuse(reply, ENODEV, "it serves the interface %s alone", offered);
    if (request->verb == AR_PROXY_READ_NETIFS)
        return ar_proxy_read_device_netifs(proxy, name, &reply->netifs, reply);
    return ar_proxy_admit(proxy, client, name, reply, fds);
}

static int find_route(const struct ar_proxy *proxy, const struct ar_proxy_request *request,
                      struct ar_proxy_reply *reply)
{
    const struct ar_address address = {.sgid = request->source,
                                       .dgid = request->gid,
                                       .ifindex = request->ifindex,
                                       .is_pinned = request->is_pinned};

    return proxy->find_route(&address, &reply->route);
}

static int change_group(struct ar_proxy *proxy, struct ar_proxy_client *client,
                        const struct ar_proxy_request *request, struct ar_proxy_reply *reply)
{
    int error = 0;

    ar_ticket_lock(&proxy->data_lock);
    if (request->verb == AR_PROXY_JOIN)
        error = ar_proxy_group_join(proxy, client, &request->gid, request->ifindex, reply);
    else
        ar_proxy_group_leave(proxy, client, &request->gid, request->ifindex);
    ar_ticket_unlock(&proxy->data_lock);
    return error;
}

static int serve_client(struct ar_proxy *proxy, struct ar_proxy_client *client,
                        const struct ar_proxy_request *request, struct ar_proxy_reply *reply)
{
    switch (request->verb) {
    case AR_PROXY_JOIN:
    case AR_PROXY_LEAVE:
        return change_group(proxy, client, request, reply);
    case AR_PROXY_FIND_ROUTE:
        return find_route(proxy, request, reply);
    case AR_PROXY_CLAIM_PORT:
        return ar_proxy_port_claim(proxy, client, request->bind_key, request->alone, reply);
    case AR_PROXY_RELEASE_PORT:
        ar_proxy_port_release(proxy, client, request->bind_key);
        return 0;
    default:
        return ar_proxy_refuse(reply, EPROTO, "a client cannot make request %u", request->verb);
    }
}

ssize_t ar_proxy_answer(struct ar_proxy *proxy, struct ar_proxy_client *client,
                        const struct ar_proxy_request *request, size_t size,
                        struct ar_proxy_reply *reply, int *fds)
{
    const ssize_t short_size = offsetof(struct ar_proxy_reply, netifs);

    *reply = (struct ar_proxy_reply){.version = ar_versions.proxy};
    if (size >= sizeof(request->version) && request->version != ar_versions.proxy) {
        ar_log(AR_LOG_WARNING, "refused process %d: it " AR_OTHER_RELEASE, client->credentials.pid,
               request->version, ar_versions.proxy);
        reply->error = EPROTO;
        return short_size;
    }
    if (size != sizeof(*request) || (!client->block && request->verb > AR_PROXY_STOP))
        return -1;
    if (client->block) {
        reply->error = serve_client(proxy, client, request, reply);
    } else {
        reply->error = serve_pending(proxy, client, request, reply, fds);
        proxy->refused_clients += reply->error && request->verb == AR_PROXY_OPEN;
    }
    if (*reply->reason)
        ar_log(AR_LOG_WARNING, "refused process %d: %s", client->credentials.pid, reply->reason);
    return request->verb == AR_PROXY_READ_NETIFS ? (ssize_t)sizeof(*reply) : short_size;
}
