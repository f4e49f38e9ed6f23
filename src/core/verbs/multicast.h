/* The multicast groups that a UD QP is attached to. */
#pragma once

#include "core/queue/qp.h"

int ar_attach_mcast(struct ibv_qp *ibv, const union ibv_gid *gid, uint16_t lid);
int ar_detach_mcast(struct ibv_qp *ibv, const union ibv_gid *gid, uint16_t lid);
void ar_qp_leave_groups(struct ar_qp *qp);
