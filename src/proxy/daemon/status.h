/* `--status`: the proxy writes JSON, and the command prints it as that or as text. */
#pragma once

#include "proxy/daemon/daemon.h"

/* For the operations thread. A memfd that holds JSON, or -1. */
int ar_proxy_status_file(struct ar_proxy_daemon *daemon);
/* False if the file holds no status. */
bool ar_proxy_status_print(int fd, bool as_json);
