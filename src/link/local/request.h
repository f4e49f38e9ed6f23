/* Sending a request: straight into the peer's memory where that is best, else through the ring. */
#pragma once

#include "core/queue/qp.h"

/* The link's `send`. */
enum ar_send_result ar_request_send(struct ar_qp *qp, struct ar_wqe *wqe,
                                    const struct ar_buffer *buffer);
