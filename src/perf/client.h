/* The client: connects, runs a phase for each size, and works out the results. */
#pragma once

#include "perf/session.h"

/* Returns the exit status, or exits. */
int ar_client_run(struct ar_session *session, const char *host, uint16_t tcp_port);
