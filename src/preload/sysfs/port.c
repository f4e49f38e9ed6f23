/* The files under ports/1. */
#include <errno.h>
#include <inttypes.h>

#include "core/device/port.h"
#include "preload/rate.h"
#include "preload/sysfs/parts.h"

#define FOLDER AR_VFS_FOLDER

int ar_sysfs_print_groups(struct ar_vfs_text *out, const void *data, size_t size)
{
    const uint8_t *bytes = data;

    for (size_t i = 0; i < size; i += 2)
        ar_append(out->text, "%s%02x%02x", i ? ":" : "", bytes[i], bytes[i + 1]);
    return 0;
}

static struct ibv_port_attr port(const struct ar_vfs_entry *entry)
{
    struct ibv_port_attr attr;

    ar_port_describe(entry->device, &attr);
    return attr;
}

static uint64_t counter(const struct ar_vfs_entry *entry, enum ar_counter which)
{
    return ar_counter_read(entry->device, which);
}

/* clang-format off */
AR_SYSFS_SHOW(state, port(entry).state == IBV_PORT_ACTIVE ? "4: ACTIVE" : "1: DOWN")
AR_SYSFS_SHOW(physical_state, port(entry).state == IBV_PORT_ACTIVE ? "5: LinkUp" : "3: Disabled")
AR_SYSFS_SHOW(link_layer, ar_device_is_infiniband(entry->device) ? "InfiniBand" : "Ethernet")
AR_SYSFS_SHOW(capabilities, "0x%08x", port(entry).port_cap_flags)
AR_SYSFS_SHOW(lid, "0x%x", port(entry).lid)
AR_SYSFS_SHOW(lmc, "%u", port(entry).lmc)
AR_SYSFS_SHOW(sm_lid, "0x%x", port(entry).sm_lid)
AR_SYSFS_SHOW(sm_sl, "%u", port(entry).sm_sl)
AR_SYSFS_SHOW(counter, "%" PRIu64, counter(entry, entry->index))
/* These two count words of four bytes. */
AR_SYSFS_SHOW(sent_words, "%" PRIu64, counter(entry, AR_COUNT_SENT_BYTES) / 4)
AR_SYSFS_SHOW(received_words, "%" PRIu64, counter(entry, AR_COUNT_RECEIVED_BYTES) / 4)
AR_SYSFS_SHOW(sent, "%" PRIu64, counter(entry, AR_COUNT_SENT_REQUESTS))
AR_SYSFS_SHOW(received, "%" PRIu64, counter(entry, AR_COUNT_RECEIVED_MESSAGES))
AR_SYSFS_SHOW(dropped, "%" PRIu64, counter(entry, AR_COUNT_DROPPED_MESSAGES))

static int show_rate(const struct ar_vfs_entry *entry, struct ar_vfs_text *out)
/* clang-format on */
{
    const struct ar_rate rate = ar_rate_of(&entry->device->config.identity);

    return AR_SYSFS_PRINT(out, "%u%s Gb/sec (%uX %s)", rate.tenths_of_gbps / 10,
                          rate.tenths_of_gbps % 10 ? ".5" : "", rate.lanes, rate.generation);
}

static bool find_gid(const struct ar_vfs_entry *entry, struct ar_gid *gid)
{
    return ar_port_gid(entry->device, entry->index, gid);
}

static int show_gid(const struct ar_vfs_entry *entry, struct ar_vfs_text *out)
{
    struct ar_gid gid;

    if (!find_gid(entry, &gid))
        memset(&gid, 0, sizeof(gid));
    return ar_sysfs_print_groups(out, &gid.gid, sizeof(gid.gid));
}

static int show_gid_type(const struct ar_vfs_entry *entry, struct ar_vfs_text *out)
{
    struct ar_gid gid;

    if (!find_gid(entry, &gid))
        return EINVAL;
    return AR_SYSFS_PRINT(out, ar_port_gid_type(entry->device, entry->index) == IBV_GID_TYPE_ROCE_V2
                                   ? "RoCE v2"
                                   : "IB/RoCE v1");
}

static int show_gid_interface(const struct ar_vfs_entry *entry, struct ar_vfs_text *out)
{
    struct ar_gid gid;

    if (ar_device_is_infiniband(entry->device) || !find_gid(entry, &gid))
        return EINVAL;
    return AR_SYSFS_PRINT(out, "%s", gid.interface);
}

static bool list_gids(const char *folder, struct ar_device *device, uint32_t index,
                      struct ar_vfs_name *name)
{
    (void)folder;
    snprintf(name->text, sizeof(name->text), "%u", index);
    return index < device->config.identity.gid_table_length;
}

static bool list_counters(const char *folder, struct ar_device *device, uint32_t index,
                          struct ar_vfs_name *name)
{
    (void)folder, (void)device;
    if (index < AR_COUNTER_COUNT)
        snprintf(name->text, sizeof(name->text), "%s", ar_counter_name(index));
    return index < AR_COUNTER_COUNT;
}

static bool is_first_of_interface(struct ar_device *device, uint32_t index,
                                  const struct ar_gid *gid)
{
    struct ar_gid earlier;

    while (index--)
        if (ar_port_gid(device, index, &earlier) && earlier.ifindex == gid->ifindex)
            return false;
    return true;
}

/*
 * The one that it is tied to, or those that have a GID. Programs bind to the address of one and
 * expect a device, which 127.0.0.1 does not give, so loopback is listed only if there is no other.
 */
bool ar_sysfs_list_interfaces(const char *folder, struct ar_device *device, uint32_t index,
                              struct ar_vfs_name *name)
{
    const char *only = device->config.interface;
    uint32_t count = 0;
    struct ar_gid gid;

    (void)folder;
    for (uint32_t slot = 0; !only && slot < AR_GID_SLOTS; slot++) {
        if (ar_port_gid(device, slot, &gid) && strcmp(gid.interface, "lo") != 0 &&
            is_first_of_interface(device, slot, &gid) && count++ == index)
            return snprintf(name->text, sizeof(name->text), "%s", gid.interface);
    }
    snprintf(name->text, sizeof(name->text), "%s", only ?: "lo");
    return index == 0 && count == 0;
}

/* clang-format off */
static const struct ar_vfs_node counters[] = {
    {"port_xmit_data", .show = show_sent_words},
    {"port_rcv_data", .show = show_received_words},
    {"port_xmit_packets", .show = show_sent},
    {"port_rcv_packets", .show = show_received},
    {"port_xmit_discards", .show = show_dropped},
    /* Errors of the physical layer, which this port does not have. */
    {"port_xmit_wait", .text = "0"},
    {"port_rcv_errors", .text = "0"},
    {"port_rcv_remote_physical_errors", .text = "0"},
    {"symbol_error", .text = "0"},
    {"link_error_recovery", .text = "0"},
    {"local_link_integrity_errors", .text = "0"},
    {"excessive_buffer_overrun_errors", .text = "0"},
    {},
};

const struct ar_vfs_node ar_sysfs_port_files[] = {
    {"cap_mask", .show = show_capabilities},
    {"counters", .children = counters},
    {"gid_attrs", FOLDER({"ndevs", FOLDER({.list = list_gids, .show = show_gid_interface})},
                         {"types", FOLDER({.list = list_gids, .show = show_gid_type})})},
    {"gids", FOLDER({.list = list_gids, .show = show_gid})},
    {"hw_counters", FOLDER({.list = list_counters, .show = show_counter})},
    {"lid", .show = show_lid},
    {"lid_mask_count", .show = show_lmc},
    {"link_layer", .show = show_link_layer},
    {"phys_state", .show = show_physical_state},
    {"pkeys", FOLDER({"0", .text = "0xffff"})},
    {"rate", .show = show_rate},
    {"sm_lid", .show = show_sm_lid},
    {"sm_sl", .show = show_sm_sl},
    {"state", .show = show_state},
    {},
};
/* clang-format on */
