/* A tag-matching SRQ in the PD of a pair. */
#pragma once

#include "harness/pair.h"

static inline struct ibv_srq *pair_try_tag_matching_srq(const struct pair *pair, uint32_t tags,
                                                        uint32_t operations)
{
    struct ibv_srq_init_attr_ex init = {.attr = {.max_wr = 4, .max_sge = 1},
                                        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                                     IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
                                        .srq_type = IBV_SRQT_TM,
                                        .pd = pair->pd,
                                        .cq = pair->cq[1],
                                        .tm_cap = {tags, operations}};

    return ibv_create_srq_ex(pair->context, &init);
}

static inline struct ibv_srq *pair_tag_matching_srq(const struct pair *pair)
{
    struct ibv_srq *srq = pair_try_tag_matching_srq(pair, 4, 4);

    CHECK(srq);
    return srq;
}
