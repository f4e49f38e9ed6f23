/* The callers' side of protocol.h. */
#pragma once

#include "cluster/protocol.h"
#include "core/host/fabric.h"

/* The fabric in `folder`, or if that is NULL the one that we are in. Exits if there is none. */
struct ar_fabric ar_cluster_open_fabric(const char *folder);
/* The cluster that we are in, with our own host. Exits outside one. */
struct ar_fabric ar_cluster_open(const char *command);

/* Waits until the supervisor has done it. Exits if it has not. */
void ar_cluster_call(enum ar_cluster_verb verb, uint8_t host);

/* The two halves of a call. The first returns a socket, and the second false if no reply comes. */
int ar_cluster_send(const struct ar_cluster_request *request, int file);
bool ar_cluster_receive(int fd, struct ar_cluster_reply *reply);
