/* A port's place in a fabric (core/host/fabric.h). */
#pragma once

#include "core/device/device.h"

/* Joins the fabric, if the host has one and has not yet. Returns 0 or an explained errno value. */
int ar_host_join_fabric(struct ar_host *host);

/* These two under the port's lock, once the host has joined. */

/* Gives a port that has only loopback addresses one by which other hosts can reach it. */
void ar_fabric_port_add_address(const struct ar_device *device, struct ar_netifs *netifs);
/* Tells the other hosts of the port's GIDs. */
void ar_fabric_port_publish(struct ar_device *device);

/* The port that has this address, or 0. Also 0 outside a fabric. */
uint16_t ar_fabric_port_locate(struct ar_device *device, const union ibv_gid *gid);

/* Why the fabric loses a packet for that address, or from it, in words; NULL if it does not. */
const char *ar_fabric_port_obstacle(struct ar_device *device, const union ibv_gid *gid,
                                    bool is_inbound);

/* The same, for either way. */
static inline const char *ar_fabric_port_any_obstacle(struct ar_device *device,
                                                      const union ibv_gid *gid)
{
    return ar_fabric_port_obstacle(device, gid, false)
               ?: ar_fabric_port_obstacle(device, gid, true);
}
