/* The commands of <rdma/rdma_user_cm.h>, as ucma_write(): checks sizes, finds the id, and runs. */
#pragma once

#include "cm/id/cma.h"

/* For the channel with this descriptor and key. Takes the lock. Returns 0 or an errno value. */
int ar_cm_command_execute(struct ar_cma *cma, int fd, uint64_t key, const void *data, size_t size);
