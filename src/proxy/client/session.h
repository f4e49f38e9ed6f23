/* This process's one connection to the proxy. Once lost, it stays lost. */
#pragma once

#include "core/device/device.h"
#include "proxy/client/outbound.h"

/* host->state, from the time that the device starts. */
struct ar_proxy_session {
    pthread_mutex_t lock; /* one request at a time */
    int socket;
    int bell;
    struct ar_packet_rings *rings;
    struct ar_proxy_tables *tables;
    uint32_t ring_bytes;
    uint32_t max_qps;
    _Atomic bool is_lost;
    struct ar_proxy_outbound outbound;
    struct ar_packet_ring inbound; /* the carrier takes it over */

    /* verbs.c. The lock is held around a whole verb that may change memberships. */
    pthread_mutex_t groups_lock;
    struct ar_list group_changes;

    /* client.c */
    struct ar_device *device;
    struct ar_watch hang_up;
    struct ar_link link;
    const struct ar_link *link_below;
    _Atomic uint32_t connected_qps;
};

static inline struct ar_proxy_session *ar_proxy_session_of(const struct ar_device *device)
{
    return device->config.host->state;
}

/* Connects, after closing any earlier session. Returns 0 or an explained errno value. */
int ar_proxy_session_open(struct ar_host *host, struct ar_proxy_reply *welcome);

/*
 * Waits for as long as the proxy lives. So never call it on the progress thread, nor with a lock
 * that the progress thread waits for. Returns 0 or an explained errno value.
 */
int ar_proxy_call(struct ar_proxy_session *session, struct ar_proxy_request request,
                  struct ar_proxy_reply *reply);

/* Never waits once the session is open. Also works before that. */
int ar_proxy_read_netifs(struct ar_host *host, const char *interface, struct ar_netifs *netifs);
