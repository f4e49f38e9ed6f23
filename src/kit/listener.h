/* The manager's listening socket, and what it allows to clients that have sent no request yet. */
#pragma once

#include "kit/scm_state.h"

/* These two may free any connection that the caller does not know yet. */
void ar_listener_accept(struct anyrdma_scm *scm);
/* Frees descriptors for the program to answer a request with, if silent clients hold the last. */
void ar_listener_make_room(struct anyrdma_scm *scm);

void ar_listener_resume(struct anyrdma_scm *scm);
void ar_listener_close(struct anyrdma_scm *scm);
