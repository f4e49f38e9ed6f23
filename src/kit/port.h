/* What the connection manager needs from a port. */
#pragma once

#include <anyrdma/port.h>
#include <stdbool.h>
#include <sys/socket.h>

/*
 * The port's details for one connection, after any events that are waiting. The GID suits the
 * socket's own address `local`, and the peer's GID if that is known. Fails if the port is down.
 */
int ar_port_select(struct anyrdma_port *port, const struct sockaddr_storage *local,
                   const union ibv_gid *peer_gid, struct anyrdma_port_info *info);

/* Whether the port's packets need a GRH even within an InfiniBand subnet. */
bool ar_port_needs_grh(struct anyrdma_port *port);
