/* Which peer holds which XRC receive QP open, so that a peer's end closes its handles. */
#pragma once

#include "link/local/peer.h"

/* On the progress thread. */
void ar_handles_serve(struct ar_device *device, struct ar_xrc_call *call);
void ar_handles_close_peer(const struct ar_peer *peer);
