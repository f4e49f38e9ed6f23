/* The character device /dev/infiniband/rdma_cm, for the tree of vfs.h. */
#pragma once

#include "preload/vfs.h"

int ar_rdma_cm_open(int flags);
dev_t ar_rdma_cm_device_number(void);

/* Whether a descriptor, whose real status has this mode, stands for the device. */
bool ar_rdma_cm_find_open(int fd, mode_t mode, struct ar_vfs_entry *entry);
