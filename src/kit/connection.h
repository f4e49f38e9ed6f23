/* One connection's steps through the handshake. */
#pragma once

#include "kit/scm_state.h"

/* Takes over an accepted socket, also on failure. */
void ar_connection_adopt(struct anyrdma_scm *scm, int fd, const struct sockaddr_storage *address);

/* Starts on the next address. `status` is the failure of the one before. */
int ar_connection_dial(struct anyrdma_connection *connection, int status);

/* Rejects a request for one of the manager's reasons, unless it has ended, and destroys it. */
void ar_connection_refuse(struct anyrdma_connection *connection, enum anyrdma_reject_reason reason);

/* These three may free the connection, if the caller does not know it yet, but no other. */
void ar_connection_serve(struct anyrdma_connection *connection);
void ar_connection_expire(struct anyrdma_connection *connection);
/* Drops a silent client and returns true, unless its request turns out to have come. */
bool ar_connection_evict(struct anyrdma_connection *connection, enum anyrdma_reject_reason reason);
