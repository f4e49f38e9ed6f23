/* The strict checks of send requests: what both QPs must agree on, and the buffers. */
#pragma once

#include "core/queue/qp.h"

enum {
    AR_STRICT_WATCHES = 64,
};

/* A request whose buffer an adapter might not have read yet. */
struct ar_buffer_watch {
    const char *data; /* NULL in a free slot */
    uint64_t wr_id;
    uint64_t digest;
    uint64_t replies_polled; /* when it was posted */
    uint32_t length;
    uint32_t index; /* in the send queue */
};

struct ar_strict_qp {
    uint32_t reported; /* a bit for each enum ar_check */
    bool qp_params_checked;
    bool has_sent_rd_atomic;
    uint8_t peer_read_depth;
    struct ar_buffer_watch watches[AR_STRICT_WATCHES];
};

/* These two run inside the QP's engine. */

/* Once for each request, which is the one at sq.next. False if its buffer must not be touched. */
bool ar_strict_request(struct ar_strict_qp *strict, const struct ar_qp *qp,
                       const struct ar_wqe *wqe, const struct ar_buffer *buffer);

/* Checks the buffers of the requests that a poll has just retired, or all. */
void ar_strict_check_buffers(struct ar_strict_qp *strict, const struct ar_qp *qp, bool all);

/* From any thread. */
bool ar_strict_is_mapped(uintptr_t start, uint64_t length);
