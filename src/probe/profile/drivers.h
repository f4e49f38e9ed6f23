/* What `ibv_devinfo` does not print, and follows from an adapter's driver. */
#pragma once

#include "core/device/identity.h"
#include "probe/profile/figures.h"

struct ar_driver {
    const char *device_name; /* without its number */
    const char *module;      /* that drives the PCI function */
    uint16_t pci_vendor;
    enum ar_gid_layout gid_layout;
    uint32_t inline_bytes;         /* 0 unless it is fixed */
    uint32_t inline_bytes_per_sge; /* ... or takes the place of max_sge SGEs */
    bool has_mlx5_queues;
    const char *hca_type; /* NULL for Mellanox's, which has the part's number */
};

/* By the ids, or else by the device's name. NULL for a driver that we know nothing of. */
const struct ar_driver *ar_driver_of(const struct ar_profile *profile);

/* What the profile does not give is the driver's, or else anyrdma's own. */
struct ar_identity ar_profile_identity(const struct ar_profile *profile);
