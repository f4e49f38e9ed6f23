/*
 * A claim on a port, as one number that spells out what is claimed and by which process:
 *
 *     0 | space (2) | port (16) | use (2) | address code (28) | tag (12)
 */
#pragma once

#include "cm/address.h"

enum {
    AR_CM_TAG_BITS = 12,
    AR_CM_PORT_SHIFT = 42,
    AR_CM_NOBODY = 0, /* no process has this tag */
};

enum ar_cm_use {
    AR_CM_USE_LISTENING,
    AR_CM_USE_EXCLUSIVE,
    AR_CM_USE_SHARED, /* with others that share it */
};

/* A wildcard covers both IP versions if `dual`. */
uint64_t ar_cm_position(const struct ar_cm_address *address, bool dual, enum ar_cm_use use,
                        uint32_t tag);

uint32_t ar_cm_position_tag(uint64_t position);

/* For two claims on one port: 0, EADDRINUSE or EADDRNOTAVAIL. */
int ar_cm_position_clash(uint64_t position, uint64_t other);

/* Whether a claim on the address's port takes its requests. */
bool ar_cm_position_listens(uint64_t position, const struct ar_cm_address *address);
