/*
 * Who owns what on this host: each bound port, and each request from the wire that is being
 * answered. An owner is a process's tag. What a process owns is free the moment that it dies.
 */
#pragma once

#include "cm/position.h"
#include "cm/table.h"

/* Zero-initialise it. */
struct ar_cm_claim {
    struct ar_cm_entry entry;
    uint64_t position;
};

/*
 * Claims an address and port, and chooses the port if it is 0. A claim that is already held is
 * changed, or left as it was on failure. A wildcard covers both IP versions if `dual`.
 * Returns 0 or an errno value; it explains all but EADDRINUSE and EADDRNOTAVAIL.
 */
int ar_cm_port_claim(struct ar_cm_claim *claim, struct ar_cm_address *address, bool dual,
                     enum ar_cm_use use);

/* Who listens on an address. If it is this process, `*claim` is the listener's, and else NULL. */
uint32_t ar_cm_port_listener(const struct ar_cm_address *address, struct ar_cm_claim **claim);

/* Says that this process answers the request with this key. */
void ar_cm_request_claim(struct ar_cm_claim *claim, uint64_t key);
/* The other process that does so. */
uint32_t ar_cm_request_owner(uint64_t key);

/* Harmless on a claim that is not held. */
void ar_cm_claim_release(struct ar_cm_claim *claim);

void ar_cm_registry_forget(void);
