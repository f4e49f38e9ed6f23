/* Says why a connection ended, and whose doing that was. Each fails as ar_fail() does. */
#pragma once

#include "kit/scm_state.h"

/* The peer sent a reject with the connection's `reject_reason`. */
int ar_blame_reject(const struct anyrdma_connection *connection);

/* The connection's deadline passed. */
int ar_blame_timeout(const struct anyrdma_connection *connection);

/* Reading the socket gave the errno `error`, or 0 for its end. */
int ar_blame_socket(const struct anyrdma_connection *connection, int error);

/* What to tell the peer when this end's port or QP fails with `status`. */
enum anyrdma_reject_reason ar_blame_reason(int status);
