/* Multicast: which of this process's UD QPs are in which IP group. */
#pragma once

#include "core/queue/qp.h"
#include "link/roce/state.h"

/* The link's `join` and `leave`. */
int ar_groups_join(struct ar_qp *qp, const union ibv_gid *gid);
void ar_groups_leave(struct ar_qp *qp, const union ibv_gid *gid);

/* Gives the packet to every member. Outside any engine. */
void ar_groups_deliver(struct ar_roce_link *link, const struct ar_inbound *packet);
