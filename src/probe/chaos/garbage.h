/* The fields of a completion that ibv_poll_cq(3) leaves undefined. */
#pragma once

#include "core/queue/qp.h"

/* Fills them with garbage made of `roll`. `qp` may be NULL if it is not known. */
void ar_chaos_spoil(struct ibv_wc *wc, const struct ar_qp *qp, uint64_t roll);
