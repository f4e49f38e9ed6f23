/* Taking completions, through ibv_poll_cq and through the extended interface. */
#pragma once

#include <infiniband/verbs.h>

int ar_poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wc);
int ar_start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr);
int ar_next_poll(struct ibv_cq_ex *ex);
void ar_cq_install_readers(struct ibv_cq_ex *cq);
