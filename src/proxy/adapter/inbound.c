#include "proxy/adapter/inbound.h"

#include <errno.h>

#include "base/log.h"

#define ACCEPT_GAP_NS (AR_HOST_DIAL_GAP_NS / 2)

static void close_channel(const struct ar_peer_host *host, struct anyrdma_channel **channel)
{
    if (host->meeting->lender == *channel)
        host->meeting->lender = NULL;
    anyrdma_channel_close(*channel, 0);
    *channel = NULL;
}

void ar_inbound_close(struct ar_peer_host *host)
{
    close_channel(host, &host->inbound);
    close_channel(host, &host->newcomer);
}

void ar_inbound_refuse(struct anyrdma_connection *request, enum ar_refusal refusal)
{
    anyrdma_connection_reject(request, &(uint8_t){refusal}, 1);
    anyrdma_connection_destroy(request);
}

void ar_inbound_accept(struct ar_peer_host *host, struct anyrdma_connection *request,
                       uint64_t now_ns)
{
    const struct anyrdma_channel_options options = ar_peer_host_options(host);

    if (now_ns < host->next_accept_ns) {
        ar_inbound_refuse(request, AR_REFUSED_HASTE);
        return;
    }
    close_channel(host, &host->newcomer);

    const int status = anyrdma_channel_accept(request, &options, &host->newcomer);
    const bool has_stalled = status && ar_hosts_now_ns() >= now_ns + AR_HOST_STALL_NS;
    host->used_ns = now_ns;
    host->next_accept_ns = now_ns + (has_stalled ? AR_HOST_STALL_GAP_NS : ACCEPT_GAP_NS);
    if (status && !host->was_not_accepted)
        ar_log(AR_LOG_WARNING, "cannot accept the proxy of %s: %s", ar_peer_host_name(host),
               anyrdma_error_message());
    host->was_not_accepted = status;
    if (!status)
        anyrdma_channel_set_context(host->newcomer, host);
}

/* It has shown that it has the adapter, which a request alone does not. */
static void promote_newcomer(struct ar_peer_host *host)
{
    close_channel(host, &host->inbound);
    host->inbound = host->newcomer;
    host->newcomer = NULL;
    host->next_dial_ns = 0; /* the host is back, and its packets need answers */
}

void ar_inbound_serve(struct ar_peer_host *host, struct anyrdma_channel *channel,
                      struct ar_batch_packets *batch, uint64_t now_ns)
{
    const void *data;
    size_t length;
    const int status = anyrdma_channel_receive(channel, &data, &length, 0);

    if (status == -EAGAIN)
        return;
    if (!status && ar_batch_parse(batch, &host->route, data, length)) {
        if (channel == host->newcomer)
            promote_newcomer(host);
        host->meeting->lender = channel;
        host->used_ns = now_ns;
        ar_peer_host_count(host, AR_HOST_RECEIVED_PACKETS, batch->count);
        ar_peer_host_count(host, AR_HOST_RECEIVED_BYTES, batch->packet_bytes);
        return;
    }
    if (!status || status == -EPROTO) {
        if (!host->counters[AR_HOST_MALFORMED_BATCHES])
            ar_log(AR_LOG_WARNING, "hung up on %s, which sent a malformed batch",
                   ar_peer_host_name(host));
        ar_peer_host_count(host, AR_HOST_MALFORMED_BATCHES, 1);
    }
    close_channel(host, channel == host->inbound ? &host->inbound : &host->newcomer);
}
