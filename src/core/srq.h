/* Shared receive queues. */
#pragma once

#include "core/cq.h"
#include "core/rq.h"

struct ar_xrcd;

struct ar_srq {
    struct ibv_srq ibv;
    struct ar_member member;
    struct ar_rq rq;
    uint32_t limit; /* 0 while not armed */
    uint32_t pd_id;

    struct ar_cq *cq;         /* of an XRC SRQ or a TM-SRQ */
    struct ar_tag_list *tags; /* of a TM-SRQ */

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

struct ibv_srq *ar_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init);
int ar_get_srq_num(struct ibv_srq *srq, uint32_t *number);
