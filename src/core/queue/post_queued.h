/* Posting by way of the send queue: for any request in any state, with all of the verb's errors. */
#pragma once

#include "core/queue/qp.h"

/* Each is called inside the QP's engine, leaves it, and returns what the verb does. */
int ar_post_queued(struct ar_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int ar_post_bind(struct ar_qp *qp, struct ibv_send_wr *wr);
