/*
 * Tag matching: the receive side of a QP of a TM-SRQ (rdma-core's tag_matching.md). A message is
 * collected whole and then matched, so the links need not know about its headers.
 */
#pragma once

#include "core/queue/qp.h"

/* Before the QP is published. Returns 0 or an explained errno value. */
int ar_tags_join(struct ar_qp *qp);
void ar_tags_leave(struct ar_qp *qp);
