/* Creating, resizing and destroying CQs. */
#pragma once

#include <infiniband/verbs.h>

struct ibv_cq_ex *ar_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *init);
int ar_resize_cq(struct ibv_cq *ibv, int cqe);
int ar_modify_cq(struct ibv_cq *ibv, struct ibv_modify_cq_attr *attr);
int ar_destroy_cq(struct ibv_cq *ibv);
