/*
 * MADs on their way from the data thread to the CM thread. Each sender has a queue, and they are
 * served in turn. These take `mads_lock` themselves.
 */
#pragma once

#include "cm/protocol/message.h"
#include "proxy/daemon/proxy.h"

enum {
    AR_PROXY_MAX_QUEUED_MADS = 8192, /* from one client, or from the wire */
};

struct ar_proxy_mad {
    struct ar_list node;
    struct ar_proxy_client *sender; /* NULL for the wire */
    struct ar_address address;
    uint8_t mad[AR_MAD_BYTES];
    /* The CM thread's. */
    struct ar_cm_message message;
    uint64_t deadline_ns; /* of a request that waits for its listener */
};

/* A client's ring is not read meanwhile. The wire cannot wait, so its MADs are lost and repeated.
 */
static inline bool ar_proxy_mads_are_full(const struct ar_proxy_account *account)
{
    return ar_load_relaxed(&account->mad_count) >= AR_PROXY_MAX_QUEUED_MADS;
}

void ar_proxy_mad_queue(struct ar_proxy *proxy, struct ar_proxy_client *sender,
                        const struct ar_address *address, const uint8_t mad[AR_MAD_BYTES]);

/* The oldest of one sender, or of the next in turn. NULL if there is none. The caller frees it. */
struct ar_proxy_mad *ar_proxy_mad_take(struct ar_proxy *proxy, struct ar_proxy_account *account);
struct ar_proxy_mad *ar_proxy_mad_next(struct ar_proxy *proxy);
