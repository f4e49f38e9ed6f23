/* The requests of the control socket: who may make each, and what serves it. */
#pragma once

#include "proxy/daemon/proxy.h"

/* With no lock. Safe on any bytes. Returns the size of the reply, or -1 to hang up. */
ssize_t ar_proxy_answer(struct ar_proxy *proxy, struct ar_proxy_client *client,
                        const struct ar_proxy_request *request, size_t size,
                        struct ar_proxy_reply *reply, int *fds);
