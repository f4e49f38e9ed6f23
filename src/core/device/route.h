/* From an address handle's attributes to a source GID and a link. */
#pragma once

#include "core/device/device.h"

/* Sets address->link from its two GIDs. Returns 0 or an explained errno value. */
int ar_route_pick_link(struct ar_device *device, struct ar_address *address);

/* Checks `attr` and picks the link. Returns 0 or an explained errno value. */
int ar_address_resolve(struct ar_device *device, const struct ibv_ah_attr *attr,
                       struct ar_address *address);
