/*
 * A reliable QP's congestion window, in packets. The network is not lossless, and go-back-N resends
 * all that follows a loss. So the window doubles until the first loss or CNP (slow start, RFC
 * 5681), then loses a quarter in each round trip that has one, and regains it slowly.
 */
#pragma once

#include "base/compiler.h"

enum {
    AR_WINDOW_INITIAL_BYTES = 128 * 1024,
    AR_WINDOW_MAX_BYTES = 1024 * 1024,
    AR_WINDOW_MIN_PACKETS = 4,
    AR_WINDOW_LEAST_PACKET_BYTES = 1024, /* about what any packet takes of a socket's buffer */
    AR_WINDOW_ACKS_PER_STEP = 32,
};

struct ar_window {
    uint32_t packets;
    uint32_t limit;
    uint32_t threshold; /* where doubling ends */
    uint32_t credit;    /* acknowledged packets towards the next step */
    uint64_t calm_psn;  /* losses before this PSN have shrunk the window already */
    bool was_full;      /* only a window that is used may grow */
};

static inline void ar_window_init(struct ar_window *window, uint32_t mtu)
{
    const uint32_t packet_bytes = ar_max(mtu, AR_WINDOW_LEAST_PACKET_BYTES);

    *window = (struct ar_window){
        .packets = AR_WINDOW_INITIAL_BYTES / packet_bytes,
        .limit = AR_WINDOW_MAX_BYTES / packet_bytes,
        .threshold = UINT32_MAX,
    };
}

static inline void ar_window_grow(struct ar_window *window, uint32_t acknowledged)
{
    if (!window->was_full)
        return;
    window->was_full = false;
    window->credit += acknowledged;

    const uint32_t step =
        window->packets < window->threshold ? 1 : ar_min(window->packets, AR_WINDOW_ACKS_PER_STEP);
    window->packets = ar_min(window->packets + window->credit / step, window->limit);
    window->credit %= step;
}

/* The packets from `oldest_psn` up to `end_psn` are on their way. */
static inline void ar_window_shrink(struct ar_window *window, uint64_t oldest_psn, uint64_t end_psn)
{
    if (oldest_psn < window->calm_psn)
        return;
    window->calm_psn = end_psn;
    window->packets = ar_max(window->packets * 3 / 4, AR_WINDOW_MIN_PACKETS);
    window->threshold = window->packets;
}

static inline void ar_window_collapse(struct ar_window *window)
{
    if (window->packets > AR_WINDOW_MIN_PACKETS)
        window->threshold = window->packets / 2;
    window->packets = AR_WINDOW_MIN_PACKETS;
}
