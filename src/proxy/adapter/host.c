#include "proxy/adapter/host.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "core/host/socket_name.h"

/* Far less than a QP's time-out, so that a host which is back is not taken for dead. */
#define DIAL_GAP_NS (20 * AR_MS)
#define ACCEPT_GAP_NS (DIAL_GAP_NS / 2)

static union ar_socket_name name_of(const struct ar_peer_host *host, const union ibv_gid *gid)
{
    return ar_socket_name_of(gid, ar_gid_is_ipv4(gid), 0,
                             ar_gid_is_link_local(gid) ? host->route.ifindex : 0);
}

struct ar_host_address_text ar_peer_host_address(const struct ar_peer_host *host,
                                                 const union ibv_gid *gid)
{
    const union ar_socket_name name = name_of(host, gid);
    struct ar_host_address_text address = {""};

    getnameinfo(&name.any, sizeof(name), address.text, sizeof(address.text), NULL, 0,
                NI_NUMERICHOST);
    return address;
}

#define far_address(host) (ar_peer_host_address(host, &(host)->route.sgid).text)

static void count(struct ar_peer_host *host, enum ar_host_counter counter, uint64_t amount)
{
    host->counters[counter] += amount;
    host->meeting->totals[counter] += amount;
}

static struct anyrdma_channel_options channel_options(const struct ar_peer_host *host)
{
    return (struct anyrdma_channel_options){
        .struct_size = sizeof(struct anyrdma_channel_options),
        .group = host->meeting->group,
        .buffers = AR_HOST_BUFFERS,
        .max_message_size = AR_BATCH_BYTES,
        .max_backlog_bytes = 1, /* batches wait in the host's queue, which merges them */
    };
}

static void close_inbound(struct ar_peer_host *host)
{
    if (host->meeting->lender == host->inbound)
        host->meeting->lender = NULL;
    anyrdma_channel_close(host->inbound, 0);
    host->inbound = NULL;
}

static void close_outbound(struct ar_peer_host *host)
{
    anyrdma_channel_close(host->outbound, 0);
    host->outbound = NULL;
    host->is_connected = false;
    ar_list_for_each(struct ar_queued_batch, batch, &host->queue.batches, node) {
        count(host, AR_HOST_UNSENT_PACKETS, batch->packets);
        ar_batch_queue_remove(&host->queue, batch);
    }
}

/* Each packet tries again, so only the first failure in a row is logged. */
static void fail(struct ar_peer_host *host, const char *reason, uint64_t now_ns)
{
    if (!*host->error)
        ar_log(AR_LOG_WARNING, "%s %s: %s",
               host->is_connected ? "lost the proxy of" : "cannot reach a proxy on",
               far_address(host), reason);
    snprintf(host->error, sizeof(host->error), "%s", reason);
    close_outbound(host);
    host->next_dial_ns = now_ns + DIAL_GAP_NS;
}

static void dial(struct ar_peer_host *host, uint64_t now_ns)
{
    const union ar_socket_name source = name_of(host, &host->route.dgid);
    const struct anyrdma_connection_options connection = {
        .struct_size = sizeof(connection),
        .private_data = ar_batch_hello,
        .private_length = sizeof(ar_batch_hello),
        .source = &source.any,
    };
    struct anyrdma_channel_options options = channel_options(host);
    char service[8];

    options.flags = ANYRDMA_CHANNEL_ASYNC_CONNECT;
    options.connection = &connection;
    snprintf(service, sizeof(service), "%u", host->meeting->tcp_port);
    if (anyrdma_channel_connect(host->meeting->port, far_address(host), service, &options,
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
    count(host, AR_HOST_SENT_PACKETS, packets);
    count(host, AR_HOST_SENT_BYTES, bytes - packets * AR_BATCH_HEADER_BYTES);
    return true;
}

bool ar_peer_host_would_dial(const struct ar_peer_host *host, uint64_t now_ns)
{
    return !host->outbound && now_ns >= host->next_dial_ns;
}

void ar_peer_host_send(struct ar_peer_host *host, const struct ar_batch_pieces *batch,
                       uint64_t now_ns)
{
    const bool was_waiting = host->queue.count;

    host->sent_ns = now_ns;
    if (ar_peer_host_would_dial(host, now_ns))
        dial(host, now_ns);
    if (host->is_connected && !was_waiting &&
        transmit(host, batch->pieces, batch->count, batch->packets, batch->bytes, now_ns))
        return;
    if (!host->outbound || !ar_batch_queue_add(&host->queue, batch))
        count(host, AR_HOST_UNSENT_PACKETS, batch->packets);
    else if (!was_waiting)
        watch_outbound(host);
}

void ar_meeting_refuse(struct anyrdma_connection *request, enum ar_refusal refusal)
{
    anyrdma_connection_reject(request, &(uint8_t){refusal}, 1);
    anyrdma_connection_destroy(request);
}

/* After a call on the channel has failed. */
static const char *explain_end(const struct anyrdma_channel *channel, int status)
{
    static const char *const reasons[AR_REFUSALS] = {
        [AR_REFUSED_VERSION] = "that proxy is of a release with another protocol",
        [AR_REFUSED_ADDRESS] = "that proxy does not serve this address",
        [AR_REFUSED_HOSTS] = "that proxy is busy with its max-hosts",
        [AR_REFUSED_HASTE] = "that proxy has only just been called from this address",
    };
    size_t length;
    const uint8_t *refusal = anyrdma_channel_private_data(channel, &length);

    return status == -ECONNREFUSED && length == 1 && *refusal < AR_REFUSALS
               ? reasons[*refusal]
               : anyrdma_error_message();
}

static void serve_outbound(struct ar_peer_host *host, uint64_t now_ns)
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
        ar_log(AR_LOG_INFO, "connected to the proxy of %s", far_address(host));
        count(host, AR_HOST_CONNECTIONS, 1);
        host->is_connected = true;
        *host->error = 0;
    }
    ar_list_for_each(struct ar_queued_batch, batch, &host->queue.batches, node) {
        if (!transmit(host, &(struct iovec){batch->bytes, batch->length}, 1, batch->packets,
                      batch->length, now_ns))
            break;
        ar_batch_queue_remove(&host->queue, batch);
    }
    if (host->outbound)
        watch_outbound(host);
}

static void serve_inbound(struct ar_peer_host *host, struct ar_batch_packets *batch,
                          uint64_t now_ns)
{
    const void *data;
    size_t length;
    const int status = anyrdma_channel_receive(host->inbound, &data, &length, 0);

    if (status == -EAGAIN)
        return;
    if (!status && ar_batch_parse(batch, &host->route, data, length)) {
        host->meeting->lender = host->inbound;
        host->heard_ns = now_ns;
        count(host, AR_HOST_RECEIVED_PACKETS, batch->count);
        count(host, AR_HOST_RECEIVED_BYTES, length - batch->count * AR_BATCH_HEADER_BYTES);
        return;
    }
    if (!status || status == -EPROTO) {
        if (!host->counters[AR_HOST_MALFORMED_BATCHES])
            ar_log(AR_LOG_WARNING, "hung up on %s, which sent a malformed batch",
                   far_address(host));
        count(host, AR_HOST_MALFORMED_BATCHES, 1);
    }
    close_inbound(host);
}

void ar_peer_host_serve(struct ar_peer_host *host, struct anyrdma_channel *channel,
                        struct ar_batch_packets *batch, uint64_t now_ns)
{
    if (channel == host->inbound)
        serve_inbound(host, batch, now_ns);
    else
        serve_outbound(host, now_ns);
}

void ar_peer_host_accept(struct ar_peer_host *host, struct anyrdma_connection *request,
                         uint64_t now_ns)
{
    const struct anyrdma_channel_options options = channel_options(host);

    if (now_ns < host->next_accept_ns) {
        ar_meeting_refuse(request, AR_REFUSED_HASTE);
        return;
    }
    host->next_accept_ns = now_ns + ACCEPT_GAP_NS;
    host->heard_ns = now_ns;
    close_inbound(host);
    if (anyrdma_channel_accept(request, &options, &host->inbound)) {
        ar_log(AR_LOG_WARNING, "cannot accept the proxy of %s: %s", far_address(host),
               anyrdma_error_message());
        return;
    }
    anyrdma_channel_set_context(host->inbound, host);
    host->next_dial_ns = 0; /* it is back, and its first packets need answers */
}

bool ar_peer_host_is_flushed(const struct ar_peer_host *host)
{
    return !host->outbound ||
           (!host->queue.count && anyrdma_channel_flush(host->outbound, 0) != -EAGAIN);
}

void ar_peer_host_hang_up(struct ar_peer_host *host)
{
    close_inbound(host);
    close_outbound(host);
}
