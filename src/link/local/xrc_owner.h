/* The handles that other processes have to our XRC receive QPs. */
#pragma once

#include "link/local/peer.h"

/* An operation of struct ar_peer_access. */
void ar_xrc_tell_holders(struct ar_device *device, const struct ar_xrc_call *news);

/* On the progress thread. A handle that we do not know gets the result ESTALE. */
void ar_xrc_serve_holder(struct ar_device *device, struct ar_xrc_call *call);
/* Closes the handles of a peer that has hung up. */
void ar_xrc_lose_holder(const struct ar_peer *peer);
