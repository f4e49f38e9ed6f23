/* This process's one connection to the proxy. Once lost, it stays lost. */
#pragma once

#include "core/device/device.h"
#include "proxy/packet_ring.h"
#include "proxy/protocol.h"

/* host->state, from the time that the device starts. */
struct ar_proxy_session {
    pthread_mutex_t lock; /* one request at a time; nests inside the port's and rdma_cm's locks */
    int socket;
    int bell;
    struct ar_packet_rings *rings;
    uint32_t ring_bytes;
    _Atomic bool is_lost;

    /* client.c */
    struct ar_device *device;
    struct ar_watch hang_up;
    struct ar_link link;
    const struct ar_link *link_below;
};

static inline struct ar_proxy_session *ar_proxy_session_of(const struct ar_device *device)
{
    return device->config.host->state;
}

/* Connects, after closing any earlier session. Returns 0 or an explained errno value. */
int ar_proxy_session_open(struct ar_host *host, struct ar_proxy_reply *welcome);

/* From any thread. `reply` is NULL for a verb that has none. 0 or an explained errno value. */
int ar_proxy_call(struct ar_proxy_session *session, struct ar_proxy_request request,
                  struct ar_proxy_reply *reply);

/* Also works before the session opens. */
int ar_proxy_read_netifs(struct ar_host *host, const char *interface, struct ar_netifs *netifs);
