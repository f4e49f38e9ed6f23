/* The tagged buffers of a TM-SRQ, in the order of their posting. */
#pragma once

#include "core/tags.h"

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
    uint32_t promised_receives; /* to messages that are arriving */
    uint32_t max_ops;
    uint32_t ops_reported;
    uint32_t ops_retired;
    uint32_t size;
    struct ar_tag table[];
};

/* Unlists the oldest tag that fits, which stays readable until the engine is left; or NULL. */
const struct ar_tag *ar_tag_list_match(struct ar_tag_list *list, uint64_t tag);
