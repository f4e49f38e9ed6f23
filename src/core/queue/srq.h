/* Shared receive queues. */
#pragma once

#include "core/queue/rq.h"

struct ar_tag_list;
struct ar_xrcd;

struct ar_srq {
    struct ibv_srq ibv;
    struct ar_member member;
    struct ar_rq rq;
    struct ar_target target;  /* its `cq` is NULL unless this is an XRC SRQ or a TM-SRQ */
    struct ar_tag_list *tags; /* of a TM-SRQ */

    uint32_t shown_number; /* of its ar_wake_record, once a QP with a channel has used it */
    bool has_many_cqs;

    /* Of an XRC SRQ; otherwise zero. */
    uint32_t number;
    struct ar_xrcd *xrcd;
    struct ar_list responders; /* the receive QPs that used it last */

    struct ar_object object;
    struct ar_event_source events;
};

static inline struct ar_srq *ar_to_srq(struct ibv_srq *srq)
{
    return ar_container_of(srq, struct ar_srq, ibv);
}
