#include "proxy/daemon/clients.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/memfd.h"
#include "base/numa.h"
#include "base/random.h"
#include "base/shortage.h"
#include "base/socket.h"
#include "base/sys.h"
#include "proxy/daemon/connections.h"
#include "proxy/daemon/devices.h"
#include "proxy/daemon/groups.h"
#include "proxy/daemon/inbox.h"
#include "proxy/daemon/manager.h"
#include "proxy/daemon/ports.h"
#include "proxy/daemon/router.h"

#ifndef SO_NETNS_COOKIE
#define SO_NETNS_COOKIE 71
#endif

struct ar_proxy_client *ar_proxy_client_create(int socket)
{
    struct ar_proxy_client *client = calloc(1, sizeof(*client));
    socklen_t size = sizeof(client->netns);

    if (!client) {
        ar_sys_close(socket);
        return NULL;
    }
    client->socket = socket;
    client->bell = -1;
    client->credentials = ar_socket_peer(socket);
    /* An accepted Unix socket belongs to the namespace of the one that connected. */
    getsockopt(socket, SOL_SOCKET, SO_NETNS_COOKIE, &client->netns, &size);
    ar_list_init(&client->node);
    ar_list_init(&client->leaving);
    ar_list_init(&client->active);
    ar_list_init(&client->connected);
    ar_list_init(&client->memberships);
    ar_list_init(&client->established_sessions);
    ar_list_init(&client->unsettled_sessions);
    ar_list_init(&client->ports);
    ar_proxy_account_init(&client->account);
    ar_proxy_inbox_init(&client->inbox);
    return client;
}

/* The first index holds QP0 and QP1, and the last the multicast QP number. */
static uint32_t free_index(const struct ar_proxy *proxy)
{
    uint32_t index;

    do
        index = 1 + (uint32_t)(ar_random() % (AR_PROXY_INDEXES - 2));
    while (proxy->by_index[index]);
    return index;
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
    ar_packet_rings_attach(client->rings, ring_bytes, &client->outbound, &client->inbox.ring);
    client->tables = ar_packet_rings_tables(client->rings, ring_bytes);
    ar_packet_ring_ask_for_bell(&client->outbound);
    return ar_proxy_connections_reserve(client) ? 0 : ENOMEM;
}

static int check_limits(const struct ar_proxy *proxy, struct ar_proxy_reply *reply)
{
    const struct ar_proxy_config *config = &proxy->config;

    if (proxy->client_count >= config->max_clients)
        return ar_proxy_refuse(reply, EUSERS,
                               "it has %u clients, which is its max-clients; raise that",
                               proxy->client_count);
    if ((proxy->client_count + 1) * 2 * config->ring_size > config->max_memory)
        return ar_proxy_refuse(reply, ENOMEM,
                               "the rings of its %u clients fill its max-memory; "
                               "raise that, or lower ring-size",
                               proxy->client_count);
    if (proxy->client_count >= ar_proxy_clients_within(proxy->descriptor_limit))
        return ar_proxy_refuse(reply, EMFILE,
                               "its %u clients use up its %" PRIu64
                               " descriptors; start it with a higher `ulimit -n`",
                               proxy->client_count, proxy->descriptor_limit);
    return 0;
}

int ar_proxy_admit(struct ar_proxy *proxy, struct ar_proxy_client *client, const char *interface,
                   struct ar_proxy_reply *reply, int *fds)
{
    int error = check_limits(proxy, reply);

    if (!error && (error = make_rings(proxy, client, fds)))
        ar_proxy_refuse(reply, error, "it cannot make the rings; in the proxy, %s",
                        ar_shortage(error).text);
    if (error)
        return error;

    ar_proxy_lock_both(proxy);
    if (!(error = ar_proxy_device_open(proxy, interface, &client->device, reply))) {
        client->block = reply->block = free_index(proxy) * AR_DEVICE_BLOCKS;
        proxy->by_index[ar_proxy_index(client)] = client;
        proxy->client_count++;
        client->wire_overflows = proxy->wire_overflows;
    }
    ar_proxy_unlock_both(proxy);
    if (error)
        return error;

    ar_proxy_show_netifs(client);
    reply->ring_bytes = client->outbound.size;
    reply->max_qps = (uint32_t)proxy->config.max_qps;
    proxy->admitted_clients++;
    ar_list_remove(&client->node);
    ar_list_append(&proxy->clients, &client->node);
    ar_log(AR_LOG_DEBUG, "process %d of user %u is a client", client->credentials.pid,
           client->credentials.uid);
    return 0;
}

void ar_proxy_client_begin_leaving(struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    ar_proxy_port_release_all(proxy, client);
    ar_ticket_lock(&proxy->data_lock);
    client->last_position = ar_packet_ring_end(&client->outbound);
    ar_ticket_unlock(&proxy->data_lock);
}

bool ar_proxy_client_drain(struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    ar_ticket_lock(&proxy->data_lock);
    const bool is_drained = ar_proxy_drain(proxy, client, client->last_position);
    ar_ticket_unlock(&proxy->data_lock);
    return is_drained;
}

/* Its ring is shut first, so that it queues no MAD behind its teardowns. */
static void withdraw(struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    ar_proxy_port_release_all(proxy, client);
    ar_ticket_lock(&proxy->data_lock);
    ar_proxy_shut_ring(proxy, client);
    ar_proxy_disconnect_all(client);
    ar_proxy_group_leave_all(proxy, client);
    ar_ticket_unlock(&proxy->data_lock);

    ar_ticket_lock(&proxy->cm_lock);
    ar_proxy_cm_client_lost(proxy, client);
    ar_ticket_lock(&proxy->data_lock);
    proxy->by_index[ar_proxy_index(client)] = NULL;
    proxy->client_count--;
    ar_proxy_device_release(proxy, client->device);
    ar_proxy_unlock_both(proxy);
    ar_log(AR_LOG_DEBUG, "process %d has gone", client->credentials.pid);
}

void ar_proxy_client_destroy(struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    if (client->block)
        withdraw(proxy, client);
    if (client->rings)
        munmap(client->rings, ar_packet_rings_size(client->outbound.size));
    ar_proxy_connections_free(client);
    ar_proxy_inbox_destroy(&client->inbox);
    ar_list_remove(&client->node);
    ar_list_remove(&client->leaving);
    ar_sys_close(client->socket);
    ar_sys_close(client->bell);
    free(client);
}
