/*
 * Our handles to the XRC receive QPs of other processes. Such a QP lasts as long as any handle, so
 * each holder keeps a copy of its state. When the owner ends, one of them claims the owner's block
 * of numbers with a device that no program sees, the heir, and each makes its QPs again there.
 */
#pragma once

#include "link/local/peer.h"

/* An operation of struct ar_peer_access. */
int ar_xrc_call_owner(struct ar_qp *handle, struct ar_xrc_call *call);

/* On the progress thread. */
void ar_xrc_take_news(struct ar_device *device, const struct ar_xrc_call *news);
void ar_xrc_lose_owner(const struct ar_peer *peer);
