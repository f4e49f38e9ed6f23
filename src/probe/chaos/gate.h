/*
 * The gate of a CQ: makes completions late. Those of one work queue keep their order, and those of
 * different queues need not, so an answer can be polled before the send that it answers.
 */
#pragma once

#include "core/queue/cq.h"
#include "probe/chaos/dice.h"

/* For a new CQ. False without memory. */
bool ar_chaos_add_gate(struct ar_cq *cq);

/* The next choice about the CQ's arming. */
struct ar_choice_id ar_chaos_next_arming(struct ar_cq *cq);

/* From any thread: what has arrived by now will be in each CQ at its next poll. */
void ar_chaos_open_gates(void);
/* Before a poll, outside the engine. */
void ar_chaos_before_poll(struct ar_cq *cq);
