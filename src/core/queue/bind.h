/* Binding and invalidating memory windows. Peers never access one directly, so none is told. */
#pragma once

#include "core/memory/region.h"
#include "core/queue/qp.h"

/* These two run inside the QP's engine, and explain why they return false. */
bool ar_mw_bind(const struct ar_qp *qp, const struct ar_bind *bind, uint32_t new_key);
bool ar_mw_invalidate(const struct ar_qp *qp, uint32_t key, bool remotely);

/* Under the key lock. */
void ar_mw_unbind(struct ar_mw *mw);
