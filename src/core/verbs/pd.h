/* Protection domains, thread domains and parent domains. */
#pragma once

#include <infiniband/verbs.h>

struct ibv_pd *ar_alloc_pd(struct ibv_context *context);
struct ibv_pd *ar_alloc_parent_domain(struct ibv_context *context,
                                      struct ibv_parent_domain_init_attr *attr);
int ar_dealloc_pd(struct ibv_pd *ibv);
struct ibv_td *ar_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr);
int ar_dealloc_td(struct ibv_td *ibv);
