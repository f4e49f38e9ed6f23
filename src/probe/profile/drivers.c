/* The parts and the inline sizes are those of the providers in rdma-core. */
#include "probe/profile/drivers.h"

#include "probe/profile/keys.h"

enum {
    MELLANOX_OUI = 0x02c9,
    MELLANOX = 0x15b3,
    INTEL = 0x8086,
    BROADCOM = 0x14e4,
    QLOGIC = 0x1077,
};

static const struct ar_driver
    mlx5 = {"mlx5_", "mlx5_core", MELLANOX, AR_GIDS_V1_AND_V2, .has_mlx5_queues = true},
    mlx4 = {"mlx4_", "mlx4_core", MELLANOX, AR_GIDS_LINK_LOCAL_FIRST, .inline_bytes = 1024},
    mlx4_pro = {"mlx4_", "mlx4_core", MELLANOX, AR_GIDS_V1_AND_V2, .inline_bytes = 1024},
    ice = {"irdma", "ice", INTEL, AR_GIDS_LINK_LOCAL_FIRST, 101, .hca_type = "irdma"},
    i40e = {"irdma", "i40e", INTEL, AR_GIDS_LINK_LOCAL_FIRST, 48, .hca_type = "irdma"},
    qedr = {"qedr", "qede", QLOGIC, AR_GIDS_V1_AND_V2, 256, .hca_type = "qedr"},
    bnxt_re = {"bnxt_re",
               "bnxt_en",
               BROADCOM,
               AR_GIDS_V1_AND_V2,
               .inline_bytes_per_sge = 16,
               .hca_type = "Broadcom NetXtreme-C/E RoCE Driver HCA"};

/* The first row that fits counts. */
static const struct part_range {
    const struct ar_driver *driver;
    uint64_t first, last;
} parts[] = {
    {&mlx5, 0x1011, 0x10ff}, /* Connect-IB, and ConnectX-4 and later */
    {&mlx5, 0x2101, 0x2101},         {&mlx5, 0xa2d2, 0xa2ff},     /* BlueField */
    {&mlx4, 0x6340, 0x676e},         {&mlx4_pro, 0x1007, 0x1007}, /* which adds RoCE v2 */
    {&mlx4, 0x1002, 0x1010},         {&ice, 0, 0x37cf},
    {&i40e, 0x37d0, 0x37d9}, /* X722 */
    {&ice, 0, AR_PROFILE_UNSET},     {&qedr, 0, AR_PROFILE_UNSET},
    {&bnxt_re, 0, AR_PROFILE_UNSET},
};

const struct ar_driver *ar_driver_of(const struct ar_profile *profile)
{
    const uint64_t vendor = profile->vendor_id == MELLANOX_OUI ? MELLANOX : profile->vendor_id;

    for (const struct part_range *row = parts; row < parts + ar_countof(parts); row++)
        if (vendor == row->driver->pci_vendor && profile->vendor_part_id >= row->first &&
            profile->vendor_part_id <= row->last)
            return row->driver;
    /* Makers of servers put their own ids on Mellanox's chips. */
    for (const struct part_range *row = parts; row < parts + ar_countof(parts); row++)
        if (ar_starts_with(profile->hca_id, row->driver->device_name))
            return row->driver;
    return NULL;
}

#define SET_TEXT(field, ...) snprintf(field, sizeof(field), __VA_ARGS__)

static void take_driver(struct ar_identity *identity, const struct ar_driver *driver)
{
    SET_TEXT(identity->name, "%s0", driver->device_name);
    SET_TEXT(identity->driver, "%s", driver->module);
    if (driver->hca_type)
        SET_TEXT(identity->hca_type, "%s", driver->hca_type);
    else
        SET_TEXT(identity->hca_type, "MT%u", identity->vendor_part_id);
    identity->pci_vendor = driver->pci_vendor;
    identity->gid_layout = driver->gid_layout;
}

struct ar_identity ar_profile_identity(const struct ar_profile *profile)
{
    const struct ar_driver *driver = ar_driver_of(profile);
    struct ar_identity identity = ar_own_identity();

    if (ar_figure_or(profile->vendor_id, identity.vendor_id) != identity.vendor_id) {
        /* Most drivers report the PCI vendor. Linux starts each table with a link-local GID. */
        if (profile->vendor_id && profile->vendor_id <= UINT16_MAX)
            identity.pci_vendor = (uint16_t)profile->vendor_id;
        identity.gid_layout = AR_GIDS_LINK_LOCAL_FIRST;
        *identity.board_id = '\0';
    }
#define TAKE(name) \
    (identity.name = (__typeof__(identity.name))ar_figure_or(profile->name, identity.name))
    TAKE(vendor_id);
    TAKE(vendor_part_id);
    TAKE(hw_ver);
    TAKE(active_width);
    TAKE(active_speed);
    if (driver)
        take_driver(&identity, driver);
    TAKE(gid_layout);
    identity.is_infiniband = ar_figure_or(profile->link_layer, 0);
    if (*profile->hca_id)
        SET_TEXT(identity.name, "%s", profile->hca_id);
    if (*profile->fw_ver)
        SET_TEXT(identity.fw_ver, "%s", profile->fw_ver);
    if (*profile->board_id)
        SET_TEXT(identity.board_id, "%s", profile->board_id);
    return identity;
}
