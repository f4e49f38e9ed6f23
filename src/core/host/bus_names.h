/* The names of the bus's sockets: claiming a block, and connecting to its owner. */
#pragma once

#include "core/host/bus.h"

/* As ar_bus_open(). `*fd` is bound, and may not be listening yet. */
int ar_block_claim_first(struct ar_host *host, int *fd, uint32_t *block, uint32_t *max_qps);

/* Claims one that fits beside `blocks`, as near to `first` as it can. -1 if there is none. */
int ar_block_claim_next(const struct ar_host *host, uint32_t first, const struct ar_blocks *blocks,
                        uint32_t *block);

/* -1 and errno: ECONNREFUSED if nobody has it, or EAGAIN if too many sockets wait for its owner. */
int ar_block_connect(const struct ar_host *host, uint32_t block, bool blocking);
