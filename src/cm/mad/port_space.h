/*
 * The host's port spaces: which process has bound each port, and which is answering each request
 * from the wire. An owner is a process's tag. What a process owns is free the moment that it dies.
 */
#pragma once

#include "cm/mad/bus.h"

enum {
    AR_CM_OUTGOING_LANES = 8,
    AR_CM_LANES = AR_CM_OUTGOING_LANES + 1, /* see port_space.c */
};

/* Zero-initialise it, and set `bus`, which has our tag. */
struct ar_cm_port_space {
    const struct ar_cm_bus *bus;
    struct ar_cm_table claims; /* ours, by key >> AR_CM_PORT_SHIFT; the host shows the others */
    uint32_t claim_count;
    uint16_t last_ports[AR_CM_LANES]; /* the ephemeral port that each lane gave last, or 0 */
};

/* Zero-initialise it. */
struct ar_cm_claim {
    struct ar_cm_entry entry;
    uint64_t key;
    uint64_t number; /* what stands for it on the host */
};

struct ar_cm_binding {
    struct ar_cm_address address;
    struct ar_cm_address destination; /* for AR_CM_USE_OUTGOING */
    enum ar_cm_use use;
    bool dual; /* a wildcard covers both IP versions */
};

/*
 * Claims an address and port, and chooses the port if it is 0. A claim that is already held is
 * changed, or left as it was on failure.
 * Returns 0 or an errno value; it explains all but EADDRINUSE and EADDRNOTAVAIL.
 */
int ar_cm_port_claim(struct ar_cm_port_space *ports, struct ar_cm_claim *claim,
                     struct ar_cm_binding *binding);

/* Who listens on an address. If it is this process, `*claim` is the listener's, and else NULL. */
uint32_t ar_cm_port_listener(struct ar_cm_port_space *ports, const struct ar_cm_address *address,
                             struct ar_cm_claim **claim);

/* The same on another host of the fabric. Returns 0, ECONNREFUSED if nobody does, or an errno
 * value. */
int ar_cm_port_far_listener(const struct ar_cm_port_space *ports, uint8_t host,
                            const struct ar_cm_address *address, uint32_t *tag);

/* Says that this process answers the request with this hash. */
void ar_cm_request_claim(struct ar_cm_port_space *ports, struct ar_cm_claim *claim, uint64_t hash);
/* The other process that does so. */
uint32_t ar_cm_request_owner(struct ar_cm_port_space *ports, uint64_t hash);

/* Harmless on a claim that is not held. */
void ar_cm_claim_release(struct ar_cm_port_space *ports, struct ar_cm_claim *claim);
