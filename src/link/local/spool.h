/*
 * Spools hold a QP's UC or UD messages for a process whose ring cannot take them: before first
 * contact, or while it is stopped. An adapter sends such a message at once, and its peer's adapter
 * takes it, so the request completes here too. A spool is shared memory that is handed over when it
 * is made, so its messages outlive their sender. Its descriptor then waits in a socket, so the
 * first short messages go as letters: each is a spool of one entry, inside a message on the bus.
 *
 * The sender appends until the receiver takes the spool, and uses spools for that process until the
 * last one is done. The receiver serves its rings first, so the order of messages is kept.
 */
#pragma once

#include "link/local/local_qp.h"

enum {
    /* As much as a ring holds. Past it the sender waits for a peer that runs, as it would there. */
    AR_FIRST_SPOOL_BYTES = 256 << 10,
    AR_LETTER_BYTES = 60 << 10,
    /* For each QP and process. A full receive queue of the longest datagrams takes half of it. */
    AR_SPOOL_LIMIT_BYTES = 256 << 20,
};

#define AR_SPOOL_TAKEN (UINT64_C(1) << 63)

struct ar_spool_memory {
    _Atomic uint64_t end; /* of the entries; the receiver adds AR_SPOOL_TAKEN */
    _Atomic ar_shared_flag is_done;
    _Alignas(AR_CACHE_LINE) char entries[];
};

/* A whole message. Its data follows. */
struct ar_spool_entry {
    uint64_t remote_address;
    uint32_t key; /* an rkey or a Q_Key */
    uint32_t dest_qpn;
    uint32_t length;
    uint32_t imm;
    uint8_t opcode;
    ar_shared_flag is_solicited;
    struct ar_address address; /* of a datagram */
};

static inline uint64_t ar_spool_entry_bytes(uint32_t length)
{
    return ar_align_up(sizeof(struct ar_spool_entry) + (uint64_t)length, AR_WORD);
}

/* Inside the engine. `spools` is a QP's list of them. */

/* Whether messages for that QP's process must go on to a spool. Frees those that are done. */
bool ar_spools_lead_to(struct ar_list *spools, uint32_t dest_qpn);
void ar_spools_free(struct ar_list *spools);
/* AR_SEND_BLOCKED has paused the QP. */
enum ar_send_result ar_spool_send(struct ar_local_qp *local_qp, const struct ar_wqe *wqe,
                                  const struct ar_buffer *buffer, uint32_t dest_qpn);
