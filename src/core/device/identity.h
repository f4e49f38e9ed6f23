/* What a device says that it is: anyrdma, or the adapter that it imitates. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <string.h>

#include "core/host/address.h"

/* Which GIDs an Ethernet port makes of its addresses, and in which order. */
enum ar_gid_layout {
    AR_GIDS_ROUTABLE_FIRST,   /* RoCE v2 only; index 0 is the most likely to reach other hosts */
    AR_GIDS_LINK_LOCAL_FIRST, /* RoCE v2 only; a link-local GID, and then IPv4 */
    AR_GIDS_V1_AND_V2,        /* the same, but each twice: as RoCE v1, and then as v2 */
};

struct ar_identity {
    char name[IBV_SYSFS_NAME_MAX];
    uint32_t vendor_id; /* the IEEE's, as verbs report it */
    uint32_t vendor_part_id;
    uint32_t hw_ver;
    char fw_ver[64];
    char board_id[64];
    char hca_type[64];
    uint16_t pci_vendor;
    char driver[32]; /* of the PCI function */
    bool is_infiniband;
    uint8_t active_width; /* these two as in struct ibv_port_attr */
    uint32_t active_speed;
    enum ar_gid_layout gid_layout;
    uint32_t gid_table_length; /* up to AR_GID_SLOTS */
};

#define AR_NAME_RULE "up to 63 letters, digits, '_', '-' and '.'"

/* Whether it is safe in a path, in JSON and in netlink. */
static inline bool ar_is_name(const char *text)
{
    const size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                       "0123456789_-.");

    return length && length < IBV_SYSFS_NAME_MAX && !text[length] && *text != '.';
}

/* anyrdma's own, for the first device. */
static inline struct ar_identity ar_own_identity(void)
{
    enum {
        WIDTH_4X = 2,
        SPEED_25_GBPS = 32
    };

    return (struct ar_identity){
        .name = "anyrdma0",
        .vendor_id = 0xffffff,
        .vendor_part_id = 0xa27d,
        .fw_ver = ANYRDMA_VERSION,
        .board_id = "anyrdma",
        .hca_type = "anyrdma",
        .pci_vendor = 0xffff,
        .driver = "anyrdma",
        .active_width = WIDTH_4X,
        .active_speed = SPEED_25_GBPS,
        .gid_table_length = AR_GID_SLOTS,
    };
}
