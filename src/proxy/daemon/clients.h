/*
 * A client's life: its admission, its QP numbers, its rings, and its end. For the operations
 * thread. These take the locks that they need.
 */
#pragma once

#include "proxy/daemon/proxy.h"

/* Takes over the socket. NULL if there is no memory. */
struct ar_proxy_client *ar_proxy_client_create(int socket);
/* `fds` are for the client; the caller closes them. */
int ar_proxy_admit(struct ar_proxy *proxy, struct ar_proxy_client *client, const char *interface,
                   struct ar_proxy_reply *reply, int *fds);
/* It has hung up. Then its ring is read a burst at a time, until the second call returns true. */
void ar_proxy_client_begin_leaving(struct ar_proxy *proxy, struct ar_proxy_client *client);
bool ar_proxy_client_drain(struct ar_proxy *proxy, struct ar_proxy_client *client);
/* Ends its connections, and frees it. */
void ar_proxy_client_destroy(struct ar_proxy *proxy, struct ar_proxy_client *client);
