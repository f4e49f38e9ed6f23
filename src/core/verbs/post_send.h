/* ibv_post_send, with a short path for a lone request. */
#pragma once

#include <infiniband/verbs.h>

int ar_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int ar_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);
