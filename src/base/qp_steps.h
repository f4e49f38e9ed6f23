/* Taking a QP from RESET to RTS. */
#pragma once

#include <infiniband/verbs.h>

/* Exactly the attributes that the move to `state` requires, as ibv_modify_qp(3) lists them. */
static inline int ar_qp_step_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
    const int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    const int requester = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    const int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;

    if (state == IBV_QPS_INIT)
        return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
               (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    if (state == IBV_QPS_RTR)
        return IBV_QP_STATE | (type == IBV_QPT_UD ? 0 : path) |
               (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV ? responder : 0);
    return IBV_QP_STATE | IBV_QP_SQ_PSN |
           (type == IBV_QPT_UD || type == IBV_QPT_UC ? 0 : IBV_QP_TIMEOUT) |
           (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND ? requester : 0);
}

/* Returns 0, or the error of the move that failed. */
static inline int ar_qp_step_to_rts(struct ibv_qp *qp, struct ibv_qp_attr attr)
{
    int error = 0;

    for (attr.qp_state = IBV_QPS_INIT; !error && attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
        error = ibv_modify_qp(qp, &attr, ar_qp_step_mask(qp->qp_type, attr.qp_state));
    return error;
}
