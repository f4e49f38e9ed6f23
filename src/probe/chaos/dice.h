/*
 * The choices of --chaos. Each depends only on the seed, on whose it is (its stream), on what it is
 * for and on its number. So a seed repeats them, however the timing differs.
 */
#pragma once

#include "base/options.h"

enum ar_purpose {
    AR_FOR_RECEIVE_COMPLETION, /* these two also index the counts in struct ar_chaos_qp */
    AR_FOR_SEND_COMPLETION,
    AR_FOR_REQUEST,
    AR_FOR_OVERTAKING,
    AR_FOR_WRITE,
    AR_FOR_GARBAGE,
    AR_FOR_EVENT,
};

struct ar_choice_id {
    uint64_t stream;
    enum ar_purpose purpose;
    uint64_t number;
};

/* Once, before the rest. */
void ar_chaos_start(const struct ar_chaos_choice *choice);
bool ar_chaos_is_on(void);

/* For the next QP or CQ that the process makes. */
uint64_t ar_chaos_new_stream(void);

/* 64 random bits. */
uint64_t ar_chaos_roll(struct ar_choice_id id);

/* The first thousands of a stream's choices are, and later only spells, so that long runs end. */
bool ar_chaos_is_rough(struct ar_choice_id id);

/* Often 0. Each stream keeps a pace of its own for a while, from microseconds to milliseconds. */
uint64_t ar_chaos_delay_ns(struct ar_choice_id id);
/* For the process's next asynchronous or rdma_cm event. */
uint64_t ar_chaos_event_delay_ns(void);
