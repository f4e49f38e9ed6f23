/* What the probe keeps for a QP, from RTR or its first request until it leaves its link. */
#pragma once

#include "core/queue/sq_complete.h"
#include "probe/capture.h"
#include "probe/stack/stack.h"

/* requests.c */
struct ar_request_faults {
    struct ar_timer timer;
    uint64_t release_ns;  /* nothing leaves before this */
    uint32_t delayed_end; /* the requests before this one have waited already */
    uint32_t losses;      /* of the newest request */
    bool untried;         /* the newest request has not reached the link yet */
    bool failing;
    uint32_t failing_index;
    enum ibv_wc_status failing_status; /* IBV_WC_SUCCESS: the QP itself is to fail */
    struct ar_wqe *held; /* a reordered or duplicated datagram, followed by its payload */
    bool held_is_duplicate;
};

struct ar_strict_qp {
    uint32_t reported; /* a bit for each enum ar_check */
    bool qp_params_checked;
    bool has_sent_rd_atomic;
    uint8_t peer_read_depth;
    struct ar_stack *first_post;
    bool is_holding;
    uint32_t unclocked;    /* the first request whose verb may not have returned */
    uint32_t released_end; /* the requests before this one are held no more */
    uint32_t blocked_end;  /* after the request that the link last took only in part */
};

/* chaos/overtaking.c */
struct ar_overtaking {
    enum {
        AR_OVERTAKING_NONE,
        AR_OVERTAKING_SENT,     /* the read is on its way */
        AR_OVERTAKING_OPEN,     /* it has been answered, and later requests may pass it */
        AR_OVERTAKING_REPEATED, /* it is on its way again */
        AR_OVERTAKING_SKIPPING, /* those that passed it complete without being sent again */
    } phase;
    uint32_t read;
    uint32_t end; /* after the last that passed it */
    char *answer; /* the first one */
    struct ar_timer timer;
};

struct ar_chaos_qp {
    uint64_t stream; /* see chaos/dice.h */
    uint64_t requests;
    uint64_t writes;
    uint64_t completions[2]; /* of receives, and of sends */
    uint64_t last_due_ns[2];
    struct ar_overtaking overtaking;
    struct ar_message_copy *arriving; /* chaos/messages.c */
    struct ar_list messages;          /* those that have arrived, and not landed */
    struct ar_list writes_unlanded;   /* chaos/relaxed.c */
    uint32_t unlanded_bytes;
};

/* What --strict and --chaos keep for each place in the send queue. */
struct ar_probed_request {
    struct ar_stack *stack; /* where it was posted; NULL without --strict */
    uint64_t held_since_ns; /* 0 until its verb returns */
    uint64_t held_until_ns; /* 0 once it may leave */
    pid_t poster;           /* 0 unless it is held for long */
    bool has_digest;
    uint32_t digest;
    uint64_t late_until_ns;
    uint64_t overtaken_for_ns; /* of a read that others may pass; else 0 */
};

struct ar_probed_qp {
    struct ar_qp *qp;
    uint32_t unnoted; /* the first request that has no record yet */
    uint32_t unseen;  /* the first that has not been on its way to the link */
    bool has_sent;
    struct ar_timer timer; /* ends a hold or a delay */
    struct ar_request_faults faults;
    struct ar_strict_qp strict;
    struct ar_chaos_qp chaos;
    struct ar_capture_qp capture;
    struct ar_probed_request requests[]; /* only with --strict or --chaos */
};

/* May be NULL. */
static inline struct ar_probed_qp *ar_probed_qp_of(const struct ar_qp *qp)
{
    return qp->object.layer_state;
}

static inline struct ar_probed_request *ar_probed_request_at(struct ar_probed_qp *probed,
                                                             uint32_t index)
{
    return &probed->requests[index & probed->qp->sq.mask];
}

/* The request's local memory. False if it has none of the ordinary kind, or its keys are bad. */
static inline bool ar_probed_resolve(const struct ar_qp *qp, const struct ar_wqe *wqe,
                                     struct ar_buffer *buffer)
{
    const bool is_written = ar_wqe_traits(wqe) & AR_OP_RD_ATOMIC;

    return wqe->length && wqe->sge_count &&
           !ar_buffer_resolve(qp->device, buffer, wqe->sges, wqe->sge_count, qp->pd_id,
                              is_written ? IBV_ACCESS_LOCAL_WRITE : 0) &&
           !(buffer->special & ~(uint32_t)AR_KEY_WATCHED) && buffer->length >= wqe->length;
}

static inline bool ar_ranges_overlap(uint64_t a, uint64_t a_length, uint64_t b, uint64_t b_length)
{
    return a_length && b_length && a < b + b_length && b < a + a_length;
}

static inline bool ar_buffers_overlap(const struct ar_buffer *a, const struct ar_buffer *b)
{
    for (const struct ar_span *one = a->spans; one < a->spans + a->count; one++)
        for (const struct ar_span *other = b->spans; other < b->spans + b->count; other++)
            if (ar_ranges_overlap((uintptr_t)one->data, one->length, (uintptr_t)other->data,
                                  other->length))
                return true;
    return false;
}
