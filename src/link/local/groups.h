/*
 * Multicast without a daemon. An attached QP binds an abstract socket named for the group and its
 * number, which vanishes with its process, and senders read these names from /proc/net/unix. In a
 * fabric they are files in its folder.
 */
#pragma once

#include "core/queue/qp.h"

/* Operations of the link. */
int ar_group_join(struct ar_qp *qp, const union ibv_gid *group);
void ar_group_leave(struct ar_qp *qp, const union ibv_gid *group);

/* The least QP number above `after` that is attached to the group, or 0. */
uint32_t ar_group_next_member(const struct ar_device *device, const union ibv_gid *group,
                              uint32_t after);
