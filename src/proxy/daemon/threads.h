/* Starts and stops the daemon's threads, and has the loops of the data and CM threads. */
#pragma once

#include "proxy/daemon/daemon.h"

/* The caller has set `plan` and `listen_fd`. Returns 0 or an errno value; then it must exit. */
int ar_proxy_threads_start(struct ar_proxy_daemon *daemon);
void ar_proxy_threads_stop(struct ar_proxy_daemon *daemon);
