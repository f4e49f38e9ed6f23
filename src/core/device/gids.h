/* Which of the host's addresses are a port's GIDs, and where each stands in its table. */
#pragma once

#include "core/device/device.h"

/* How many indexes an address takes. Its last is the one for RoCE v2. */
static inline uint32_t ar_gids_per_address(const struct ar_device *device)
{
    return device->config.identity.gid_layout == AR_GIDS_V1_AND_V2 &&
                   !ar_device_is_infiniband(device)
               ? 2
               : 1;
}

/* For a device that is tied to no interface: of all the host's addresses, keeps its own. */
void ar_gids_select(const struct ar_device *device, struct ar_netifs *netifs);

/* Under the port's lock. Puts these into its table, and returns whether that changed. */
bool ar_gids_update(struct ar_device *device, const struct ar_netifs *netifs);

/* Whether a device of this host has made it from its GUID. No interface has it, so IP cannot. */
bool ar_gid_is_from_guid(struct ar_device *device, const union ibv_gid *gid);
