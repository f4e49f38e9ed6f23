/* Running a command on a host, for `exec` and `ssh`. */
#pragma once

#include "cluster/protocol.h"

/* Returns its exit status. Of `request`, the caller sets the verb, the host and the terminal. */
int ar_cluster_run_remote(const char *host_name, struct ar_cluster_request request, char **words);
