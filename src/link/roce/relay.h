/*
 * XRC across processes (IBA annex A14). Only an SRQ's own process can reach its receives and keys.
 * So between two messages the receive QP lends its turn, the right to execute the expected PSN, to
 * a shadow QP there, and forwards packets. The shadow QP responds to the requester itself. When a
 * message for another process is due, it returns the turn with the packets that it did not take.
 *
 * Any note may be lost: each carries the whole state, and the requester retransmits.
 */
#pragma once

#include "link/roce/state.h"
#include "link/roce/transport.h"

/* Of a receive QP, or of a shadow QP for one. */
struct ar_relay {
    uint64_t identity; /* of the connection; 0 until its first relay */
    uint32_t epoch;    /* counts the loans */
    uint32_t borrower; /* the block that has the turn; 0 if this transport has it */
    uint32_t loan_psn;
    uint32_t loan_msn;
    uint32_t next_psn; /* after the packets that were passed on */
};

enum ar_relay_note_kind {
    AR_RELAY_LEND,    /* to a shadow QP: requests, and the turn */
    AR_RELAY_DISMISS, /* to a shadow QP: its QP is gone */
    AR_RELAY_REPLAY,  /* to whoever executed a read or an atomic: a duplicate of it */
    AR_RELAY_RETURN,  /* to the QP: the turn, and requests */
    AR_RELAY_DISOWN,  /* to the QP: the request at `psn` names no SRQ of ours */
    AR_RELAY_FAIL,    /* to the QP: the shadow QP has refused a request, and sent the NAK */
    AR_RELAY_INQUIRE, /* to the QP: is it still there? */
};

struct ar_relay_note {
    uint8_t kind;
    uint8_t syndrome;
    uint8_t path_mtu;
    uint8_t min_rnr_timer;
    uint8_t max_dest_rd_atomic;
    uint32_t qpn;
    uint32_t dest_qpn;
    uint32_t access;
    uint32_t epoch;
    uint32_t psn;
    uint32_t msn;
    uint64_t identity;
    uint64_t xrcd_id;
    struct ar_address address;
};

/* Sends a note without packets. Returns 0 or an errno value, as ar_handover_send() does. */
int ar_relay_tell(struct ar_roce_link *link, uint32_t block, struct ar_relay_note note,
                  enum ar_relay_note_kind kind);

/* Continues from the PSN in the note. */
void ar_relay_take_turn(struct ar_transport *transport, struct ar_relay *relay,
                        const struct ar_relay_note *note);

/* Inside the engine. Returns how many of the first packets went elsewhere: 0 if none has to. */
size_t ar_relay_divert(struct ar_transport *transport, struct ar_relay *relay,
                       const struct ar_inbound *packets, size_t count);

/* Inside the engine: NAKs the request that was passed on, since the borrower cannot be reached. */
void ar_relay_fail_loan(struct ar_transport *transport, const struct ar_relay *relay);
