/* The device's files in /sys and /dev, in the formats of the kernel's sysfs-class-infiniband. */
#pragma once

#include "preload/vfs.h"

/* The folders at the top of the tree, each named by its whole path. */
extern const struct ar_vfs_node ar_vfs_roots[];
