/*
 * Tells a peer that does not answer from one that has not been asked yet, because it or the proxy
 * is stopped or short of a CPU. An echo (protocol.h) takes the packets' way there and the replies'
 * way back. Once it is back, any reply would be too, unless a full ring has lost it.
 */
#pragma once

#include "proxy/client/outbound.h"

struct ar_proxy_echo_peer {
    uint64_t first_asked_ns; /* of the echoes that are still out */
    uint64_t asked_ns;
    uint64_t returned_ns; /* when the latest that came back was sent */
    uint64_t lost_ns;     /* when we last learnt of a loss */
    uint32_t losses_seen; /* the outbound ring's count, as of our last look */
    uint32_t losses_told; /* and as of our last reply to this peer */
};

/* Zero-initialise it, and set `outbound`. */
struct ar_proxy_echoes {
    struct ar_proxy_outbound *outbound;
    pthread_mutex_t lock;
    struct ar_proxy_echo_peer peers[AR_PROXY_INDEXES];
};

/* The carrier's `confirm`. Sends an echo if it needs one. */
bool ar_proxy_echoes_confirm(struct ar_proxy_echoes *echoes, uint32_t index, uint64_t sent_ns,
                             uint64_t now_ns, uint64_t *lost_ns);

/* A notice from the proxy, once all packets before it have been handled. */
void ar_proxy_echoes_take(struct ar_proxy_echoes *echoes, enum ar_proxy_record_kind kind,
                          const struct ar_proxy_notice *notice, uint64_t now_ns);
