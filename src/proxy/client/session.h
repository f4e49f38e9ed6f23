/* This process's one connection to the proxy. Once lost, it stays lost. */
#pragma once

#include "proxy/call.h"
#include "proxy/ring.h"

struct ar_proxy_session {
    int socket; /* -1 before the device starts */
    int bell;
    struct ar_rings *rings;
    uint32_t ring_bytes;
    _Atomic bool is_lost;
};

extern struct ar_proxy_session ar_proxy_session;

/* Becomes a client, in place of the one that it was. Returns 0 or an explained errno value. */
int ar_proxy_session_open(struct ar_proxy_reply *welcome);

/* From any thread. `reply` is NULL for a verb that has none. 0 or an explained errno value. */
int ar_proxy_call(struct ar_proxy_request request, struct ar_proxy_reply *reply);

/* Also works before the session opens. */
int ar_proxy_survey(struct ar_survey *survey);
