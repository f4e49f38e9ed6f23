/*
 * A connection's life, state and socket. It sends at most three small messages, so the socket's
 * buffer always has room for the next.
 */
#pragma once

#include "kit/scm_state.h"

/* NULL if there is no memory. */
struct anyrdma_connection *ar_connection_create(struct anyrdma_scm *scm,
                                                enum ar_connection_state state);
/* Closes the socket, stops a QP that the peer may be using, and keeps the reason. */
void ar_connection_end(struct anyrdma_connection *connection, int status, const char *message);
void ar_connection_release(struct anyrdma_connection *connection);

/* Entering is leaving and then joining, which starts the state's deadline. */
void ar_connection_enter(struct anyrdma_connection *connection, enum ar_connection_state state);
void ar_connection_leave_state(struct anyrdma_connection *connection);
void ar_connection_join_state(struct anyrdma_connection *connection,
                              enum ar_connection_state state);

/* An epoll `operation` on the socket, for what `state` waits for. */
int ar_connection_watch(struct anyrdma_connection *connection, const struct anyrdma_scm *scm,
                        int operation, enum ar_connection_state state);
void ar_connection_close_socket(struct anyrdma_connection *connection);
void ar_connection_free_addresses(struct anyrdma_connection *connection);
void ar_connection_keep_private_data(struct anyrdma_connection *connection, const void *data,
                                     size_t length);

/* `reason` is for a reject. Returns an errno, and leaves the thread's message alone. */
int ar_connection_transmit(const struct anyrdma_connection *connection, enum ar_handshake_type type,
                           uint32_t reason, const void *data, size_t length);
int ar_connection_send_step(const struct anyrdma_connection *connection,
                            enum ar_handshake_type type, const void *private_data,
                            size_t private_length);
/* Sends a reject if the handshake is under way, and returns `status`. */
int ar_connection_send_reject(const struct anyrdma_connection *connection,
                              enum anyrdma_reject_reason reason, int status);

/* Rejects and closes an accepted socket for which there is no memory. */
void ar_connection_turn_away(int fd);
