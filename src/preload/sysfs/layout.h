/* The devices' files in /sys and /dev, in the formats of the kernel's sysfs-class-infiniband. */
#pragma once

#include "preload/sysfs/vfs_tree.h"

extern const struct ar_vfs_node ar_sysfs_root;

/*
 * Fills in the variables of a pattern, for the entry at `path`:
 *   $n  the device's name           $r  its PCI root bus, such as 1000:00
 *   $u  that of its uverbs device   $b  the address of its bridge
 *   $d  that of its driver          $f  the address of its function
 *   $t  the path's last two names   $s  the function's bus, such as 1000:01
 */
void ar_sysfs_expand(const char *pattern, const struct ar_device *device, const char *path,
                     char *out, size_t size);
