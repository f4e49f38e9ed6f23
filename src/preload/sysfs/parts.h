/* What layout.c puts together: the files of a port, and those of a PCI function. */
#pragma once

#include "base/value.h"
#include "core/device/device.h"
#include "preload/sysfs/vfs_tree.h"

/* Appends to the text. The result is 0, as from a `show` function that succeeds. */
#define AR_SYSFS_PRINT(out, ...) (ar_append((out)->text, __VA_ARGS__), 0)

/* Defines the `show` function of a file that is formatted text. */
#define AR_SYSFS_SHOW(name, ...)                                                      \
    static int show_##name(const struct ar_vfs_entry *entry, struct ar_vfs_text *out) \
    {                                                                                 \
        return AR_SYSFS_PRINT(out, __VA_ARGS__);                                      \
    }

extern const struct ar_vfs_node ar_sysfs_port_files[];

/* In groups of four hexadecimal digits, as GUIDs and GIDs are written. */
int ar_sysfs_print_groups(struct ar_vfs_text *out, const void *data, size_t size);

/* A `list` function for the interfaces that a device uses. */
bool ar_sysfs_list_interfaces(const char *folder, struct ar_device *device, uint32_t index,
                              struct ar_vfs_name *name);

/* The way to a device. The index of an entry of `ar_pci_files` says which part it is about. */
enum ar_pci_part {
    AR_PCI_ROOT,
    AR_PCI_BRIDGE,
    AR_PCI_BUS, /* behind the bridge */
    AR_PCI_FUNCTION,
};

struct ar_pci_address {
    char text[24];
};

struct ar_pci_address ar_pci_address(const struct ar_device *device, enum ar_pci_part part);

/* The files that a bridge and a function both have, and those of a bus. */
extern const struct ar_vfs_node ar_pci_files[];
extern const struct ar_vfs_node ar_pci_bus_files[];
