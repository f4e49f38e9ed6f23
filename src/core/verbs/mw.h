/* Allocating memory windows. */
#pragma once

#include <infiniband/verbs.h>

struct ibv_mw *ar_alloc_mw(struct ibv_pd *ibv_pd, enum ibv_mw_type type);
int ar_dealloc_mw(struct ibv_mw *ibv);
