/* Creating, changing and destroying QPs. */
#pragma once

#include <infiniband/verbs.h>

struct ibv_qp *ar_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init);
struct ibv_qp_ex *ar_qp_to_qp_ex(struct ibv_qp *qp);
int ar_destroy_qp(struct ibv_qp *ibv);
int ar_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask);
int ar_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask,
                struct ibv_qp_init_attr *init);
