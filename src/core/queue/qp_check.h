/*
 * Which transitions a QP may make, with which attributes, and the range of each. The table follows
 * IBA 11.2.4.2, as ib_modify_qp_is_ok() in Linux does.
 */
#pragma once

#include "core/queue/qp.h"

int ar_qp_relevant_mask(const struct ar_qp *qp, int mask);

/* Returns 0 or an explained errno value. */
int ar_qp_check_modify(const struct ar_qp *qp, const struct ibv_qp_attr *attr, int mask);
