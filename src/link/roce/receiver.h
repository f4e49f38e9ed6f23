/*
 * Takes packets from the carrier to their QPs. A thread that polls a CQ does this itself; while
 * none does, the progress thread waits for the carrier.
 */
#pragma once

#include "link/roce/carrier.h"

/* NULL until the link has started in this process. */
extern struct ar_carrier *_Atomic ar_roce_carrier;

void ar_receiver_start(struct ar_carrier *carrier);
/* In a forked child. */
void ar_receiver_forget(void);

/* The link's `poll` and `set_polling`. */
bool ar_receiver_poll(void);
void ar_receiver_set_polling(bool polling);

/* Hands a packet for QP 1 to the handler, or counts it as bad. */
void ar_management_receive(const struct ar_inbound *inbound);
