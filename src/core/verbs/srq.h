/* Shared receive queues: basic ones, and those for XRC and for tag matching. */
#pragma once

#include <infiniband/verbs.h>

struct ibv_srq *ar_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init);
int ar_modify_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr, int mask);
int ar_query_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr);
int ar_get_srq_num(struct ibv_srq *srq, uint32_t *number);
int ar_destroy_srq(struct ibv_srq *ibv);
int ar_post_srq_ops(struct ibv_srq *ibv, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad_wr);
