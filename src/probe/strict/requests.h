/* The strict checks of send requests: what both QPs must agree on, and the buffers. */
#pragma once

#include "probe/probed_qp.h"

/* All inside the QP's engine. */

/* Once for each request, as soon as it is posted. */
void ar_strict_note_request(struct ar_probed_qp *probed, uint32_t index);

/* Once for the request at sq.next, before the link gets it. False if it must not touch its buffer.
 */
bool ar_strict_check_request(struct ar_probed_qp *probed, const struct ar_wqe *wqe,
                             const struct ar_buffer *buffer);
/* The same request, whenever no byte of it can have arrived yet. */
void ar_strict_check_buffer(struct ar_probed_qp *probed, const struct ar_wqe *wqe,
                            const struct ar_buffer *buffer);

/* Also at completions, since the first requests may be posted before the peer connects. */
void ar_strict_check_peer(struct ar_probed_qp *probed);
