/* What librdmacm sets and asks about an id: options, addresses, the route, and QP attributes. */
#pragma once

#include "cm/id/cma.h"

int ar_cm_id_set_option(struct ar_cm_id *id, uint32_t level, uint32_t name, const void *value,
                        size_t size);
void ar_cm_id_query_address(const struct ar_cm_id *id, bool as_gids,
                            struct rdma_ucm_query_addr_resp *response);
/* Returns the number of paths, 0 or 1. */
uint32_t ar_cm_id_query_path(const struct ar_cm_id *id, struct ib_path_rec_data *data);
void ar_cm_id_query_route(const struct ar_cm_id *id, struct rdma_ucm_query_route_resp *response);
/* As ib_cm_init_qp_attr(). */
int ar_cm_id_init_qp_attr(const struct ar_cm_id *id, enum ibv_qp_state state,
                          struct ib_uverbs_qp_attr *attr);
uint8_t ar_cm_id_ack_timeout(const struct ar_cm_id *id);
