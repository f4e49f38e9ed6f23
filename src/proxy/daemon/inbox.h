/*
 * Puts things in a client's inbound ring. The proxy never waits for room there: a packet that finds
 * none is lost, and a MAD is kept until the client has made some.
 */
#pragma once

#include "proxy/daemon/proxy.h"

enum {
    AR_PROXY_MAX_KEPT_MADS = 8192, /* for one client, besides those that its sessions need */
};

void ar_proxy_inbox_init(struct ar_proxy_inbox *inbox);
void ar_proxy_inbox_destroy(struct ar_proxy_inbox *inbox);

/*
 * These four with `data_lock`. The first two leave the inbox locked for more of the same, so
 * ar_proxy_publish() must follow. `sender` is NULL for the wire.
 */
void ar_proxy_deliver(struct ar_proxy *proxy, struct ar_proxy_client *sender,
                      struct ar_proxy_client *client, const struct ar_address *address,
                      const struct ar_frame *frame);
/* An echo or its reply (protocol.h). False if it names no index. */
bool ar_proxy_pass_echo(struct ar_proxy *proxy, struct ar_proxy_client *sender,
                        enum ar_proxy_record_kind kind, struct ar_proxy_notice notice);
void ar_proxy_publish(struct ar_proxy *proxy);
/* The client may have made room. */
void ar_proxy_inbox_flush(struct ar_proxy_client *client);

/*
 * These two with `cm_lock`. A MAD that `is_needed` is kept even past the limit. False if it is
 * dropped; otherwise its number is now in `inbox.mads`.
 */
bool ar_proxy_deliver_mad(struct ar_proxy_client *client, const struct ar_address *address,
                          const struct ar_frame *frame, bool is_needed);
bool ar_proxy_inbox_has_taken(const struct ar_proxy_client *client, uint32_t mad);

/* Wakes the client, to look at its shared memory. */
void ar_proxy_inbox_alert(struct ar_proxy_client *client);
