/* Asynchronous events about QPs and SRQs. */
#pragma once

#include "core/queue/qp.h"
#include "core/queue/srq.h"

void ar_raise_qp_event(struct ar_qp *qp, enum ibv_event_type type);
/* Only on this handle of an XRC receive QP. From anywhere. */
void ar_raise_handle_event(struct ar_qp *qp, enum ibv_event_type type);
void ar_raise_srq_event(struct ar_srq *srq, enum ibv_event_type type);
