/* XRC requests for an SRQ that lives in another process of this host than the receive QP. */
#pragma once

#include "link/roce/transport.h"

/* Of a receive QP, or of a stand-in for one. */
struct ar_relay {
    uint64_t identity; /* of the connection; 0 until its first relay */
    uint32_t epoch;    /* counts the loans */
    uint32_t borrower; /* the block that has the turn; 0 if this transport has it */
    uint32_t loan_psn;
    uint32_t loan_msn;
};

/* Returns 0 or an explained errno value. */
int ar_relay_start(void);
/* In a forked child. */
void ar_relay_forget(void);

/* Inside the engine. Returns how many of the first packets went elsewhere: 0 if none has to. */
size_t ar_relay_divert(struct ar_transport *transport, struct ar_relay *relay,
                       const struct ar_inbound *packets, size_t count);
