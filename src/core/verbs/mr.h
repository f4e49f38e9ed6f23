/* Memory regions: registering, changing and prefetching them. */
#pragma once

#include <infiniband/verbs.h>

struct ibv_mr *ar_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                               unsigned int access);
struct ibv_mr *ar_alloc_null_mr(struct ibv_pd *pd);
struct ibv_mr *ar_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *ibv_dm, uint64_t offset,
                            size_t length, unsigned int access);
int ar_rereg_mr(struct ibv_mr *ibv, int flags, struct ibv_pd *pd, void *addr, size_t length,
                int access);
int ar_dereg_mr(struct ibv_mr *ibv);
int ar_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
                 struct ibv_sge *list, uint32_t count);
