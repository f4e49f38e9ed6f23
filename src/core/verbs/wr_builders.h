/*
 * The ibv_wr_* interface. Requests are built in the free slots of the send queue, outside the
 * engine, and become visible together in ibv_wr_complete. The first error fails the whole batch.
 */
#pragma once

#include "core/queue/qp.h"

int ar_wr_complete(struct ibv_qp_ex *ex);

/* 0, or EOPNOTSUPP if the transport lacks one of these operations. */
int ar_qp_install_builders(struct ar_qp *qp, uint64_t send_ops_flags, bool in_thread_domain);
