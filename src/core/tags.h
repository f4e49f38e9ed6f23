/*
 * Tag matching. A QP of a TM-SRQ never seems to have a receive, which turns its messages aside
 * into this file from branches that other QPs take only on a fault. A message is collected whole
 * and then matched, so the links need not know about headers.
 */
#pragma once

#include "core/responder.h"

enum {
    AR_TAG_LIMIT = 4096,
    AR_TAG_OPS_LIMIT = 4096,
    AR_TAG_SGES = 4,
    AR_TAG_RENDEZVOUS_BYTES = 64, /* the longest request that is matched */
    AR_TAG_QUEUE_DEPTH = 128,     /* of a QP's send queue: two requests for each rendezvous */
};

/* These two return 0 or an explained errno value. srq->tags is to be freed with free(). */
int ar_tags_create(struct ar_srq *srq, const struct ibv_tm_cap *cap);
int ar_tags_join(struct ar_qp *qp);
void ar_tags_leave(struct ar_qp *qp);

int ar_post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad_wr);

/* Inside the engine. */

/* Removes the SRQ's own completions from its CQ. */
void ar_tags_purge(struct ar_srq *srq);

/* In place of the ar_responder_* functions of the same names. */
enum ar_verdict ar_tags_begin(struct ar_qp *qp);
enum ar_verdict ar_tags_open(struct ar_qp *qp, uint32_t length, struct ar_buffer *buffer);
enum ar_verdict ar_tags_deliver(struct ar_qp *qp, const struct ar_arrival *arrival);
/* The QP stops: forgets a message that has not ended. */
void ar_tags_abandon(struct ar_qp *qp);

/* Takes the completion that was just added to a diverted CQ. */
void ar_tags_take_completion(struct ar_cq *cq);
