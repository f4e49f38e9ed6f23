/* The global route header (GRH) that precedes a received datagram (IBA 8.3, annex A17). */
#pragma once

#include "core/device/device.h"

/* What the completion of a datagram that came by this address has in `sl`. */
uint8_t ar_completion_sl(const struct ar_device *device, const struct ar_address *address);

/* `payload_bytes` counts the transport headers and the CRC too. */
void ar_grh_build(const struct ar_device *device, uint8_t grh[AR_GRH_BYTES],
                  const struct ar_address *address, uint32_t payload_bytes);

/* Fills in the route to the sender, and returns the GID at which the datagram arrived. */
union ibv_gid ar_grh_reverse(const void *grh, struct ibv_global_route *route);
