/* From an address handle's attributes to a source GID and a link. */
#pragma once

#include "core/device/device.h"

/* The LID of the port that has a GID of this host, as far as our devices show. 0 on Ethernet. */
uint16_t ar_route_lid(const struct ar_device *device, const union ibv_gid *gid);

/* Sets address->is_pinned: a packet for another host leaves by the interface of its source GID. */
void ar_route_pin(struct ar_device *device, struct ar_address *address);

/* Sets that, and address->link, from its two GIDs. Returns 0 or an explained errno value. */
int ar_route_pick_link(struct ar_device *device, struct ar_address *address);

/* The host's route, with an MTU that the device can do. Returns 0 or an errno value. */
int ar_route_find(struct ar_device *device, const struct ar_address *address,
                  struct ar_ip_route *route);

/* Checks `attr`, picks the link, and gives the route's hop limit. 0 or an explained errno value. */
int ar_address_resolve(struct ar_device *device, const struct ibv_ah_attr *attr,
                       struct ar_address *address, uint8_t *hop_limit);

/* Whether the way to an address of another host is the fabric's shared memory. */
bool ar_route_is_in_fabric(struct ar_device *device, const union ibv_gid *gid);
