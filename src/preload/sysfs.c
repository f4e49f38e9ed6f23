#include "preload/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/value.h"
#include "core/device/port.h"
#include "core/setup.h"
#include "preload/rate.h"
#include "preload/rdma_cm.h"
#include "preload/start.h"

#define DEVICE_NAME "anyrdma0"
#define UVERBS_NAME "uverbs191"

#define FOLDER(...)                          \
    .children = (const struct ar_vfs_node[]) \
    {                                        \
        __VA_ARGS__,                         \
        {                                    \
        }                                    \
    }

/* Appends to the text. The result is 0, as from a `show` function that succeeds. */
#define print(out, ...) (ar_append((out)->text, __VA_ARGS__), 0)

/* In groups of four hexadecimal digits, as GUIDs and GIDs are written. */
static int print_groups(struct ar_vfs_text *out, const void *data, size_t size)
{
    const uint8_t *bytes = data;

    for (size_t i = 0; i < size; i += 2)
        ar_append(out->text, "%s%02x%02x", i ? ":" : "", bytes[i], bytes[i + 1]);
    return 0;
}

static struct ibv_device_attr device(void)
{
    return ar_device_attributes(ar_preload_device(0));
}

static struct ibv_port_attr port(void)
{
    struct ibv_port_attr attr;

    ar_port_describe(ar_preload_device(0), &attr);
    return attr;
}

static bool find_gid(uint32_t index, struct ar_gid *entry)
{
    return ar_port_gid(ar_preload_device(0), index, entry);
}

/* Defines the `show` function of a file that is one formatted line. */
#define SHOW(name, ...)                                             \
    static int show_##name(uint32_t index, struct ar_vfs_text *out) \
    {                                                               \
        (void)index;                                                \
        return print(out, __VA_ARGS__);                             \
    }

/* clang-format off */
SHOW(firmware, "%s", device().fw_ver)
SHOW(hardware, "%x", device().hw_ver)
SHOW(vendor, "0x%04x", device().vendor_id & 0xffff)
SHOW(part, "0x%04x", device().vendor_part_id & 0xffff)
SHOW(cpu_list, get_nprocs_conf() > 1 ? "0-%d" : "%d", get_nprocs_conf() - 1)
SHOW(state, port().state == IBV_PORT_ACTIVE ? "4: ACTIVE" : "1: DOWN")
SHOW(physical_state, port().state == IBV_PORT_ACTIVE ? "5: LinkUp" : "3: Disabled")
SHOW(link_layer, port().link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand")
SHOW(capabilities, "0x%08x", port().port_cap_flags)
SHOW(lid, "0x%x", port().lid)
SHOW(lmc, "%u", port().lmc)
SHOW(sm_lid, "0x%x", port().sm_lid)
SHOW(sm_sl, "%u", port().sm_sl)
SHOW(counter, "%" PRIu64, ar_counter_read(ar_preload_device(0), index))
/* These two count words of four bytes. */
SHOW(sent_words, "%" PRIu64, ar_counter_read(ar_preload_device(0), AR_COUNT_SENT_BYTES) / 4)
SHOW(received_words, "%" PRIu64, ar_counter_read(ar_preload_device(0), AR_COUNT_RECEIVED_BYTES) / 4)
SHOW(sent, "%" PRIu64, ar_counter_read(ar_preload_device(0), AR_COUNT_SENT_REQUESTS))
SHOW(received, "%" PRIu64, ar_counter_read(ar_preload_device(0), AR_COUNT_RECEIVED_MESSAGES))
SHOW(dropped, "%" PRIu64, ar_counter_read(ar_preload_device(0), AR_COUNT_DROPPED_MESSAGES))

static int show_guid(uint32_t index, struct ar_vfs_text *out)
/* clang-format on */
{
    const __be64 guid = ar_device_guid(ar_preload_device(0));

    (void)index;
    return print_groups(out, &guid, sizeof(guid));
}

static int show_rate(uint32_t index, struct ar_vfs_text *out)
{
    const struct ibv_port_attr attr = port();
    const struct ar_rate rate = ar_rate_of(&attr);

    (void)index;
    return print(out, "%u%s Gb/sec (%uX %s)", rate.tenths_of_gbps / 10,
                 rate.tenths_of_gbps % 10 ? ".5" : "", rate.lanes, rate.generation);
}

/* Every CPU is near the device. The mask comes in words of 32 bits, the highest first. */
static int show_cpu_mask(uint32_t index, struct ar_vfs_text *out)
{
    const int cpus = get_nprocs_conf();

    (void)index;
    ar_append(out->text, "%x", UINT32_MAX >> (31 - (cpus - 1) % 32));
    for (int word = 0; word < (cpus - 1) / 32; word++)
        ar_append(out->text, ",ffffffff");
    return 0;
}

static int show_gid(uint32_t index, struct ar_vfs_text *out)
{
    struct ar_gid entry;

    if (!find_gid(index, &entry))
        memset(&entry, 0, sizeof(entry));
    return print_groups(out, &entry.gid, sizeof(entry.gid));
}

static int show_gid_type(uint32_t index, struct ar_vfs_text *out)
{
    struct ar_gid entry;

    if (!find_gid(index, &entry))
        return EINVAL;
    return print(out, ar_device_is_infiniband(ar_preload_device(0)) ? "IB/RoCE v1" : "RoCE v2");
}

static int show_gid_interface(uint32_t index, struct ar_vfs_text *out)
{
    struct ar_gid entry;

    return find_gid(index, &entry) ? print(out, "%s", entry.interface) : EINVAL;
}

static bool list_gids(uint32_t index, struct ar_vfs_text *name)
{
    snprintf(name->text, sizeof(name->text), "%u", index);
    return index < AR_GID_SLOTS;
}

static bool is_first_of_interface(uint32_t index, const struct ar_gid *entry)
{
    struct ar_gid earlier;

    while (index--)
        if (find_gid(index, &earlier) && earlier.ifindex == entry->ifindex)
            return false;
    return true;
}

static bool has_outer_interface(void)
{
    struct ar_gid entry;

    for (uint32_t slot = 0; slot < AR_GID_SLOTS; slot++)
        if (find_gid(slot, &entry) && !ar_gid_is_loopback(&entry.gid))
            return true;
    return false;
}

/*
 * The interfaces that have a GID. Programs bind to the address of one and expect a device, which a
 * loopback address does not give, so that interface is listed only if there is no other.
 */
static bool list_interfaces(uint32_t index, struct ar_vfs_text *name)
{
    const bool skips_loopback = has_outer_interface();
    struct ar_gid entry;

    for (uint32_t slot = 0; slot < AR_GID_SLOTS; slot++) {
        if (find_gid(slot, &entry) && !(skips_loopback && ar_gid_is_loopback(&entry.gid)) &&
            is_first_of_interface(slot, &entry) && index-- == 0) {
            snprintf(name->text, sizeof(name->text), "%s", entry.interface);
            return true;
        }
    }
    return false;
}

static bool list_counters(uint32_t index, struct ar_vfs_text *name)
{
    if (index < AR_COUNTER_COUNT)
        snprintf(name->text, sizeof(name->text), "%s", ar_counter_name(index));
    return index < AR_COUNTER_COUNT;
}

/* Programs open the uverbs device only to check their permission. */
static int open_uverbs(int flags)
{
    return (int)syscall(SYS_openat, AT_FDCWD, "/dev/null", flags & (O_ACCMODE | O_CLOEXEC));
}

#define UVERBS_NUMBER "231:383"

static dev_t uverbs_number(void)
{
    return makedev(231, 383);
}

/* clang-format off */
static const struct ar_vfs_node port_counters[] = {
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

static const struct ar_vfs_node port_files[] = {
    {"cap_mask", .show = show_capabilities},
    {"counters", .children = port_counters},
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

static const struct ar_vfs_node uverbs_files[] = {
    {"abi_version", .text = "1"},
    {"dev", .text = UVERBS_NUMBER},
    {"ibdev", .text = DEVICE_NAME},
    {},
};

static const struct ar_vfs_node bus_files[] = {
    {"device", .show = show_part},
    {"infiniband_verbs", FOLDER({UVERBS_NAME, .children = uverbs_files})},
    {"local_cpulist", .show = show_cpu_list},
    {"local_cpus", .show = show_cpu_mask},
    {"net", FOLDER({.list = list_interfaces,
                    FOLDER({"dev_id", .text = "0x0"}, {"dev_port", .text = "0"})})},
    {"numa_node", .text = "-1"},
    {"vendor", .show = show_vendor},
    {},
};

static const struct ar_vfs_node device_files[] = {
    {"board_id", .text = "anyrdma"},
    {"device", .children = bus_files},
    {"fw_ver", .show = show_firmware},
    {"hca_type", .text = "anyrdma"},
    {"hw_rev", .show = show_hardware},
    {"node_desc", .text = DEVICE_NAME},
    {"node_guid", .show = show_guid},
    {"node_type", .text = "1: CA"},
    {"ports", FOLDER({"1", .children = port_files})},
    {"sys_image_guid", .show = show_guid},
    {},
};

static const struct ar_vfs_node character_devices[] = {
    {UVERBS_NAME, .open = open_uverbs, .device_number = uverbs_number},
    {"rdma_cm", .open = ar_rdma_cm_open, .device_number = ar_rdma_cm_device_number},
    {},
};

const struct ar_vfs_node ar_vfs_roots[] = {
    {"/sys/class/infiniband", FOLDER({DEVICE_NAME, .children = device_files})},
    {"/sys/class/infiniband_verbs", FOLDER({"abi_version", .text = "6"},
                                           {UVERBS_NAME, .children = uverbs_files})},
    {"/sys/class/misc/rdma_cm", FOLDER({"abi_version", .text = "4"})},
    {"/dev/infiniband", .children = character_devices},
    {},
};
/* clang-format on */
