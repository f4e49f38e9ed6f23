/*
 * A bind key is one number that says which address and port are bound, how, and by which process:
 *
 *     0 | space (2) | port (16) | use (2) | address code (28) | tag (12)
 */
#pragma once

#include "cm/protocol/address.h"

enum {
    AR_CM_TAG_BITS = 12,
    AR_CM_PORT_SHIFT = 42,
    AR_CM_NOBODY = 0, /* no process has this tag */
};

enum ar_cm_use {
    AR_CM_USE_LISTENING,
    AR_CM_USE_EXCLUSIVE,
    AR_CM_USE_SHARED,   /* RDMA_OPTION_ID_REUSEADDR */
    AR_CM_USE_OUTGOING, /* an ephemeral port, which ids with other destinations may have too */
};

/* A wildcard covers both IP versions if `dual`. */
uint64_t ar_cm_bind_key(const struct ar_cm_address *address, bool dual, enum ar_cm_use use,
                        uint32_t tag);

/* Completes the key of AR_CM_USE_OUTGOING, in which half of the code is the destination's. */
uint64_t ar_cm_bind_key_towards(uint64_t key, const struct ar_cm_address *destination);

uint32_t ar_cm_bind_key_tag(uint64_t key);

/* A hash of the destination, for a key of AR_CM_USE_OUTGOING. */
uint32_t ar_cm_bind_key_destination(uint64_t key);

/*
 * For two keys of one port: 0, EADDRINUSE or EADDRNOTAVAIL, by the rules of cma_check_port(); or
 * with `alone`, for a port that nobody asked for by number, those of cma_port_is_unique().
 */
int ar_cm_bind_key_clash(uint64_t key, uint64_t other, bool alone);

/* Whether a key of the address's port is that of a listener for the address. */
bool ar_cm_bind_key_listens(uint64_t key, const struct ar_cm_address *address);
