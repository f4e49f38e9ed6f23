/*
 * Reaching a peer's memory without its help: through a mapping of its pages, or by a system call.
 * The initiator checks the request against the peer's directory, raises `busy`, and checks that
 * nothing has changed. The owner changes the directory first and then waits for `busy` to drop.
 * Whatever fails a check goes through the ring, where the owner gives the proper error.
 */
#pragma once

#include "link/local/ring_pair.h"

struct ar_local_qp;

enum ar_direct {
    AR_DIRECT_DONE,
    AR_DIRECT_UNCONFIRMED, /* a write is done once the target has passed a record sent now */
    AR_DIRECT_LATER,       /* once the QP's earlier requests have left the ring */
    AR_DIRECT_UNSUITED,    /* or the QP is now paused */
};

AR_INLINE uint32_t ar_needed_access(uint8_t traits)
{
    if (traits & AR_OP_WRITES)
        return IBV_ACCESS_REMOTE_WRITE;
    return traits & AR_OP_READS ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
}

/* Inside the engine. */

enum ar_direct ar_direct_access(struct ar_local_qp *local_qp, const struct ar_wqe *wqe,
                                const struct ar_buffer *buffer);
/* Copies a send's data out of the sender's memory. False if it has to come through the ring. */
bool ar_direct_pull(struct ar_ring_pair *pair, uint32_t source_qpn,
                    const struct ar_reference *source, const struct ar_buffer *buffer,
                    uint32_t length);
