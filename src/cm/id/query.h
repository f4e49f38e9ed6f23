/* What librdmacm asks about an id: addresses, the route, and attributes for the id's QP. */
#pragma once

#include "cm/id/cma.h"

void ar_cm_id_query_address(const struct ar_cm_id *id, struct rdma_ucm_query_addr_resp *response);
void ar_cm_id_query_gids(const struct ar_cm_id *id, struct rdma_ucm_query_addr_resp *response);
/* Returns the number of paths, 0 or 1. */
uint32_t ar_cm_id_query_path(const struct ar_cm_id *id, struct ib_path_rec_data *data);
void ar_cm_id_query_route(const struct ar_cm_id *id, struct rdma_ucm_query_route_resp *response);
/* As ib_cm_init_qp_attr(). */
int ar_cm_id_query_qp(const struct ar_cm_id *id, enum ibv_qp_state state,
                      struct ib_uverbs_qp_attr *attr);
uint8_t ar_cm_id_ack_timeout(const struct ar_cm_id *id);
