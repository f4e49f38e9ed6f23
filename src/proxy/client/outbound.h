/*
 * The writing end of the ring to the proxy. Nothing here waits for the proxy: what does not fit
 * goes to a backlog. Past a limit packets are lost there, but no MAD and no change of a connection.
 */
#pragma once

#include <pthread.h>

#include "proxy/backlog.h"

enum {
    AR_PROXY_BACKLOG_BYTES = 4 << 20, /* several QPs' windows */
};

struct ar_proxy_outbound {
    _Alignas(AR_CACHE_LINE) pthread_mutex_t lock;
    struct ar_packet_ring ring;
    struct ar_backlog backlog;
    int bell;
    bool is_closed;
    _Alignas(AR_CACHE_LINE) _Atomic bool has_backlog;
    _Atomic uint32_t losses; /* counts the calls that have lost something, or found little room */
};

void ar_proxy_outbound_init(struct ar_proxy_outbound *outbound, const struct ar_packet_ring *ring,
                            int bell);

/* Returns how many of the packets were lost. */
size_t ar_proxy_send(struct ar_proxy_outbound *outbound, const struct ar_address *address,
                     const struct ar_frame *frames, size_t count);

/* False if it was lost. */
bool ar_proxy_notify(struct ar_proxy_outbound *outbound, enum ar_proxy_record_kind kind,
                     const struct ar_address *address, const struct ar_proxy_notice *notice);

/* The proxy may have made room. */
void ar_proxy_outbound_flush(struct ar_proxy_outbound *outbound);

/* The proxy is gone, so there is no point in keeping anything. */
void ar_proxy_outbound_close(struct ar_proxy_outbound *outbound);

/* At exit: gives the proxy up to a second to take the backlog. */
void ar_proxy_outbound_finish(struct ar_proxy_outbound *outbound);
