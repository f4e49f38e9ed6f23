#include "proxy/daemon/connections.h"

#include <errno.h>
#include <stdlib.h>

#include "proxy/daemon/devices.h"

struct connection {
    struct ar_list node;
    struct ar_cm_entry by_qpn;
    struct ar_cm_entry by_remote;
    struct ar_proxy_client *client;
    union ibv_gid remote_gid;
    uint32_t remote_qpn;
    uint32_t end; /* once it is closing: the position in the ring after its last packet */
};

static uint64_t qpn_key(const struct ar_proxy *proxy, uint32_t qpn)
{
    return qpn ^ proxy->hash_seed;
}

static struct connection *find_connection(struct ar_proxy *proxy, uint32_t qpn)
{
    struct ar_cm_entry *entry = ar_cm_table_find(&proxy->connections_by_qpn, qpn_key(proxy, qpn));

    return entry ? ar_container_of(entry, struct connection, by_qpn) : NULL;
}

static void free_connection(struct connection *connection)
{
    if (connection->by_qpn.link)
        connection->client->connection_count--;
    else
        connection->client->closing_count--;
    ar_list_remove(&connection->node);
    ar_cm_table_remove(&connection->by_qpn);
    ar_cm_table_remove(&connection->by_remote);
    free(connection);
}

/* A local QP has told us its peer. A remote QP belongs to the first client that connected to it. */
struct ar_proxy_client *ar_proxy_peer_of(struct ar_proxy *proxy, const union ibv_gid *gid,
                                         uint32_t qpn)
{
    const struct connection *found = NULL;

    if (ar_proxy_is_local(proxy, gid)) {
        found = find_connection(proxy, qpn);
        return found && ar_proxy_is_local(proxy, &found->remote_gid)
                   ? ar_proxy_owner(proxy, found->remote_qpn)
                   : NULL;
    }
    ar_cm_table_for_each(struct connection, older, &proxy->connections_by_remote,
                         ar_proxy_key(proxy, gid, qpn), by_remote)
        if (older->remote_qpn == qpn && ar_gid_equal(&older->remote_gid, gid))
            found = older;
    return found ? found->client : NULL;
}

int ar_proxy_connect(struct ar_proxy *proxy, struct ar_proxy_client *client,
                     const struct ar_proxy_request *request, struct ar_proxy_reply *reply)
{
    if (request->qpn / AR_NUMBER_SLOTS != client->block / AR_DEVICE_BLOCKS ||
        find_connection(proxy, request->qpn))
        return ar_proxy_refuse(reply, EINVAL, "QP %#x is not this client's to connect",
                               request->qpn);
    if (client->connection_count >= proxy->config.max_qps)
        return ar_proxy_refuse(reply, ENOMEM, "this client has %u QPs, which is its max-qps",
                               client->connection_count);

    struct connection *connection = malloc(sizeof(*connection));
    if (!connection)
        return ar_proxy_refuse(reply, ENOMEM, "it is out of memory");
    *connection = (struct connection){
        .client = client, .remote_gid = request->gid, .remote_qpn = request->remote_qpn};
    client->connection_count++;
    ar_list_append(&client->connections, &connection->node);
    ar_cm_table_add(&proxy->connections_by_qpn, &connection->by_qpn, qpn_key(proxy, request->qpn));
    ar_cm_table_add(&proxy->connections_by_remote, &connection->by_remote,
                    ar_proxy_key(proxy, &request->gid, request->remote_qpn));
    return 0;
}

void ar_proxy_disconnect(struct ar_proxy *proxy, struct ar_proxy_client *client, uint32_t qpn)
{
    struct connection *connection = find_connection(proxy, qpn);

    if (!connection || connection->client != client)
        return;
    /* Its last acknowledgement may still be in the ring. */
    connection->end = ar_packet_ring_end(&client->outbound);
    if (connection->end == client->outbound.position ||
        client->closing_count >= proxy->config.max_qps) {
        free_connection(connection);
        return;
    }
    client->connection_count--;
    client->closing_count++;
    ar_cm_table_remove(&connection->by_qpn);
    ar_list_remove(&connection->node);
    ar_list_append(&client->closing, &connection->node);
}

void ar_proxy_disconnect_finished(struct ar_proxy_client *client)
{
    ar_list_for_each(struct connection, connection, &client->closing, node) {
        if (!ar_packet_ring_has_passed(&client->outbound, connection->end))
            return;
        free_connection(connection);
    }
}

void ar_proxy_disconnect_all(struct ar_proxy_client *client)
{
    ar_list_splice(&client->connections, &client->closing);
    ar_list_for_each(struct connection, connection, &client->connections, node)
        free_connection(connection);
}
