/* rdma_connect, rdma_accept, rdma_reject, rdma_disconnect and rdma_notify, as in Linux's cma.c. */
#pragma once

#include "cm/id/cma.h"

int ar_cm_id_connect(struct ar_cm_id *id, const struct rdma_ucm_connect *command);
int ar_cm_id_accept(struct ar_cm_id *id, const struct rdma_ucm_accept *command);
int ar_cm_id_reject(struct ar_cm_id *id, const struct rdma_ucm_reject *command);
int ar_cm_id_disconnect(struct ar_cm_id *id);
int ar_cm_id_notify(struct ar_cm_id *id, enum ibv_event_type type);
