/*
 * A receive that is posted after its message has come. The device would not notice, since it looks
 * at what has arrived only when it is asked to, and lets even a UC or UD message wait.
 */
#pragma once

#include "core/queue/qp.h"
#include "core/queue/srq.h"

/*
 * Before a receive is posted to one of the two; the other is NULL. An RC message that is there gets
 * its RNR NAK. Any other is reported by --strict, or else dropped.
 */
void ar_late_receive_look(struct ar_qp *qp, struct ar_srq *srq);
