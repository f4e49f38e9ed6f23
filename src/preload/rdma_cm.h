/* The character device /dev/infiniband/rdma_cm, for the tree of vfs.h. */
#pragma once

#include <sys/types.h>

int ar_rdma_cm_open(int flags);
/* Before the program closes these descriptors, whatever they are. */
void ar_rdma_cm_close(unsigned int first, unsigned int last);
dev_t ar_rdma_cm_device_number(void);
