/* Shows each request to --strict and --chaos as soon as it is posted, long before its turn. */
#pragma once

#include "probe/probed_qp.h"

/* Inside the QP's engine: those that are new. */
void ar_probe_note_posted(struct ar_probed_qp *probed);

/* Around a verb that posts, so that its requests get its call stack. */
void ar_probe_begin_post(const struct ar_qp *qp);
void ar_probe_end_post(struct ar_qp *qp);
