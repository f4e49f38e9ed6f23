/*
 * --strict holds each request back for a moment. No peer can have answered it meanwhile, so a
 * buffer that changes then is a bug for certain. The hold ends as soon as the posting thread waits.
 */
#pragma once

#include "probe/probed_qp.h"

/* Inside the QP's engine. */

/* This thread has just posted the request. */
void ar_strict_hold_begin(struct ar_probed_qp *probed, struct ar_probed_request *request);
/* The verb is about to return, and only then can the program touch the buffers. */
void ar_strict_hold_start_clock(struct ar_probed_qp *probed);
/* For the request at sq.next: when to ask again, or 0 if it may leave. */
uint64_t ar_strict_hold_until(struct ar_probed_qp *probed);
/* None of the QP's requests waits for its hold any more. */
void ar_strict_hold_end(struct ar_probed_qp *probed);

/* Outside any engine. */

/* Sends what this thread has posted. False if it held nothing. */
bool ar_strict_release_own(void);
void ar_strict_release_qp(struct ar_qp *qp);
/* At exit: lets all held requests leave, as they would have without --strict. */
void ar_strict_await_held(void);
