/*
 * Some verbs need the proxy's answer while they are inside an engine, where waiting for it would
 * hold up the progress thread. This layer asks for them outside: for a route before the verb, and
 * for a change of memberships after it.
 */
#pragma once

#include "proxy/client/session.h"

void ar_proxy_stack_verbs(struct ar_device *device);

/* The host's `find_route`. EWOULDBLOCK if it would have to wait where it must not. */
int ar_proxy_find_route(struct ar_host *host, const struct ar_address *address,
                        struct ar_ip_route *route);

/* The carrier's `subscribe`. */
int ar_proxy_note_group(struct ar_proxy_session *session, const union ibv_gid *group,
                        uint32_t ifindex, bool member);
