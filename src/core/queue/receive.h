/* Putting a message into the next receive of qp->target, and completing that receive. */
#pragma once

#include "core/queue/qp.h"

/* For a QP with its own receive queue or a basic SRQ. XRC and tag matching build on the parts. */
extern const struct ar_recv_ops ar_receive_ops;

/* Takes a receive into qp->incoming, or reuses that of a message which never ended. */
enum ar_syndrome ar_receive_begin(struct ar_qp *qp);
/* Checks its keys, and that `length` more bytes fit. */
enum ar_syndrome ar_receive_open(struct ar_qp *qp, uint32_t length, struct ar_buffer *buffer);
/* Appends to an open message. */
enum ar_syndrome ar_receive_copy(struct ar_qp *qp, const struct ar_buffer *buffer, const void *data,
                                 uint32_t length);
/* Writes the completion, which the caller then commits. `*wc` is NULL if there is none. */
enum ar_syndrome ar_receive_end(struct ar_qp *qp, const struct ar_arrival *arrival,
                                struct ibv_wc **wc);
/* The same, committed. */
enum ar_syndrome ar_receive_deliver(struct ar_qp *qp, const struct ar_arrival *arrival);

/* A message in one piece. The first has a fast path, and falls back on the second. */
enum ar_syndrome ar_receive_whole(struct ar_qp *qp, const struct ar_arrival *arrival,
                                  const void *data, uint32_t length);
enum ar_syndrome ar_receive_in_steps(struct ar_qp *qp, const struct ar_arrival *arrival,
                                     const void *data, uint32_t length);

/* End the receive in qp->incoming: with an error completion, or silently if one is active. */
void ar_receive_fail(struct ar_qp *qp, enum ibv_wc_status status);
void ar_receive_abandon(struct ar_qp *qp);

/* Completes the QP's receives with IBV_WC_WR_FLUSH_ERR; of an SRQ, only the one in use. */
void ar_receive_flush(struct ar_qp *qp);
