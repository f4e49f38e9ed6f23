/* The tagged buffers of a TM-SRQ, in the order of their posting. */
#pragma once

#include "core/queue/srq.h"

enum {
    AR_TAG_QUEUE_DEPTH = 128, /* of a QP's send queue: two requests for each rendezvous */
};

struct ar_tag {
    struct ar_list node;
    uint32_t handle; /* a serial number above the tag's place in the table */
    bool listed;
    bool suspended; /* added while the program had not seen every unexpected message */
    uint64_t tag;
    uint64_t mask;
    uint64_t wr_id;
    uint32_t sge_count;
    struct ibv_sge sges[AR_TAG_SGES];
};

struct ar_tag_list {
    struct ar_list listed;
    struct ar_list unused;
    /* Adapters count in 16 bits, and so may programs. */
    uint16_t unexpected;
    uint16_t handled;
    uint32_t reserved_receives; /* for messages that are arriving, in case no tag fits */
    uint32_t max_sge;
    uint32_t max_ops;
    uint32_t ops_reported;
    struct ar_retired ops_retired;
    uint32_t size;
    struct ar_tag table[];
};

/* Returns 0 or an explained errno value. srq->tags is to be freed with free(). */
int ar_tags_create(struct ar_srq *srq, const struct ibv_tm_cap *cap);

/* Inside the engine. */

/* Carries out one operation of ibv_post_srq_ops. Returns 0 or an explained errno value. */
int ar_tag_list_run(const struct ar_srq *srq, struct ibv_ops_wr *wr);

/* Unlists the oldest tag that fits, which stays readable until the engine is left; or NULL. */
const struct ar_tag *ar_tag_list_match(struct ar_tag_list *list, uint64_t tag);
