/*
 * The other processes of this host that use rdma_cm. Each takes a tag by binding an abstract Unix
 * socket named for it. One connection to that socket carries every message for the process, in
 * order and without loss, and its hang-up means that the process is dead.
 */
#pragma once

#include "cm/message.h"
#include "core/port.h"

struct ar_cm_peer;

struct ar_cm_frame {
    uint32_t version;
    uint32_t forwarded;        /* it came from the wire, to a process that it is not for */
    struct ar_address address; /* as the receiver sees it: sgid is its own */
    uint8_t mad[AR_CM_MAD_BYTES];
};

/* Takes a tag, unless the process has one. Returns 0 or an explained errno value. */
int ar_cm_peers_start(void);
void ar_cm_peers_forget(void);

/* AR_CM_NOBODY before the start. */
uint32_t ar_cm_own_tag(void);

/* Connects if need be. NULL and errno: ECONNREFUSED if it is dead, EACCES if another user's. */
struct ar_cm_peer *ar_cm_peer_reach(uint32_t tag);

/* Never blocks. Sets the version. */
void ar_cm_peer_send(struct ar_cm_peer *peer, struct ar_cm_frame *frame);

/* Called from the progress thread. A peer is freed after it is reported lost. */
void ar_cm_peer_delivered(struct ar_cm_peer *peer, const struct ar_cm_frame *frame);
void ar_cm_peer_lost(struct ar_cm_peer *peer);
