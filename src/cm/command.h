/* The commands of <rdma/rdma_user_cm.h>, as ucma_write(): checks sizes, finds the id, and runs. */
#pragma once

#include "cm/id/cma.h"

/* Takes the lock itself. Returns 0 or an errno value: EBADF if the pipe is none of the channels. */
int ar_cm_command_execute(struct ar_cma *cma, int fd, uint64_t pipe_key, const void *data,
                          size_t size);
