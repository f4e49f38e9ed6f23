/*
 * The devices' places on an imagined PCI bus, and the files that describe them. The bus is a domain
 * that the machine does not use. It has a root bus on each NUMA node with a device, and each device
 * is alone behind a root port, as a card in a slot is: so none is nearer to another than to a CPU.
 */
#include <ctype.h>
#include <linux/pci_regs.h>
#include <stdlib.h>
#include <sys/sysinfo.h>

#include "base/maps.h"
#include "base/numa.h"
#include "base/options.h"
#include "base/sys.h"
#include "preload/rate.h"
#include "preload/runtime/start.h"
#include "preload/sysfs/parts.h"

#define NODES "/sys/devices/system/node"

enum {
    FIRST_DOMAIN = 0x1000,
    DOMAINS = 0x1000,
    MAX_CPUS = 8192,
    LANES = 16,
    REGION_BYTES = 32 << 20,
};

static struct {
    uint32_t domain;
    int node[AR_MAX_DEVICES];
    uint32_t first_on_node[AR_MAX_DEVICES];
} layout;

struct number_search {
    const char *prefix;
    int base;
    size_t first;
    bool *found;
    size_t count;
};

static bool mark_number(char *name, void *argument)
{
    const struct number_search *search = argument;
    const size_t length = strlen(search->prefix);

    if (strncmp(name, search->prefix, length) != 0 || !isxdigit(name[length]))
        return true;

    const size_t index = strtoul(name + length, NULL, search->base) - search->first;
    if (index < search->count)
        search->found[index] = true;
    return true;
}

/* Marks the numbers that follow `prefix` in the names in a real folder, counted from `first`. */
static void find_numbers(const char *folder, const char *prefix, int base, size_t first,
                         bool *found, size_t count)
{
    ar_folder_walk(folder, mark_number, &(struct number_search){prefix, base, first, found, count});
}

/* Such as "0-3,8-11", for a node or with -1 for the machine. False if it has none. */
static bool read_cpu_list(int node, char *list, size_t size)
{
    char path[64] = "/sys/devices/system/cpu/online";

    if (node >= 0)
        snprintf(path, sizeof(path), NODES "/node%d/cpulist", node);
    memset(list, 0, size);
    ar_sys_read_file(path, list, size - 1);
    list[strcspn(list, "\n")] = '\0';
    return isdigit(*list);
}

static void make_layout(void)
{
    bool is_taken[DOMAINS] = {false};
    bool is_node[AR_MAX_NUMA_NODES] = {false};
    int16_t nodes[AR_MAX_NUMA_NODES];
    uint32_t node_count = 0;
    uint32_t count = 0;
    char list[8];

    find_numbers("/sys/bus/pci/devices", "", 16, FIRST_DOMAIN, is_taken, DOMAINS);
    find_numbers("/sys/devices", "pci", 16, FIRST_DOMAIN, is_taken, DOMAINS);
    while (layout.domain < DOMAINS && is_taken[layout.domain])
        layout.domain++;
    layout.domain += FIRST_DOMAIN;

    find_numbers(NODES, "node", 10, 0, is_node, AR_MAX_NUMA_NODES);
    for (int node = 0; node < AR_MAX_NUMA_NODES; node++)
        if (is_node[node] && read_cpu_list(node, list, sizeof(list)))
            nodes[node_count++] = (int16_t)node;
    while (ar_preload_device(count))
        count++;
    /* Neighbours share a node, as in a server. Firmware with one node seldom names it. */
    for (uint32_t i = 0; i < count; i++) {
        layout.node[i] = node_count > 1 ? nodes[i * node_count / count] : -1;
        layout.first_on_node[i] =
            i && layout.node[i] == layout.node[i - 1] ? layout.first_on_node[i - 1] : i;
    }
}

/* Its hexadecimal digits are all decimal ones, since UCX reads a root's name with %d. */
static uint8_t bus_of(const struct ar_device *device, enum ar_pci_part part)
{
    const uint32_t index = device->config.index;
    const uint32_t bus = part >= AR_PCI_BUS ? 2 * index + 1 : 2 * layout.first_on_node[index];

    return (uint8_t)(bus / 10 * 16 + bus % 10);
}

/* Every path to the files below has been through here. */
struct ar_pci_address ar_pci_address(const struct ar_device *device, enum ar_pci_part part)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct ar_pci_address address = {""};

    pthread_once(&once, make_layout);
    ar_append(address.text, "%04x:%02x", layout.domain, bus_of(device, part));
    if (part == AR_PCI_BRIDGE || part == AR_PCI_FUNCTION)
        ar_append(address.text, ":%02x.0", part == AR_PCI_BRIDGE ? device->config.index + 1 : 0);
    return address;
}

struct part {
    uint16_t vendor, id;
    uint32_t class;
    const char *driver;
    uint8_t generation; /* of PCI Express: the first from 3 on that carries the port's rate */
    uint64_t region;    /* scripts tell whether two devices are one by their `resource` */
};

static struct part part_of(const struct ar_vfs_entry *entry)
{
    const struct ar_identity *identity = &entry->device->config.identity;
    struct part part = {
        .vendor = identity->pci_vendor,
        .id = (uint16_t)identity->vendor_part_id,
        .class = identity->is_infiniband ? 0x020700 : 0x020000,
        .driver = identity->driver,
        .generation = 3,
        .region = UINT64_C(0xa27d) << 32 | entry->device->config.index * REGION_BYTES,
    };

    for (uint32_t tenths_of_gbps = 1260;
         tenths_of_gbps < ar_rate_of(identity).tenths_of_gbps && part.generation < 6;
         tenths_of_gbps *= 2)
        part.generation++;
    /* Not the imitated vendor's, whose adapters scripts count with lspci. */
    if (entry->index == AR_PCI_BRIDGE)
        part = (struct part){
            ar_own_identity().pci_vendor, 1, 0x060400, "pcieport", part.generation, 0};
    return part;
}

static int node_of(const struct ar_vfs_entry *entry)
{
    return layout.node[entry->device->config.index];
}

/* clang-format off */
AR_SYSFS_SHOW(vendor, "0x%04x", part_of(entry).vendor)
AR_SYSFS_SHOW(id, "0x%04x", part_of(entry).id)
AR_SYSFS_SHOW(class, "0x%06x", part_of(entry).class)
AR_SYSFS_SHOW(node, "%d", node_of(entry))
AR_SYSFS_SHOW(speed, "%u.0 GT/s PCIe", 1U << part_of(entry).generation)

static int show_modalias(const struct ar_vfs_entry *entry, struct ar_vfs_text *out)
/* clang-format on */
{
    const struct part part = part_of(entry);

    return AR_SYSFS_PRINT(out, "pci:v%08Xd%08Xsv%08Xsd%08Xbc%02Xsc%02Xi00", part.vendor, part.id, 0,
                          0, part.class >> 16, part.class >> 8 & 0xff);
}

static int show_uevent(const struct ar_vfs_entry *entry, struct ar_vfs_text *out)
{
    const struct part part = part_of(entry);

    ar_append(out->text,
              "DRIVER=%s\nPCI_CLASS=%X\nPCI_ID=%04X:%04X\nPCI_SUBSYS_ID=0000:0000\n"
              "PCI_SLOT_NAME=%s\nMODALIAS=",
              part.driver, part.class, part.vendor, part.id,
              ar_pci_address(entry->device, entry->index).text);
    return show_modalias(entry, out);
}

/* The start, end and flags of six regions and a ROM. Only a function's first is there. */
static int show_resource(const struct ar_vfs_entry *entry, struct ar_vfs_text *out)
{
    const unsigned long long prefetchable_memory_64 = 0x14220c;
    unsigned long long start = part_of(entry).region;

    for (int i = 0; i < 7; i++, start = 0)
        ar_append(out->text, "%s0x%016llx 0x%016llx 0x%016llx", i ? "\n" : "", start,
                  start ? start + REGION_BYTES - 1 : 0, start ? prefetchable_memory_64 : 0);
    return 0;
}

static void put(struct ar_vfs_text *out, size_t offset, size_t size, uint64_t value)
{
    value = htole64(value);
    memcpy(out->text + offset, &value, size);
}

/* The header, and the one capability that has the link. hwloc learns a bridge's buses here. */
static int show_config(const struct ar_vfs_entry *entry, struct ar_vfs_text *out)
{
    const size_t express = PCI_STD_HEADER_SIZEOF;
    const struct part part = part_of(entry);
    const bool is_bridge = entry->index == AR_PCI_BRIDGE;
    const uint32_t link = part.generation | LANES << PCI_EXP_LNKSTA_NLW_SHIFT;

    put(out, PCI_VENDOR_ID, 2, part.vendor);
    put(out, PCI_DEVICE_ID, 2, part.id);
    put(out, PCI_COMMAND, 2, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
    put(out, PCI_STATUS, 2, PCI_STATUS_CAP_LIST);
    put(out, PCI_CLASS_PROG, 3, part.class);
    put(out, PCI_CAPABILITY_LIST, 1, express);
    put(out, express, 1, PCI_CAP_ID_EXP);
    put(out, express + PCI_EXP_FLAGS, 2,
        2 | (is_bridge ? PCI_EXP_TYPE_ROOT_PORT : PCI_EXP_TYPE_ENDPOINT) << 4);
    put(out, express + PCI_EXP_LNKCAP, 4, link);
    put(out, express + PCI_EXP_LNKSTA, 2, link);
    if (is_bridge) {
        put(out, PCI_HEADER_TYPE, 1, PCI_HEADER_TYPE_BRIDGE);
        put(out, PCI_PRIMARY_BUS, 1, bus_of(entry->device, AR_PCI_BRIDGE));
        put(out, PCI_SECONDARY_BUS, 1, bus_of(entry->device, AR_PCI_BUS));
        put(out, PCI_SUBORDINATE_BUS, 1, bus_of(entry->device, AR_PCI_BUS));
    } else {
        put(out, PCI_BASE_ADDRESS_0, 8,
            part.region | PCI_BASE_ADDRESS_MEM_TYPE_64 | PCI_BASE_ADDRESS_MEM_PREFETCH);
    }
    return 0;
}

static int show_cpu_list(const struct ar_vfs_entry *entry, struct ar_vfs_text *out)
{
    if (read_cpu_list(node_of(entry), out->text, sizeof(out->text)))
        return 0;
    return AR_SYSFS_PRINT(out, get_nprocs() > 1 ? "0-%d" : "%d", get_nprocs() - 1);
}

/* In words of 32 bits, the highest first, with a bit for each CPU that the machine can have. */
static int show_cpu_mask(const struct ar_vfs_entry *entry, struct ar_vfs_text *out)
{
    uint32_t words[MAX_CPUS / 32] = {0};
    size_t highest = ar_min((size_t)get_nprocs_conf(), MAX_CPUS) - 1;

    show_cpu_list(entry, out);
    for (char *next = out->text; isdigit(*next); next += *next == ',') {
        size_t cpu = strtoul(next, &next, 10);

        for (const size_t last = *next == '-' ? strtoul(next + 1, &next, 10) : cpu;
             cpu <= last && cpu < MAX_CPUS; cpu++) {
            words[cpu / 32] |= 1U << cpu % 32;
            highest = ar_max(highest, cpu);
        }
    }
    snprintf(out->text, sizeof(out->text), "%0*x", (int)(highest % 32 / 4 + 1),
             words[highest / 32]);
    for (size_t word = highest / 32; word--;)
        ar_append(out->text, ",%08x", words[word]);
    return 0;
}

const struct ar_vfs_node ar_pci_files[] = {
    {"class", .show = show_class},
    {"config", .show = show_config, .binary_size = PCI_CFG_SPACE_SIZE},
    {"current_link_speed", .show = show_speed},
    {"current_link_width", .text = "16"},
    {"device", .show = show_id},
    {"enable", .text = "1"},
    {"irq", .text = "0"},
    {"local_cpulist", .show = show_cpu_list},
    {"local_cpus", .show = show_cpu_mask},
    {"max_link_speed", .show = show_speed},
    {"max_link_width", .text = "16"},
    {"modalias", .show = show_modalias},
    {"numa_node", .show = show_node},
    {"resource", .show = show_resource},
    {"revision", .text = "0x00"},
    {"subsystem", .link = "/sys/bus/pci"},
    {"subsystem_device", .text = "0x0000"},
    {"subsystem_vendor", .text = "0x0000"},
    {"uevent", .show = show_uevent},
    {"vendor", .show = show_vendor},
    {},
};

const struct ar_vfs_node ar_pci_bus_files[] = {
    {"cpuaffinity", .show = show_cpu_mask},
    {"cpulistaffinity", .show = show_cpu_list},
    {"subsystem", .link = "/sys/class/pci_bus"},
    {},
};
