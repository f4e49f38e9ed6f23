#include "proxy/daemon/connections.h"

#include "base/sys.h"
#include "proxy/daemon/devices.h"

struct ar_proxy_connection {
    struct ar_list node;
    struct ar_cm_entry by_remote;
    struct ar_proxy_client *client; /* NULL while the QP is not connected */
    uint64_t serial;
    union ibv_gid remote_gid;
    uint32_t remote_qpn;
};

#define ALL_BYTES (AR_NUMBER_SLOTS * sizeof(struct ar_proxy_connection))

/* Only the pages that it uses take memory. */
bool ar_proxy_connections_reserve(struct ar_proxy_client *client)
{
    void *memory =
        mmap(NULL, ALL_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        return false;
    ar_sys_madvise((uintptr_t)memory, ALL_BYTES, MADV_NOHUGEPAGE);
    client->connections = memory;
    return true;
}

void ar_proxy_connections_free(struct ar_proxy_client *client)
{
    if (client->connections)
        munmap(client->connections, ALL_BYTES);
}

/* A client says in its table whom each QP would hear. It can only harm itself with that. */
static struct ar_proxy_client *peer_of_local_qp(const struct ar_proxy *proxy, uint32_t qpn)
{
    const struct ar_proxy_client *owner = ar_proxy_owner(proxy, qpn);

    if (!owner)
        return NULL;

    const struct ar_proxy_peer *peer = &owner->tables->peers[ar_number_slot(qpn)];
    const uint32_t remote_qpn = ar_load_acquire(&peer->qpn);
    return ar_proxy_is_local(proxy, &peer->gid) ? ar_proxy_owner(proxy, remote_qpn) : NULL;
}

/* A remote QP belongs to the first client that connected to it. */
struct ar_proxy_client *ar_proxy_peer_of(struct ar_proxy *proxy, const union ibv_gid *gid,
                                         uint32_t qpn)
{
    const struct ar_proxy_connection *found = NULL;

    if (ar_proxy_is_local(proxy, gid))
        return peer_of_local_qp(proxy, qpn);
    ar_cm_table_for_each(struct ar_proxy_connection, other, &proxy->connections,
                         ar_proxy_key(proxy, gid, qpn), by_remote)
        if (other->remote_qpn == qpn && ar_gid_equal(&other->remote_gid, gid) &&
            (!found || other->serial < found->serial))
            found = other;
    return found ? found->client : NULL;
}

static void end_connection(struct ar_proxy_connection *connection)
{
    connection->client->connection_count--;
    connection->client = NULL;
    ar_list_remove(&connection->node);
    ar_cm_table_remove(&connection->by_remote);
}

bool ar_proxy_disconnect(struct ar_proxy *proxy, struct ar_proxy_client *client, uint32_t qpn)
{
    struct ar_proxy_connection *connection = &client->connections[ar_number_slot(qpn)];

    if (ar_proxy_owner(proxy, qpn) != client)
        return false;
    if (connection->client)
        end_connection(connection);
    return true;
}

bool ar_proxy_connect(struct ar_proxy *proxy, struct ar_proxy_client *client, uint32_t qpn,
                      const union ibv_gid *remote_gid, uint32_t remote_qpn)
{
    struct ar_proxy_connection *connection = &client->connections[ar_number_slot(qpn)];

    if (!ar_proxy_disconnect(proxy, client, qpn) ||
        client->connection_count >= proxy->config.max_qps)
        return false;
    *connection = (struct ar_proxy_connection){.client = client,
                                               .serial = proxy->connections_made++,
                                               .remote_gid = *remote_gid,
                                               .remote_qpn = remote_qpn};
    client->connection_count++;
    ar_list_append(&client->connected, &connection->node);
    ar_cm_table_add(&proxy->connections, &connection->by_remote,
                    ar_proxy_key(proxy, remote_gid, remote_qpn));
    return true;
}

void ar_proxy_disconnect_all(struct ar_proxy_client *client)
{
    ar_list_for_each(struct ar_proxy_connection, connection, &client->connected, node)
        end_connection(connection);
}
