/*
 * Writes to a region with IBV_ACCESS_RELAXED_ORDERING, which land in any order. They do so before
 * they are acknowledged, since ibv_reg_mr(3) promises that a completion makes all data visible.
 */
#pragma once

#include "core/queue/qp.h"

/* As the observer's. */
bool ar_chaos_defer_write(struct ar_qp *qp, char *to, const void *data, uint32_t length);
void ar_chaos_land_writes(struct ar_qp *qp);
