/* Requests to a proxy, for the library and for `anyrdma proxy --status` and `--stop`. */
#pragma once

#include <sys/un.h>

#include "base/socket.h"
#include "proxy/protocol.h"

enum {
    AR_PROXY_PATIENCE_SECONDS = 20,
};

/* False, and ENAMETOOLONG, if the path does not fit. */
bool ar_proxy_address(const char *path, struct sockaddr_un *address);

/* A connected socket; or -1 with errno set, after it has told the user why. */
int ar_proxy_dial(const char *path);

/*
 * Sends a request and, unless `reply` is NULL, waits for the reply. `fds` may be NULL.
 * False, and explained, if the proxy is gone or does not answer: the socket is then useless.
 */
bool ar_proxy_exchange(int socket, struct ar_proxy_request request, struct ar_proxy_reply *reply,
                       int fds[AR_MAX_ATTACHED]);

/* The reply's errno value. Tells the user the proxy's reason, if it gave one. */
int ar_proxy_reply_error(const struct ar_proxy_reply *reply);
