/* Requests to a proxy, for the library and for `anyrdma proxy --status` and `--stop`. */
#pragma once

#include <sys/un.h>

#include "base/socket.h"
#include "proxy/protocol.h"

enum {
    AR_PROXY_PATIENCE_SECONDS = 20,
};

/* How long an exchange waits for a proxy that is there, but silent. */
enum ar_proxy_patience {
    AR_PROXY_GIVE_UP, /* after AR_PROXY_PATIENCE_SECONDS in which this process ran */
    AR_PROXY_WAIT_ON,
};

/* False, and ENAMETOOLONG, if the path does not fit. */
bool ar_proxy_address(const char *path, struct sockaddr_un *address);

/*
 * Sends a request and waits for the reply. `fds` may be NULL. False, and explained, if the proxy
 * has hung up or does not answer (ETIMEDOUT): the socket is then useless.
 */
bool ar_proxy_exchange(int socket, struct ar_proxy_request request, enum ar_proxy_patience patience,
                       struct ar_proxy_reply *reply, int fds[AR_MAX_ATTACHED]);

/*
 * The same on a new connection, which it returns; or -1 with errno set, after it has told the user
 * why. The reply may be a refusal.
 */
int ar_proxy_dial(const char *path, struct ar_proxy_request request, struct ar_proxy_reply *reply,
                  int fds[AR_MAX_ATTACHED]);

/* Waits for a reply or a hang-up. False, and explained, if neither comes. */
bool ar_proxy_await(int socket, enum ar_proxy_patience patience);

/* The reply's errno value. Tells the user the proxy's reason, if it gave one. */
int ar_proxy_reply_error(const struct ar_proxy_reply *reply);
