/*
 * A message whose completion will be late arrives in a copy. The bytes that it will change hold
 * poison meanwhile, and get the message just before the completion. All inside the QP's engine.
 */
#pragma once

#include "probe/probed_qp.h"

/* As the observer's `receive_opens`. */
void ar_chaos_divert_message(struct ar_probed_qp *probed, uint32_t end, struct ar_buffer *buffer);

/* For a receive's completion: the copy that belongs to it, or NULL. */
struct ar_message_copy *ar_chaos_claim_message(struct ar_probed_qp *probed,
                                               const struct ibv_wc *wc);
/* Lands and frees one. False if its receive could not be written. */
bool ar_chaos_finish_message(struct ar_message_copy *copy);

/* Lands all that have arrived. Their completions still wait. */
void ar_chaos_land_messages(struct ar_probed_qp *probed);
/* The same, and drops the one that is arriving. */
void ar_chaos_end_messages(struct ar_probed_qp *probed);
