/* What --chaos does to a QP's send requests: they leave late, and their targets hold poison. */
#pragma once

#include "probe/probed_qp.h"

/* All inside the QP's engine. */

void ar_chaos_attach(struct ar_probed_qp *probed);
/* No byte lands through the QP after this. */
void ar_chaos_detach(struct ar_probed_qp *probed);

/* Once for each request, as soon as it is posted. */
void ar_chaos_note_request(struct ar_probed_qp *probed, uint32_t index);
/* For the request at sq.next: when it may leave, or 0 if now. */
uint64_t ar_chaos_late_until(struct ar_probed_qp *probed);
