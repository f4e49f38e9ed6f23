/*
 * What a QP does with the requests that arrive for it, on whichever link. The link has checked
 * ar_qp_receives() and the order of requests. On any syndrome but AR_ACCEPTED it sends its NAK, if
 * the transport has one, and then calls ar_responder_refuse().
 */
#pragma once

#include "core/queue/qp.h"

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
    bool has_receive; /* it has immediate data, and ar_responder_begin() was called for that */
};

/* What is left of an RDMA read. */
struct ar_read_part {
    uint64_t address;
    uint32_t rkey;
    uint32_t remaining;
    uint32_t pd_id; /* of qp->target when the request arrived, since the response may come later */
    bool is_replay; /* served once already, so the program may have deregistered: log no bad key */
};

void ar_responder_establish(struct ar_qp *qp);

/* Call for each request of a connected QP: the first one in RTR raises IBV_EVENT_COMM_EST. */
static inline void ar_responder_note_request(struct ar_qp *qp)
{
    if (ar_unlikely(!qp->established))
        ar_responder_establish(qp);
    /* A request that this one answers must complete first. */
    if (ar_unlikely(qp->sq.held))
        qp->link->release_held(qp, false);
}

/* On an XRC receive QP, before anything else: the SRQ must be in this process. */
static inline enum ar_syndrome ar_responder_select_srq(struct ar_qp *qp, uint32_t srq_number)
{
    return qp->recv_ops->select_srq(qp, srq_number);
}

/* Starts a message. AR_RNR_NAK if there is no receive for it. */
static inline enum ar_syndrome ar_responder_begin(struct ar_qp *qp)
{
    return qp->recv_ops->begin(qp);
}

/* Appends to the message. */
enum ar_syndrome ar_responder_place(struct ar_qp *qp, const void *data, uint32_t length);

/* For a link that copies by itself, and then advances qp->incoming.offset. */
static inline enum ar_syndrome ar_responder_open(struct ar_qp *qp, uint32_t length,
                                                 struct ar_buffer *buffer)
{
    return qp->recv_ops->open(qp, length, buffer);
}

/* Ends the message with a completion. A send with invalidate can still be refused here. */
static inline enum ar_syndrome ar_responder_deliver(struct ar_qp *qp,
                                                    const struct ar_arrival *arrival)
{
    return qp->recv_ops->deliver(qp, arrival);
}

/* Begin, place and deliver at once, for a send that arrives in one piece. */
static inline enum ar_syndrome ar_responder_take_whole(struct ar_qp *qp,
                                                       const struct ar_arrival *arrival,
                                                       const void *data, uint32_t length)
{
    return qp->recv_ops->take_whole(qp, arrival, data, length);
}

/* The whole of a datagram, drops included: there is no NAK, and nothing to call afterwards. */
void ar_responder_datagram(struct ar_qp *qp, const struct ar_datagram *datagram, const void *data,
                           uint32_t length);

/*
 * These check `remaining` bytes from `address`, so that a bad request fails before any of it lands,
 * and move the first `length`. A zero-length request needs no valid key (IBA C9-88).
 */
enum ar_syndrome ar_responder_write(struct ar_qp *qp, const struct ar_write_part *part);
enum ar_syndrome ar_responder_read(struct ar_qp *qp, const struct ar_read_part *part, void *data,
                                   uint32_t length);

/*
 * The device's observer may keep writes back, to land them in another order. A link calls this
 * before it takes any other request than a write, acknowledges anything, or leaves the engine.
 */
static inline void ar_responder_land(struct ar_qp *qp)
{
    if (ar_unlikely(qp->has_unlanded))
        qp->device->observer->land_writes(qp);
}

/* For a link that copies by itself: only checks the read, and finds its memory. */
enum ar_syndrome ar_responder_open_read(const struct ar_qp *qp, const struct ar_read_part *part,
                                        struct ar_buffer *buffer);

/* Either atomic, or an atomic write of `compare_add`. `original` is in host order. */
enum ar_syndrome ar_responder_atomic(struct ar_qp *qp, uint8_t opcode, uint32_t rkey,
                                     uint64_t address, uint64_t compare_add, uint64_t swap,
                                     uint64_t *original);

/* A FLUSH request (IBA annex A19), which has nothing to do with flushing a queue. */
enum ar_syndrome ar_responder_persist(struct ar_qp *qp, uint32_t rkey, uint64_t address,
                                      uint32_t length, uint8_t placement, uint8_t level);

/* After a NAK: a drop, an error completion or an event, and maybe ERR, which detaches the link. */
void ar_responder_refuse(struct ar_qp *qp, enum ar_syndrome syndrome);
