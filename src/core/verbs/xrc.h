/* XRC domains, and the handles by which programs hold XRC receive QPs. */
#pragma once

#include "core/queue/xrc.h"

struct ibv_xrcd *ar_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *init);
int ar_close_xrcd(struct ibv_xrcd *ibv);
int ar_xrc_call_handle(struct ar_qp *handle, enum ar_xrc_operation operation,
                       struct ibv_qp_attr *attr, int mask);
struct ibv_qp *ar_xrc_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *init);
struct ibv_qp *ar_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr);
int ar_xrc_close_handle(struct ar_qp *handle);
