/* Address resolution, as Linux's addr.c: which addresses are ours, and the way to the others. */
#pragma once

#include "cm/protocol/address.h"
#include "core/device/device.h"

struct ar_cm_route {
    struct ar_device *device;
    struct ar_address address; /* sgid is that device's */
    enum ibv_mtu mtu;
};

/* The GID that stands for an address: itself, but 127.0.0.1 serves the rest of 127.0.0.0/8. */
union ibv_gid ar_cm_gid_for(const struct ar_host *host, const union ibv_gid *address);

/* The device that has the address, or NULL. */
struct ar_device *ar_cm_find_device(const struct ar_host *host, const union ibv_gid *address);

/*
 * Finds the device and the route, and replaces a wildcard in either address with the address that
 * will be used. Keeps the device that `route` has, if any. Sends nothing. Returns 0 or an explained
 * errno value.
 */
int ar_cm_route_find(struct ar_host *host, struct ar_cm_address *source,
                     struct ar_cm_address *destination, struct ar_cm_route *route);

/* The source half of a route, for an id that is only bound. */
void ar_cm_route_from(struct ar_device *device, const union ibv_gid *source,
                      struct ar_cm_route *route);

/* Raises the MTU from the port's, which fits every interface, to the route's. 0 looks that up. */
void ar_cm_route_widen(struct ar_cm_route *route, uint32_t known_mtu);

/* The route as an address handle's attributes. */
void ar_cm_route_describe(const struct ar_cm_route *route, struct ib_uverbs_ah_attr *attr);

static inline bool ar_cm_on_wire(const struct ar_address *address)
{
    return address->link == AR_LINK_ROCE;
}
