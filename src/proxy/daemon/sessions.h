/*
 * A session is what the proxy learns of one rdma_cm connection from the messages that pass: whose
 * it is, and what its peer must be told if that client dies. Each `address` leads from the client
 * to the peer. All of this needs `cm_lock`.
 */
#pragma once

#include "cm/protocol/message.h"
#include "proxy/daemon/proxy.h"

/* The client whose peer is this communication id at `gid`, or NULL. */
struct ar_proxy_client *ar_proxy_session_owner(struct ar_proxy *proxy, const union ibv_gid *gid,
                                               uint32_t remote_id);

/* What a message for a client would be to it. */
enum ar_proxy_mad_class {
    AR_PROXY_OPTIONAL, /* it belongs to none of its sessions, or repeats one that it has read */
    AR_PROXY_NEEDED,   /* the first of its type in a session */
    AR_PROXY_UNREAD,   /* a repeat of one that it has yet to read */
    AR_PROXY_OVERDUE,  /* the same, of a REQ or REP that has been repeated for many seconds */
};

/* Also counts the repeats. */
enum ar_proxy_mad_class ar_proxy_session_classify(struct ar_proxy *proxy,
                                                  struct ar_proxy_client *client,
                                                  const struct ar_address *address,
                                                  const struct ar_cm_message *message);

/* Record a message that the client has been given, or sends. */
void ar_proxy_session_received(struct ar_proxy *proxy, struct ar_proxy_client *client,
                               const struct ar_address *address,
                               const struct ar_cm_message *message);
void ar_proxy_session_sent(struct ar_proxy *proxy, struct ar_proxy_client *client,
                           const struct ar_address *address, const struct ar_cm_message *message);

/* Ends a session, and gives the message that Linux's cm_destroy_id sends. False if none is left. */
bool ar_proxy_session_abandon(struct ar_proxy_client *client, struct ar_address *address,
                              struct ar_cm_message *teardown);
