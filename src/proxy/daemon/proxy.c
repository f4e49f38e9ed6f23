#include "proxy/daemon/proxy.h"

#include <stdarg.h>
#include <unistd.h>

#include "base/random.h"

void ar_proxy_init(struct ar_proxy *proxy, const struct ar_proxy_config *config)
{
    memset(proxy, 0, sizeof(*proxy));
    proxy->config = *config;
    proxy->owner = geteuid();
    proxy->hash_seed = ar_random();
    proxy->ring_node = -1;
    proxy->open_wire = ar_udp_open;
    proxy->read_netifs = ar_netifs_read;
    proxy->find_route = ar_netifs_find_route;
    ar_list_init(&proxy->devices);
    ar_list_init(&proxy->clients);
    ar_list_init(&proxy->unpublished);
    ar_list_init(&proxy->mads);
    ar_list_init(&proxy->early_requests);
}

int ar_proxy_refuse(struct ar_proxy_reply *reply, int error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reply->reason, sizeof(reply->reason), format, arguments);
    va_end(arguments);
    return error;
}

void ar_proxy_deliver(struct ar_proxy *proxy, struct ar_proxy_client *client,
                      const struct ar_address *address, const struct ar_frame *frame)
{
    uint64_t *counters = client->account.counters;

    if (!ar_packet_ring_put(&client->inbound, address, frame)) {
        counters[AR_PROXY_OVERFLOWED_PACKETS]++;
        return;
    }
    counters[AR_PROXY_RECEIVED_PACKETS]++;
    counters[AR_PROXY_RECEIVED_BYTES] += ar_frame_length(frame);
    if (ar_list_empty(&client->unpublished))
        ar_list_append(&proxy->unpublished, &client->unpublished);
}

void ar_proxy_publish(struct ar_proxy *proxy)
{
    ar_list_for_each(struct ar_proxy_client, client, &proxy->unpublished, unpublished) {
        ar_list_remove(&client->unpublished);
        ar_packet_ring_publish(&client->inbound, client->bell);
    }
}

void ar_proxy_transmit(struct ar_proxy *proxy, const struct ar_address *address,
                       const struct ar_frame *frames, size_t count)
{
    uint64_t *counters = proxy->wire_account.counters;

    proxy->wire->send(proxy->wire, address, frames, count);
    counters[AR_PROXY_SENT_PACKETS] += count;
    for (size_t i = 0; i < count; i++)
        counters[AR_PROXY_SENT_BYTES] += ar_frame_length(&frames[i]);
}
