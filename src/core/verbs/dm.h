/* Device memory is a memfd, so peers can map it. */
#pragma once

#include <infiniband/verbs.h>

struct ibv_dm *ar_alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr);
int ar_free_dm(struct ibv_dm *ibv);
