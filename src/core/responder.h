/*
 * What a QP does with the requests that arrive for it, on whichever link. The link has checked
 * ar_qp_receives() and the order of requests. On any verdict but AR_ACCEPTED it sends its NAK, if
 * the transport has one, and then calls ar_responder_refuse().
 */
#pragma once

#include "core/buffer.h"
#include "core/qp.h"

enum ar_verdict {
    AR_ACCEPTED,
    AR_NOT_READY, /* no receive is posted */
    AR_INVALID_REQUEST,
    AR_ACCESS_ERROR,
    AR_OPERATION_ERROR,
};

/* The end of a message that uses a receive. */
struct ar_arrival {
    uint8_t opcode; /* enum ibv_wr_opcode */
    bool solicited;
    uint32_t imm;          /* as in struct ar_wqe */
    uint32_t write_length; /* of a write with immediate data */
};

struct ar_datagram {
    struct ar_arrival arrival;
    uint32_t source_qpn;
    uint32_t qkey;
    struct ar_address address; /* as the sender saw it: sgid is the sender's */
};

/* A packet of an RDMA write. */
struct ar_write_part {
    uint64_t address;
    uint32_t rkey;
    uint32_t remaining; /* bytes of the write, from this part's on */
    const void *data;
    uint32_t length;
    bool first;
};

void ar_responder_establish(struct ar_qp *qp);

/* Call for each request of a connected QP: the first one in RTR raises an event. */
static inline void ar_responder_greet(struct ar_qp *qp)
{
    if (ar_unlikely(!qp->established))
        ar_responder_establish(qp);
}

/* On an XRC receive QP, before anything else: the SRQ must be in this process. */
enum ar_verdict ar_responder_select_srq(struct ar_qp *qp, uint32_t srq_number);

/* Starts a message: takes a receive, or reuses that of a message which never ended. */
enum ar_verdict ar_responder_begin(struct ar_qp *qp);
/* Appends to the message. */
enum ar_verdict ar_responder_place(struct ar_qp *qp, const void *data, uint32_t length);
/* For a link that copies by itself: it then adds `length` to qp->incoming.offset. */
enum ar_verdict ar_responder_open(struct ar_qp *qp, uint32_t length, struct ar_buffer *buffer);
/* Ends the message with a completion. A send with invalidate can still be refused here. */
enum ar_verdict ar_responder_deliver(struct ar_qp *qp, const struct ar_arrival *arrival);

/* The three steps at once, for a send that arrives in one piece. */
enum ar_verdict ar_responder_take_whole(struct ar_qp *qp, const struct ar_arrival *arrival,
                                        const void *data, uint32_t length);

/* The whole of a datagram, drops included: there is no NAK, and nothing to call afterwards. */
void ar_responder_datagram(struct ar_qp *qp, const struct ar_datagram *datagram, const void *data,
                           uint32_t length);

/*
 * Checks `remaining` bytes from `address`, so that a bad request fails before any of it lands,
 * and moves the first `length` of them. A zero-length request needs no valid key.
 */
enum ar_verdict ar_responder_write(struct ar_qp *qp, const struct ar_write_part *part);
enum ar_verdict ar_responder_read(struct ar_qp *qp, uint32_t rkey, uint64_t address,
                                  uint32_t remaining, void *data, uint32_t length);

/* For a link that copies by itself: the checks of a read of `length` bytes, which is not 0. */
enum ar_verdict ar_responder_open_read(const struct ar_qp *qp, uint32_t rkey, uint64_t address,
                                       uint32_t length, struct ar_buffer *buffer);

/* Either atomic, or an atomic write of `compare_add`. `original` is in host order. */
enum ar_verdict ar_responder_atomic(struct ar_qp *qp, uint8_t opcode, uint32_t rkey,
                                    uint64_t address, uint64_t compare_add, uint64_t swap,
                                    uint64_t *original);

enum ar_verdict ar_responder_flush(struct ar_qp *qp, uint32_t rkey, uint64_t address,
                                   uint32_t length, uint8_t placement, uint8_t level);

/* The consequences: a drop, an error completion or an event, and maybe ERR, which detaches. */
void ar_responder_refuse(struct ar_qp *qp, enum ar_verdict verdict);

/* Completes the QP's receives with IBV_WC_WR_FLUSH_ERR; of an SRQ, only the one in use. */
void ar_responder_flush_receives(struct ar_qp *qp);

/* The requester's status for an error verdict. */
enum ibv_wc_status ar_verdict_status(enum ar_verdict verdict);
