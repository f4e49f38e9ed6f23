/*
 * The InfiniBand transport of one QP (IBA chapter 9). It has no I/O and no clock: packets and the
 * time are arguments, and packets leave through a carrier. Call it inside the QP's engine. Any call
 * may put the QP in ERR, which closes the transport, so it must stay allocated meanwhile.
 */
#pragma once

#include "core/queue/qp.h"
#include "link/roce/outbox.h"
#include "link/roce/pace.h"
#include "link/roce/remote.h"
#include "link/roce/window.h"

/* A requester's PSNs are counted in 64 bits, and wrap only on the wire. */
struct ar_requester {
    bool started;
    uint8_t timeouts;            /* in a row */
    uint8_t rnr_naks;            /* in a row */
    uint8_t tail_probes;         /* in a row */
    uint8_t looks;               /* at a time-out that could not be judged yet */
    uint16_t excuses;            /* time-outs since the last progress that did not count */
    bool was_extended;           /* the time-out, for a pause of our own */
    uint32_t numbered;           /* the send queue's first index that has no PSNs yet */
    uint64_t acked_psn;          /* the oldest that is not acknowledged */
    uint64_t send_psn;           /* the next to go out; it goes back for a retransmission */
    uint64_t unsent_psn;         /* the first that never went out */
    uint64_t free_psn;           /* the first that no request has */
    uint64_t ack_request_psn;    /* the last that asked for an acknowledgement */
    uint64_t tail_probe_end_psn; /* one past the packet that the last tail probe resent */
    uint64_t numbered_rd_atomics;
    uint64_t finished_rd_atomics;
    struct ar_window window;
    uint32_t newly_acked;   /* packets not yet credited to the window */
    bool needs_ack_request; /* the newest packet in the outbox has no AckReq bit */
    bool wants_to_send;     /* the send queue needs another look */

    uint64_t resume_ns;   /* nothing goes out before then; 0 if not paused */
    uint64_t waiting_ns;  /* when the time-out began to run */
    uint64_t look_ns;     /* a time-out is not judged before this */
    uint64_t activity_ns; /* the last transmission or progress */
    uint64_t went_back_psn;
    uint64_t went_back_ns;
    uint64_t timed_psn; /* 0 while no round trip is being measured */
    uint64_t timed_ns;
    uint64_t round_trip_ns; /* 0 until the peer has answered */

    /* UC and UD. */
    uint32_t sent_of_message; /* packets */
    uint32_t burst_bytes;
    uint64_t burst_ns;
};

/* A read, an atomic or a FLUSH, kept so that a duplicate can be served (rxe's struct resp_res). */
struct ar_responder_resource {
    uint32_t psn;
    uint32_t packets;
    uint32_t from; /* the first packet of the response that is under way */
    uint32_t end;  /* one past its last */
    uint32_t next; /* the next to go out */
    uint32_t msn;
    bool sent; /* its last packet has gone out once */
    uint8_t wr_opcode;
    uint32_t pd_id;
    uint32_t rkey;
    uint32_t length;
    uint64_t value; /* a read's address, or what an atomic found */
};

struct ar_responder {
    uint32_t expected_psn;
    uint32_t msn;
    uint32_t message; /* AR_PACKET_SEND or AR_PACKET_WRITE while inside one, else 0 */
    uint32_t srq_number;
    uint32_t rkey;
    uint32_t write_length;
    uint32_t write_remaining;
    uint64_t address;

    uint8_t owed;                 /* the AETH syndrome to send next, or 0 */
    bool has_unacked;             /* requests were executed since the last ACK */
    bool nak_sent;                /* a sequence or RNR NAK is owed or sent for expected_psn */
    uint32_t out_of_sequence_psn; /* the last that came since then */

    struct ar_responder_resource *resources; /* circular; allocated on first use */
    uint32_t resource_slots;
    uint64_t resource_count;
    uint64_t next_resource; /* the first that may have packets to send */
    uint64_t resume_ns;     /* when to go on with them; 0 if there are none */
    struct ar_pace pace;
    bool lends_memory; /* responses in the outbox may point into a region */

    uint8_t quick_replies; /* in a row */
    uint64_t received_ns;  /* of a request that no reply has followed yet */
    uint32_t received_psn; /* expected_psn at that time */
};

struct ar_transport {
    struct ar_qp *qp; /* NULL once closed */
    uint32_t mtu;
    uint8_t service; /* enum ar_service */
    uint64_t notified_ns;
    struct ar_outbox outbox;
    struct ar_share share; /* the owner may join a remote with it; closing leaves that */
    struct ar_requester requester;
    struct ar_responder responder;
};

/* As the QP goes to RTR. */
void ar_transport_open(struct ar_transport *transport, struct ar_qp *qp,
                       struct ar_carrier *carrier);
void ar_transport_close(struct ar_transport *transport);

/* The link's `send` and `end_burst`. */
enum ar_send_result ar_transport_send(struct ar_transport *transport, struct ar_wqe *wqe,
                                      const struct ar_buffer *buffer, uint64_t now_ns);
void ar_transport_end_burst(struct ar_transport *transport);

/* Takes an unchecked packet. After a run of these, settle before leaving the engine. */
void ar_transport_receive(struct ar_transport *transport, const struct ar_inbound *inbound,
                          uint64_t now_ns);

/*
 * Sends what the packets have made due. If `may_hold`, and the program has been replying at once,
 * an acknowledgement waits to share the reply's system call. The result is then true, and the
 * caller must soon settle again. That sends it once it has waited some microseconds.
 */
bool ar_transport_settle(struct ar_transport *transport, bool may_hold, uint64_t now_ns);

/* The budget has named this QP: see ar_budget_next_turn(). Settle afterwards. */
void ar_transport_take_turn(struct ar_transport *transport, uint64_t now_ns);

/* Sends the peer a CNP, unless it has just had one. Settle afterwards. */
void ar_transport_notify_of_congestion(struct ar_transport *transport, uint64_t now_ns);

/* When ar_transport_tick() is next due, or AR_NEVER. Any other call may change it. */
uint64_t ar_transport_deadline(const struct ar_transport *transport);
void ar_transport_tick(struct ar_transport *transport, uint64_t now_ns);

/* Whether the QP takes packets of this service from this address, in its present state. */
bool ar_transport_accepts(const struct ar_transport *transport, const struct ar_packet *packet,
                          const struct ar_address *address);

/* For the transport's own files. */

static inline void ar_transport_count(const struct ar_transport *transport, enum ar_counter counter)
{
    ar_engine_count(ar_qp_engine(transport->qp), counter, 1);
}

static inline struct ar_packet ar_transport_packet(const struct ar_transport *transport,
                                                   enum ar_operation operation, uint64_t psn)
{
    return (struct ar_packet){
        .opcode = transport->service | operation,
        .dest_qpn = transport->qp->attr.dest_qp_num,
        .psn = (uint32_t)psn,
    };
}
