#include "proxy/daemon/ports.h"

#include <errno.h>
#include <stdlib.h>

#include "cm/protocol/bind_key.h"

struct claim {
    struct ar_list node;
    struct ar_cm_entry by_port;
    struct ar_proxy_client *client;
    uint64_t bind_key;
};

static uint64_t port_key(const struct ar_proxy *proxy, uint64_t bind_key)
{
    return bind_key >> AR_CM_PORT_SHIFT ^ proxy->hash_seed;
}

/* The client itself checks its claims against each other. */
static int add_claim(struct ar_proxy *proxy, struct ar_proxy_client *client, uint64_t bind_key,
                     bool alone, struct ar_proxy_reply *reply)
{
    bool is_port_claimed = false;
    bool is_repeated = false;

    ar_cm_table_for_each(struct claim, other, &proxy->ports, port_key(proxy, bind_key), by_port) {
        const int error = ar_cm_bind_key_clash(bind_key, other->bind_key, alone);

        if (error && other->client != client)
            return error;
        is_port_claimed = true;
        is_repeated |= other->client == client && other->bind_key == bind_key;
    }
    if (is_repeated)
        return 0;
    /* One more is allowed on a claimed port: a client takes a new claim before it drops the old. */
    if (client->port_count >= proxy->config.max_ports + is_port_claimed)
        return ar_proxy_refuse(reply, ENOMEM,
                               "this client has %u ports, which is its max-ports; raise that",
                               client->port_count);

    struct claim *claim = malloc(sizeof(*claim));
    if (!claim)
        return ar_proxy_refuse(reply, ENOMEM, "it is out of memory");
    *claim = (struct claim){.client = client, .bind_key = bind_key};
    client->port_count++;
    ar_list_append(&client->ports, &claim->node);
    ar_cm_table_add(&proxy->ports, &claim->by_port, port_key(proxy, bind_key));
    return 0;
}

int ar_proxy_port_claim(struct ar_proxy *proxy, struct ar_proxy_client *client, uint64_t bind_key,
                        bool alone, struct ar_proxy_reply *reply)
{
    pthread_mutex_lock(&proxy->ports_lock);
    const int error = add_claim(proxy, client, bind_key, alone, reply);
    const bool is_awaited = !error && proxy->has_missed_listener;
    proxy->has_missed_listener &= !is_awaited;
    pthread_mutex_unlock(&proxy->ports_lock);
    if (is_awaited) {
        proxy->has_new_port = true;
        ar_proxy_wake_manager(proxy);
    }
    return error;
}

static void free_claim(struct claim *claim)
{
    claim->client->port_count--;
    ar_list_remove(&claim->node);
    ar_cm_table_remove(&claim->by_port);
    free(claim);
}

void ar_proxy_port_release(struct ar_proxy *proxy, struct ar_proxy_client *client,
                           uint64_t bind_key)
{
    pthread_mutex_lock(&proxy->ports_lock);
    ar_cm_table_for_each(struct claim, claim, &proxy->ports, port_key(proxy, bind_key), by_port) {
        if (claim->client == client && claim->bind_key == bind_key) {
            free_claim(claim);
            break;
        }
    }
    pthread_mutex_unlock(&proxy->ports_lock);
}

void ar_proxy_port_release_all(struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    pthread_mutex_lock(&proxy->ports_lock);
    ar_list_for_each(struct claim, claim, &client->ports, node)
        free_claim(claim);
    pthread_mutex_unlock(&proxy->ports_lock);
}

struct ar_proxy_client *ar_proxy_listener(struct ar_proxy *proxy,
                                          const struct ar_cm_address *address)
{
    const uint64_t bind_key = ar_cm_bind_key(address, true, AR_CM_USE_LISTENING, AR_CM_NOBODY);
    struct ar_proxy_client *listener = NULL;

    pthread_mutex_lock(&proxy->ports_lock);
    ar_cm_table_for_each(struct claim, claim, &proxy->ports, port_key(proxy, bind_key), by_port)
        if (!listener && ar_cm_bind_key_listens(claim->bind_key, address))
            listener = claim->client;
    proxy->has_missed_listener |= !listener;
    pthread_mutex_unlock(&proxy->ports_lock);
    return listener;
}
