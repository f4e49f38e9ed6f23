/*
 * The owner's side of direct access: after closing a key or a QP, wait until no peer is still
 * copying. A peer that is stopped in the middle may stay so for ever, so its access is made
 * harmless instead. That is impossible only for memory that was shared to begin with.
 */
#pragma once

#include "link/local/ring_pair.h"

/* After a QP has stopped: true once no peer copies through it, or false if one is stuck there. */
bool ar_try_revoke_qp(const struct ar_qp *qp);

/* After the offer of a split copy was withdrawn: returns once the helper copies nothing for it. */
void ar_revoke_help(const struct ar_ring_pair *pair);

/* These are in struct ar_peer_access. */
void ar_revoke_qp(struct ar_device *device, uint32_t qpn);
void ar_revoke_key(struct ar_device *device, uint32_t key);
void ar_revoke_system_calls(struct ar_device *device);

bool ar_revoke_before_swap(struct ar_device *device, uint32_t key);
void ar_revoke_after_swap(struct ar_device *device, uint32_t key, int fd, uintptr_t va);
