/* Address handles. */
#pragma once

#include <infiniband/verbs.h>

int ar_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc,
                       struct ibv_grh *grh, struct ibv_ah_attr *attr);
struct ibv_ah *ar_create_ah(struct ibv_pd *ibv_pd, struct ibv_ah_attr *attr);
int ar_destroy_ah(struct ibv_ah *ibv);
