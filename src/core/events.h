/* Asynchronous events. */
#pragma once

#include <infiniband/verbs.h>

struct ar_cq;
struct ar_qp;
struct ar_srq;

void ar_raise_qp_event(struct ar_qp *qp, enum ibv_event_type type);
void ar_raise_cq_event(struct ar_cq *cq, enum ibv_event_type type);
void ar_raise_srq_event(struct ar_srq *srq, enum ibv_event_type type);
/* On every context. Outside any engine. */
void ar_raise_port_event(enum ibv_event_type type);
