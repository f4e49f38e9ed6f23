/*
 * Completion channels, and the arming of their CQs.
 *
 * A channel's eventfd counts its events. Whoever pushes a completion onto an armed CQ queues the
 * event and writes a token. But a message to a sleeping program is still in its ring, with nobody
 * to push it. So a CQ's arming is published, and a peer that is certain to cause a completion
 * changes it to AR_SIGNALLED and writes the token itself. The thread that reads the token then
 * serves the engine, which queues the event, this time without a token.
 *
 * The peer may stop or die before its write, and nobody can tell whether it has. So if such an
 * event lies unread for long, all writes under way are cancelled and enough tokens are added. Any
 * surplus is drained once the last event is taken, so the descriptor is not readable for nothing.
 */
#pragma once

#include "core/queue/cq.h"

struct ar_comp_channel {
    struct ibv_comp_channel ibv;
    struct ar_object object;
    struct ar_event_queue events;
    struct ar_channel_bell *bell;   /* in the directory, or else `own_bell`, which no peer sees */
    _Atomic uint32_t *arming_words; /* in the doorbell; NULL with `own_bell` */
    _Atomic bool is_nonblocking;    /* so it was when last asked, and no read has waited since */
    _Atomic bool waits_are_short;   /* so that spinning is likely to save a sleep */

    /* Under the queue's lock. */
    struct ar_list cqs;
    struct ar_cq *published[AR_CQS_PER_BELL];
    uint32_t times_emptied;
    bool has_surplus; /* of tokens, maybe */
    struct ar_channel_bell own_bell;
};

static inline struct ar_comp_channel *ar_to_comp_channel(struct ibv_comp_channel *channel)
{
    return ar_container_of(channel, struct ar_comp_channel, ibv);
}

/* Outside any engine. */

/* Returns 0 or an errno value. */
int ar_channel_init(struct ar_comp_channel *channel, struct ibv_context *context);
void ar_channel_destroy(struct ar_comp_channel *channel);
/* Whether ar_channel_take() is about to have an event. */
bool ar_channel_is_ready(const struct ar_comp_channel *channel);
/* Waits as read(2) on the descriptor would. Returns the event's CQ, or NULL and errno. */
struct ibv_cq *ar_channel_take(struct ar_comp_channel *channel);

/* For a new CQ, with a channel or without. */
void ar_cq_join_channel(struct ar_cq *cq);
/* After ar_cq_silence(): drops its events, and waits until those that were taken are acknowledged.
 */
void ar_cq_leave_channel(struct ar_cq *cq);

/* Inside the CQ's engine. */

/* Also serves the engine, since peers that found the CQ unarmed may have woken nobody. */
void ar_cq_arm(struct ar_cq *cq, enum ar_arming arming);
void ar_cq_moderate(struct ar_cq *cq, struct ibv_moderate_cq moderation);
/* A completion was pushed, and the CQ is not AR_UNARMED. */
void ar_cq_notify(struct ar_cq *cq, bool solicited);
/* The CQ is being destroyed. */
void ar_cq_silence(struct ar_cq *cq);
