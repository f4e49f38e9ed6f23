/*
 * The socket that clients connect to, and the lock file beside it. A flock ends with its process,
 * so whoever gets it knows that a socket file which is left is stale.
 */
#pragma once

#include "proxy/daemon/config.h"

/* Takes the lock and listens. Exits on failure. */
int ar_proxy_listen_socket_open(const struct ar_proxy_config *config);
void ar_proxy_listen_socket_close(const struct ar_proxy_config *config);
