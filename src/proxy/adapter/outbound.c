#include "proxy/adapter/outbound.h"

#include <errno.h>
#include <stdio.h>

#include "base/log.h"

#define FLOWING_NS (100 * AR_MS) /* a host that has taken a batch since then is only congested */

void ar_outbound_close(struct ar_peer_host *host)
{
    anyrdma_channel_close(host->outbound, 0);
    host->outbound = NULL;
    host->is_connected = false;
    ar_list_for_each(struct ar_queued_batch, batch, &host->queue.batches, node) {
        ar_peer_host_count(host, AR_HOST_UNSENT_PACKETS, batch->packets);
        ar_batch_queue_remove(&host->queue, batch);
    }
}

/* Once the reply has come, only our own move to RTR can make the handshake fail so late. */
static bool has_stalled_on_reply(const struct ar_peer_host *host, uint64_t now_ns)
{
    struct anyrdma_connection_info info;

    if (!host->outbound || host->is_connected || now_ns < host->dialled_ns + AR_HOST_STALL_NS)
        return false;
    anyrdma_channel_get_info(host->outbound, &info, sizeof(info));
    return info.peer_qp_number && !info.reject_reason;
}

/* Each packet tries again, so only the first failure in a row is logged. */
static void fail(struct ar_peer_host *host, const char *reason, uint64_t now_ns)
{
    const bool has_stalled = has_stalled_on_reply(host, now_ns);

    if (!*host->error)
        ar_log(AR_LOG_WARNING, "%s %s: %s",
               host->is_connected ? "lost the proxy of" : "cannot reach a proxy on",
               ar_peer_host_name(host), reason);
    snprintf(host->error, sizeof(host->error), "%s", reason);
    ar_outbound_close(host);
    host->next_dial_ns = now_ns + (has_stalled ? AR_HOST_STALL_GAP_NS : AR_HOST_DIAL_GAP_NS);
}

static void dial(struct ar_peer_host *host, uint64_t now_ns)
{
    const union ar_socket_name source = ar_peer_host_socket_name(host, &host->route.dgid);
    const struct anyrdma_connection_options connection = {
        .struct_size = sizeof(connection),
        .private_data = ar_batch_hello,
        .private_length = sizeof(ar_batch_hello),
        .source = &source.any,
    };
    struct anyrdma_channel_options options = ar_peer_host_options(host);
    char service[8];

    host->dialled_ns = now_ns;
    options.flags = ANYRDMA_CHANNEL_ASYNC_CONNECT;
    options.connection = &connection;
    snprintf(service, sizeof(service), "%u", host->meeting->tcp_port);
    if (anyrdma_channel_connect(host->meeting->port, ar_peer_host_name(host), service, &options,
                                &host->outbound)) {
        fail(host, anyrdma_error_message(), now_ns);
        return;
    }
    anyrdma_channel_set_context(host->outbound, host);
}

/* A proxy never sends on a channel that it has accepted, so READABLE finds out one that does. */
static void watch_outbound(const struct ar_peer_host *host)
{
    anyrdma_channel_watch(host->outbound, ANYRDMA_CHANNEL_READABLE |
                                              (host->queue.count ? ANYRDMA_CHANNEL_WRITABLE : 0));
}

/* False if the batch has to wait, or the channel has ended. */
static bool transmit(struct ar_peer_host *host, const struct iovec *pieces, size_t piece_count,
                     size_t packets, size_t bytes, uint64_t now_ns)
{
    const int status = anyrdma_channel_sendv(host->outbound, pieces, piece_count, 0);

    if (status) {
        if (status != -EAGAIN)
            fail(host, anyrdma_error_message(), now_ns);
        return false;
    }
    host->taken_ns = now_ns;
    ar_peer_host_count(host, AR_HOST_SENT_PACKETS, packets);
    ar_peer_host_count(host, AR_HOST_SENT_BYTES, bytes);
    return true;
}

bool ar_outbound_would_dial(const struct ar_peer_host *host, uint64_t now_ns)
{
    return !host->outbound && now_ns >= host->next_dial_ns;
}

void ar_outbound_send(struct ar_peer_host *host, const struct ar_batch_pieces *batch,
                      uint64_t now_ns)
{
    const bool was_waiting = host->queue.count;

    host->used_ns = now_ns;
    if (ar_outbound_would_dial(host, now_ns))
        dial(host, now_ns);
    if (host->is_connected && !was_waiting &&
        transmit(host, batch->pieces, batch->count, batch->packets, batch->packet_bytes, now_ns))
        return;
    if (!host->outbound || !ar_batch_queue_add(&host->queue, batch)) {
        ar_peer_host_count(host, AR_HOST_UNSENT_PACKETS, batch->packets);
        host->meeting->overflows += host->is_connected && now_ns < host->taken_ns + FLOWING_NS;
    } else if (!was_waiting) {
        watch_outbound(host);
    }
}

/* After a call on the channel has failed. */
static const char *explain_end(const struct anyrdma_channel *channel, int status)
{
    static const char *const reasons[AR_REFUSALS] = {
        [AR_REFUSED_VERSION] = "that proxy is of a release with another protocol",
        [AR_REFUSED_ADDRESS] = "that proxy does not serve this address",
        [AR_REFUSED_HOSTS] = "that proxy is busy with its max-hosts",
        [AR_REFUSED_HASTE] = "that proxy wants a pause after the last call from this address",
    };
    size_t length;
    const uint8_t *refusal = anyrdma_channel_private_data(channel, &length);

    return status == -ECONNREFUSED && length == 1 && *refusal < AR_REFUSALS
               ? reasons[*refusal]
               : anyrdma_error_message();
}

void ar_outbound_serve(struct ar_peer_host *host, uint64_t now_ns)
{
    const void *data;
    size_t length;
    const int status = anyrdma_channel_receive(host->outbound, &data, &length, 0);

    if (status != -EAGAIN) {
        fail(host, status ? explain_end(host->outbound, status) : "it sent on the wrong connection",
             now_ns);
        return;
    }
    if (!host->is_connected) {
        ar_log(AR_LOG_INFO, "connected to the proxy of %s", ar_peer_host_name(host));
        ar_peer_host_count(host, AR_HOST_CONNECTIONS, 1);
        host->is_connected = true;
        *host->error = 0;
    }
    ar_list_for_each(struct ar_queued_batch, batch, &host->queue.batches, node) {
        if (!transmit(host, &(struct iovec){batch->bytes, batch->length}, 1, batch->packets,
                      batch->packet_bytes, now_ns))
            break;
        ar_batch_queue_remove(&host->queue, batch);
    }
    if (host->outbound)
        watch_outbound(host);
}

bool ar_outbound_is_flushed(const struct ar_peer_host *host)
{
    return !host->outbound ||
           (!host->queue.count && anyrdma_channel_flush(host->outbound, 0) != -EAGAIN);
}
