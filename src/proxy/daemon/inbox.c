#include "proxy/daemon/inbox.h"

enum {
    /* More than all a client's connections can need. One that sends but never reads could ask for
     * any number. */
    MAX_NEEDED_MADS = 8 * AR_NUMBER_SLOTS,
};

void ar_proxy_inbox_init(struct ar_proxy_inbox *inbox)
{
    pthread_mutex_init(&inbox->lock, NULL);
    ar_backlog_init(&inbox->backlog);
}

void ar_proxy_inbox_destroy(struct ar_proxy_inbox *inbox)
{
    ar_backlog_clear(&inbox->backlog);
    pthread_mutex_destroy(&inbox->lock);
}

static void flush(struct ar_proxy_inbox *inbox)
{
    ar_backlog_flush(&inbox->backlog, &inbox->ring, &inbox->has_backlog);
}

static void publish_and_unlock(struct ar_proxy_client *client)
{
    flush(&client->inbox);

    const bool wants_bell = ar_packet_ring_publish(&client->inbox.ring);
    pthread_mutex_unlock(&client->inbox.lock);
    if (wants_bell)
        ar_bell_ring(client->bell);
}

void ar_proxy_inbox_alert(struct ar_proxy_client *client)
{
    pthread_mutex_lock(&client->inbox.lock);
    publish_and_unlock(client);
}

void ar_proxy_inbox_flush(struct ar_proxy_client *client)
{
    if (ar_unlikely(client->inbox.has_backlog))
        ar_proxy_inbox_alert(client);
}

void ar_proxy_publish(struct ar_proxy *proxy)
{
    if (proxy->unpublished)
        publish_and_unlock(proxy->unpublished);
    proxy->unpublished = NULL;
}

static void note_loss(struct ar_proxy_client *client, uint32_t index)
{
    client->losses[index / 64] |= UINT64_C(1) << index % 64;
}

static bool take_loss(struct ar_proxy_client *client, uint32_t index)
{
    const uint64_t bit = client->losses[index / 64] & UINT64_C(1) << index % 64;

    client->losses[index / 64] &= ~bit;
    return bit;
}

/* Nothing overtakes a kept MAD, or a stream of packets could keep it out for ever. */
static bool put(struct ar_proxy *proxy, struct ar_proxy_client *client,
                enum ar_proxy_record_kind kind, const struct ar_address *address,
                const struct ar_frame *frame)
{
    struct ar_proxy_inbox *inbox = &client->inbox;

    if (proxy->unpublished != client) {
        ar_proxy_publish(proxy);
        pthread_mutex_lock(&inbox->lock);
        proxy->unpublished = client;
        flush(inbox);
    }
    return !inbox->backlog.count && ar_packet_ring_put(&inbox->ring, kind, address, frame);
}

/* With the inbox's lock. */
static void count_received(struct ar_proxy_client *client, const struct ar_frame *frame)
{
    ar_add_relaxed(&client->account.counters[AR_PROXY_RECEIVED_PACKETS], 1);
    ar_add_relaxed(&client->account.counters[AR_PROXY_RECEIVED_BYTES], ar_frame_length(frame));
}

/* Whose packets the socket has lost is unknown. Each client is told as it next deals with the wire.
 */
static void tell_of_overflows(const struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    if (ar_likely(client->wire_overflows == proxy->wire_overflows))
        return;
    client->wire_overflows = proxy->wire_overflows;
    client->rings->wire_losses++;
}

void ar_proxy_deliver(struct ar_proxy *proxy, struct ar_proxy_client *sender,
                      struct ar_proxy_client *client, const struct ar_address *address,
                      const struct ar_frame *frame)
{
    if (!sender)
        tell_of_overflows(proxy, client);
    if (put(proxy, client, AR_PROXY_PACKET, address, frame)) {
        count_received(client, frame);
        return;
    }
    client->account.counters[AR_PROXY_OVERFLOWED_PACKETS]++;
    if (!sender) {
        client->rings->wire_losses++;
        return;
    }
    /* It may have been a request of the one, or a reply to the other. */
    note_loss(client, ar_proxy_index(sender));
    note_loss(sender, ar_proxy_index(client));
}

bool ar_proxy_pass_echo(struct ar_proxy *proxy, struct ar_proxy_client *sender,
                        enum ar_proxy_record_kind kind, struct ar_proxy_notice notice)
{
    static const struct ar_address nowhere;
    const struct ar_frame frame = ar_notice_frame(&notice);

    if (notice.index >= AR_PROXY_INDEXES)
        return false;

    struct ar_proxy_client *client = proxy->by_index[notice.index];
    if (client) {
        notice.index = ar_proxy_index(sender);
    } else if (kind == AR_PROXY_ECHO) {
        client = sender;
        kind = AR_PROXY_ECHO_REPLY;
        tell_of_overflows(proxy, client);
    } else {
        return true;
    }
    if (kind == AR_PROXY_ECHO_REPLY)
        notice.has_lost |= take_loss(client, notice.index);
    if (!put(proxy, client, kind, &nowhere, &frame) && notice.has_lost)
        note_loss(client, notice.index);
    return true;
}

bool ar_proxy_deliver_mad(struct ar_proxy_client *client, const struct ar_address *address,
                          const struct ar_frame *frame, bool is_needed)
{
    struct ar_proxy_inbox *inbox = &client->inbox;

    pthread_mutex_lock(&inbox->lock);
    flush(inbox);

    const bool is_taken =
        (!inbox->backlog.count &&
         ar_packet_ring_put(&inbox->ring, AR_PROXY_PACKET, address, frame)) ||
        (inbox->backlog.count < AR_PROXY_MAX_KEPT_MADS + (is_needed ? MAX_NEEDED_MADS : 0) &&
         ar_backlog_add(&inbox->backlog, AR_PROXY_PACKET, address, frame));
    if (is_taken) {
        inbox->mads++;
        count_received(client, frame);
    } else {
        client->account.counters[AR_PROXY_OVERFLOWED_PACKETS]++;
    }
    publish_and_unlock(client);
    return is_taken;
}

/* A client that lies here gains only repeats, which are never needed. */
bool ar_proxy_inbox_has_taken(const struct ar_proxy_client *client, uint32_t mad)
{
    return (int32_t)(ar_load_relaxed(&client->rings->taken_mads) - mad) >= 0;
}
