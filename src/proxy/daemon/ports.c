#include "proxy/daemon/ports.h"

#include <errno.h>
#include <stdlib.h>

#include "cm/protocol/bind_key.h"

struct claim {
    struct ar_list node;
    struct ar_cm_entry by_port;
    struct ar_proxy_client *client;
    uint64_t position;
};

static uint64_t port_key(const struct ar_proxy *proxy, uint64_t position)
{
    return position >> AR_CM_PORT_SHIFT ^ proxy->hash_seed;
}

static struct claim *to_claim(struct ar_cm_entry *entry)
{
    return entry ? ar_container_of(entry, struct claim, by_port) : NULL;
}

static struct claim *first_claim(struct ar_proxy *proxy, uint64_t position)
{
    return to_claim(ar_cm_table_find(&proxy->ports, port_key(proxy, position)));
}

static struct claim *next_claim(const struct claim *claim)
{
    return to_claim(ar_cm_table_next(&claim->by_port));
}

static struct claim *find_claim(struct ar_proxy *proxy, const struct ar_proxy_client *client,
                                uint64_t position)
{
    struct claim *claim = first_claim(proxy, position);

    while (claim && (claim->client != client || claim->position != position))
        claim = next_claim(claim);
    return claim;
}

/* The client itself checks its claims against each other. */
int ar_proxy_port_claim(struct ar_proxy *proxy, struct ar_proxy_client *client, uint64_t position,
                        bool alone, struct ar_proxy_reply *reply)
{
    for (struct claim *other = first_claim(proxy, position); other; other = next_claim(other)) {
        const int error = alone ? EADDRINUSE : ar_cm_bind_key_clash(position, other->position);

        if (error && other->client != client)
            return error;
    }
    if (find_claim(proxy, client, position))
        return 0;
    /* One more is allowed on a claimed port: a client takes a new claim before it drops the old. */
    if (client->port_count >= proxy->config.max_ports + (first_claim(proxy, position) != NULL))
        return ar_proxy_refuse(reply, ENOMEM, "this client has %u ports, which is its max-ports",
                               client->port_count);

    struct claim *claim = malloc(sizeof(*claim));
    if (!claim)
        return ar_proxy_refuse(reply, ENOMEM, "it is out of memory");
    *claim = (struct claim){.client = client, .position = position};
    client->port_count++;
    ar_list_append(&client->ports, &claim->node);
    ar_cm_table_add(&proxy->ports, &claim->by_port, port_key(proxy, position));
    return 0;
}

static void free_claim(struct claim *claim)
{
    claim->client->port_count--;
    ar_list_remove(&claim->node);
    ar_cm_table_remove(&claim->by_port);
    free(claim);
}

void ar_proxy_port_release(struct ar_proxy *proxy, struct ar_proxy_client *client,
                           uint64_t position)
{
    struct claim *claim = find_claim(proxy, client, position);

    if (claim)
        free_claim(claim);
}

void ar_proxy_port_release_all(struct ar_proxy_client *client)
{
    ar_list_for_each(struct claim, claim, &client->ports, node)
        free_claim(claim);
}

struct ar_proxy_client *ar_proxy_listener(struct ar_proxy *proxy,
                                          const struct ar_cm_address *address)
{
    struct claim *claim =
        first_claim(proxy, ar_cm_bind_key(address, true, AR_CM_USE_LISTENING, AR_CM_NOBODY));

    while (claim && !ar_cm_bind_key_listens(claim->position, address))
        claim = next_claim(claim);
    return claim ? claim->client : NULL;
}
