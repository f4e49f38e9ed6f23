/* What ibv_modify_qp and ibv_query_qp do, from inside the QP's engine. */
#pragma once

#include "core/queue/qp.h"

/* Returns 0 or an explained errno value. */
int ar_qp_modify(struct ar_qp *qp, const struct ibv_qp_attr *attr, int mask);
void ar_qp_describe(const struct ar_qp *qp, struct ibv_qp_attr *attr);
