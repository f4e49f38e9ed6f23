#include "proxy/daemon/clients.h"

#include <errno.h>
#include <stdlib.h>

#include "base/memfd.h"
#include "base/numa.h"
#include "base/random.h"
#include "base/sys.h"
#include "proxy/daemon/connections.h"
#include "proxy/daemon/devices.h"
#include "proxy/daemon/groups.h"
#include "proxy/daemon/manager.h"
#include "proxy/daemon/ports.h"

#ifndef SO_NETNS_COOKIE
#define SO_NETNS_COOKIE 71
#endif

struct ar_proxy_client *ar_proxy_client_create(int socket)
{
    struct ar_proxy_client *client = calloc(1, sizeof(*client));
    socklen_t size = sizeof(client->credentials);

    if (!client) {
        ar_sys_close(socket);
        return NULL;
    }
    client->socket = socket;
    client->bell = -1;
    client->credentials.uid = (uid_t)-1;
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &client->credentials, &size);
    /* An accepted Unix socket belongs to the namespace of the one that connected. */
    size = sizeof(client->netns);
    getsockopt(socket, SOL_SOCKET, SO_NETNS_COOKIE, &client->netns, &size);
    ar_list_init(&client->node);
    ar_list_init(&client->unpublished);
    ar_list_init(&client->connections);
    ar_list_init(&client->closing);
    ar_list_init(&client->leaving);
    ar_list_init(&client->ports);
    ar_list_init(&client->memberships);
    ar_list_init(&client->sessions);
    return client;
}

/*
 * A client gets as many blocks in a row as a device can have. The first such group holds QP0 and
 * QP1, and the last the multicast QP number.
 */
static uint32_t free_block(const struct ar_proxy *proxy)
{
    uint32_t block;

    do
        block = AR_DEVICE_BLOCKS *
                (1 + (uint32_t)(ar_random() % (AR_BLOCK_COUNT / AR_DEVICE_BLOCKS - 2)));
    while (proxy->by_block[block]);
    return block;
}

/* The bell is a socket, since a client could fill an eventfd and so block the proxy's write. */
static int make_rings(const struct ar_proxy *proxy, struct ar_proxy_client *client, int *fds)
{
    const uint32_t ring_bytes = (uint32_t)proxy->config.ring_size;
    const size_t size = ar_packet_rings_size(ring_bytes);
    int bells[2];

    if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, bells))
        return errno;
    client->bell = bells[0];
    fds[AR_PROXY_FD_BELL] = bells[1];
    fds[AR_PROXY_FD_FILE] = ar_memfd_create("anyrdma-rings", size);
    if (fds[AR_PROXY_FD_FILE] < 0 ||
        !(client->rings = ar_memfd_map(fds[AR_PROXY_FD_FILE], size, true)))
        return errno;
    if (proxy->ring_node >= 0 && ar_numa_bind(client->rings, size, proxy->ring_node, false))
        ar_log(AR_LOG_WARNING, "cannot put rings on node %d: %m", proxy->ring_node);
    ar_packet_rings_attach(client->rings, ring_bytes, &client->outbound, &client->inbound);
    ar_packet_ring_ask_for_bell(&client->outbound);
    return 0;
}

static int check_limits(const struct ar_proxy *proxy, struct ar_proxy_reply *reply)
{
    const struct ar_proxy_config *config = &proxy->config;

    if (proxy->client_count >= config->max_clients)
        return ar_proxy_refuse(reply, EUSERS, "it has %u clients, which is its max-clients",
                               proxy->client_count);
    if ((proxy->client_count + 1) * 2 * config->ring_size > config->max_memory)
        return ar_proxy_refuse(reply, ENOMEM, "the rings of its %u clients fill its max-memory",
                               proxy->client_count);
    return 0;
}

int ar_proxy_admit(struct ar_proxy *proxy, struct ar_proxy_client *client, const char *interface,
                   struct ar_proxy_reply *reply, int *fds)
{
    int error = check_limits(proxy, reply);

    if (!error)
        error = ar_proxy_device_open(proxy, interface, &client->device, reply);
    if (!error && (error = make_rings(proxy, client, fds)))
        ar_proxy_refuse(reply, error, "it cannot make the rings: %s", strerror(error));
    if (error)
        return error;

    client->block = reply->block = free_block(proxy);
    reply->ring_bytes = client->outbound.size;
    reply->max_qps = (uint32_t)proxy->config.max_qps;
    for (uint32_t i = 0; i < AR_DEVICE_BLOCKS; i++)
        proxy->by_block[client->block + i] = client;
    proxy->client_count++;
    proxy->admitted_clients++;
    ar_list_remove(&client->node);
    ar_list_append(&proxy->clients, &client->node);
    ar_log(AR_LOG_DEBUG, "process %d of user %u is a client", client->credentials.pid,
           client->credentials.uid);
    return 0;
}

void ar_proxy_client_destroy(struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    if (client->block) {
        ar_proxy_port_release_all(client);
        ar_proxy_cm_client_lost(proxy, client);
        ar_proxy_disconnect_all(client);
        ar_proxy_group_leave_all(proxy, client);
        for (uint32_t i = 0; i < AR_DEVICE_BLOCKS; i++)
            proxy->by_block[client->block + i] = NULL;
        proxy->client_count--;
        ar_log(AR_LOG_DEBUG, "process %d has gone", client->credentials.pid);
    }
    if (client->device)
        ar_proxy_device_release(proxy, client->device);
    if (client->rings)
        munmap(client->rings, ar_packet_rings_size(client->outbound.size));
    ar_list_remove(&client->node);
    ar_list_remove(&client->leaving);
    ar_sys_close(client->socket);
    ar_sys_close(client->bell);
    free(client);
}
