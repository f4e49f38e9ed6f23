/* The shape of the tree: where each device's folders are, and the links that lead to them. */
#include "preload/sysfs/layout.h"

#include <stdlib.h>
#include <sys/sysmacros.h>

#include "base/sys.h"
#include "core/setup.h"
#include "preload/rdma_cm.h"
#include "preload/sysfs/parts.h"

#define FOLDER AR_VFS_FOLDER

#define ROOT "/sys/devices/pci$r"
#define BRIDGE ROOT "/$b"
#define FUNCTION BRIDGE "/$f"
#define DEVICE FUNCTION "/infiniband/$n"
#define UVERBS FUNCTION "/infiniband_verbs/$u"

static const char *last_two_names(const char *path)
{
    return (char *)memrchr(path, '/', (size_t)(strrchr(path, '/') - path)) + 1;
}

void ar_sysfs_expand(const char *pattern, const struct ar_device *device, const char *path,
                     char *out, size_t size)
{
    const char *const end = out + size - 1;

    for (; *pattern && out < end; pattern++) {
        struct ar_pci_address address;
        const char *value;

        if (*pattern != '$') {
            *out++ = *pattern;
            continue;
        }
        switch (*++pattern) {
        case 'n':
            value = device->ibv.name;
            break;
        case 'u':
            value = device->ibv.dev_name;
            break;
        case 'd':
            value = device->config.identity.driver;
            break;
        case 't':
            value = last_two_names(path);
            break;
        default:
            address = ar_pci_address(device, *pattern == 'r'   ? AR_PCI_ROOT
                                             : *pattern == 'b' ? AR_PCI_BRIDGE
                                             : *pattern == 's' ? AR_PCI_BUS
                                                               : AR_PCI_FUNCTION);
            value = address.text;
        }
        out = mempcpy(out, value, strnlen(value, (size_t)(end - out)));
    }
    *out = '\0';
}

/* Programs open a uverbs device only to check their permission. */
static int open_uverbs(int flags)
{
    return (int)syscall(SYS_openat, AT_FDCWD, "/dev/null", flags & (O_ACCMODE | O_CLOEXEC));
}

static dev_t uverbs_number(const struct ar_vfs_entry *entry)
{
    enum {
        MAJOR = 231,
        FIRST_MINOR = 192
    };

    return makedev(MAJOR,
                   FIRST_MINOR + strtoul(entry->device->ibv.dev_name + strlen("uverbs"), NULL, 10));
}

static dev_t rdma_cm_number(const struct ar_vfs_entry *entry)
{
    (void)entry;
    return ar_rdma_cm_device_number();
}

/* clang-format off */
AR_SYSFS_SHOW(board, "%s", entry->device->config.identity.board_id)
AR_SYSFS_SHOW(type, "%s", entry->device->config.identity.hca_type)
AR_SYSFS_SHOW(firmware, "%s", entry->device->config.identity.fw_ver)
AR_SYSFS_SHOW(hardware, "%x", entry->device->config.identity.hw_ver)
AR_SYSFS_SHOW(uverbs_number, "%u:%u", major(uverbs_number(entry)), minor(uverbs_number(entry)))
AR_SYSFS_SHOW(uverbs_event, "MAJOR=%u\nMINOR=%u\nDEVNAME=infiniband/%s",
              major(uverbs_number(entry)), minor(uverbs_number(entry)), entry->device->ibv.dev_name)

static int show_guid(const struct ar_vfs_entry *entry, struct ar_vfs_text *out)
/* clang-format on */
{
    const __be64 guid = ar_device_guid(entry->device);

    return ar_sysfs_print_groups(out, &guid, sizeof(guid));
}

/*
 * /sys/class/net/IFACE/device/infiniband must name a device that is tied to IFACE. So the tree
 * follows the real path of the interface, a name at a time. At its end a virtual interface gets a
 * link `device`. Any other has one already, and the folder that it leads to gets `infiniband`.
 * The next name is given only if it is `last`, or with NULL if it is a real one.
 */
static bool name_towards_interface(const char *folder, const struct ar_device *device,
                                   const char *last, struct ar_vfs_name *name)
{
    char link[64];
    char path[AR_VFS_PATH_MAX] = "";

    if (!device->config.interface)
        return false;
    snprintf(link, sizeof(link), "/sys/class/net/%s", device->config.interface);
    if (syscall(SYS_readlinkat, AT_FDCWD, link, path, sizeof(path) / 2) < 0 ||
        strncmp(path, "../../devices/", strlen("../../devices/")) != 0)
        return false;
    if (strstr(path, "/devices/virtual/"))
        ar_append(path, "/device");
    else
        memcpy((char *)last_two_names(path), "infiniband", sizeof("infiniband"));

    const char *next = path + strlen("../..") + strlen(folder + strlen("/sys")) + 1;
    snprintf(name->text, sizeof(name->text), "%.*s", (int)strcspn(next, "/"), next);
    return last ? strcmp(next, last) == 0 : strchr(next, '/') != NULL;
}

#define LIST_TOWARDS_INTERFACE(function, last)                                         \
    static bool function(const char *folder, struct ar_device *device, uint32_t index, \
                         struct ar_vfs_name *name)                                     \
    {                                                                                  \
        return index == 0 && name_towards_interface(folder, device, last, name);       \
    }

/* clang-format off */
LIST_TOWARDS_INTERFACE(list_real_folder, NULL)
LIST_TOWARDS_INTERFACE(list_device_link, "device")
LIST_TOWARDS_INTERFACE(list_infiniband, "infiniband")

static const struct ar_vfs_node towards_interface[] = {
    {.list = list_real_folder, .children = towards_interface},
    {.list = list_device_link, .link = FUNCTION},
    {.list = list_infiniband, FOLDER({"$n", .link = DEVICE})},
    {},
};

#define REAL(name) {name, .link = "/sys/class/net/$t"}

static const struct ar_vfs_node interface_files[] = {
    {"dev_id", .text = "0x0"},
    {"dev_port", .text = "0"},
    {"device", .link = FUNCTION},
    {"subsystem", .link = "/sys/class/net"},
    REAL("addr_len"), REAL("address"), REAL("carrier"), REAL("duplex"), REAL("flags"),
    REAL("ifindex"), REAL("mtu"), REAL("operstate"), REAL("speed"), REAL("statistics"),
    REAL("type"), REAL("uevent"),
    {},
};

static const struct ar_vfs_node device_files[] = {
    {"board_id", .show = show_board},
    {"device", .link = FUNCTION},
    {"fw_ver", .show = show_firmware},
    {"hca_type", .show = show_type},
    {"hw_rev", .show = show_hardware},
    {"node_desc", .text = "$n"},
    {"node_guid", .show = show_guid},
    {"node_type", .text = "1: CA"},
    {"ports", FOLDER({"1", .children = ar_sysfs_port_files})},
    {"subsystem", .link = "/sys/class/infiniband"},
    {"sys_image_guid", .show = show_guid},
    {"uevent", .text = "NAME=$n"},
    {},
};

static const struct ar_vfs_node uverbs_files[] = {
    {"abi_version", .text = "1"},
    {"dev", .show = show_uverbs_number},
    {"device", .link = FUNCTION},
    {"ibdev", .text = "$n"},
    {"subsystem", .link = "/sys/class/infiniband_verbs"},
    {"uevent", .show = show_uverbs_event},
    {},
};

static const struct ar_vfs_node function_files[] = {
    {"driver", .link = "/sys/bus/pci/drivers/$d"},
    {"infiniband", FOLDER({"$n", .children = device_files})},
    {"infiniband_verbs", FOLDER({"$u", .children = uverbs_files})},
    {"net", FOLDER({.list = ar_sysfs_list_interfaces, .children = interface_files})},
    {.children = ar_pci_files},
};

#define BUS(name, parent) \
    {"pci_bus", FOLDER({name, FOLDER({"device", .link = (parent)}, {.children = ar_pci_bus_files})})}

static const struct ar_vfs_node bridge_files[] = {
    {"$f", .children = function_files, .index = AR_PCI_FUNCTION},
    {"driver", .link = "/sys/bus/pci/drivers/pcieport"},
    BUS("$s", BRIDGE),
    {.children = ar_pci_files},
};

static const struct ar_vfs_node devices[] = {
    {"pci$r", FOLDER({"$b", .children = bridge_files, .index = AR_PCI_BRIDGE}, BUS("$r", ROOT))},
    {.children = towards_interface},
};

static const struct ar_vfs_node pci_bus[] = {
    {"devices", FOLDER({"$b", .link = BRIDGE}, {"$f", .link = FUNCTION})},
    {"drivers", FOLDER({"pcieport", FOLDER({"$b", .link = BRIDGE})},
                       {"$d", FOLDER({"$f", .link = FUNCTION},
                                     {"module", .link = "/sys/module/$d"})})},
    {},
};

static const struct ar_vfs_node classes[] = {
    {"infiniband", FOLDER({"$n", .link = DEVICE})},
    /* It has no umad devices, since nothing here would carry their MADs. */
    {"infiniband_mad", FOLDER({"abi_version", .text = "5"})},
    {"infiniband_verbs", FOLDER({"abi_version", .text = "6"}, {"$u", .link = UVERBS})},
    {"misc", FOLDER({"rdma_cm", FOLDER({"abi_version", .text = "4"})})},
    {"pci_bus", FOLDER({"$r", .link = ROOT "/pci_bus/$r"}, {"$s", .link = BRIDGE "/pci_bus/$s"})},
    {},
};

static const struct ar_vfs_node module_files[] = {{"initstate", .text = "live"}, {}};

static const struct ar_vfs_node modules[] = {
    {"ib_core", .children = module_files},
    {"ib_uverbs", .children = module_files},
    {"rdma_cm", .children = module_files},
    {"rdma_ucm", .children = module_files},
    {"$d", .children = module_files},
    {},
};

static const struct ar_vfs_node character_devices[] = {
    {"rdma_cm", .open = ar_rdma_cm_open, .device_number = rdma_cm_number},
    {"$u", .open = open_uverbs, .device_number = uverbs_number},
    {},
};

const struct ar_vfs_node ar_sysfs_root = {
    FOLDER({"dev", FOLDER({"infiniband", .children = character_devices})},
           {"sys", FOLDER({"bus", FOLDER({"pci", .children = pci_bus})},
                          {"class", .children = classes},
                          {"devices", .children = devices},
                          {"module", .children = modules})}),
};
/* clang-format on */
