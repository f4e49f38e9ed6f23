/* Completion channels, and the arming of CQs. */
#pragma once

#include <infiniband/verbs.h>

struct ibv_comp_channel *ar_create_comp_channel(struct ibv_context *context);
int ar_destroy_comp_channel(struct ibv_comp_channel *ibv);
int ar_req_notify_cq(struct ibv_cq *ibv, int solicited_only);
int ar_get_cq_event(struct ibv_comp_channel *ibv, struct ibv_cq **cq, void **cq_context);
