/* The server: accepts one client, and runs the phases that it asks for. */
#pragma once

#include "perf/session.h"

/* Returns the exit status, or exits. `announce_fd` is -1, or gets the TCP port. */
int ar_server_run(struct ar_session *session, int announce_fd);
