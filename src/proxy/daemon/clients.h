/* A client's life: its admission, its block of QP numbers, its rings, and its end. */
#pragma once

#include "proxy/daemon/proxy.h"

/* Takes over the socket. NULL if there is no memory. */
struct ar_proxy_client *ar_proxy_client_create(int socket);
/* `fds` are for the client; the caller closes them. */
int ar_proxy_admit(struct ar_proxy *proxy, struct ar_proxy_client *client, const char *interface,
                   struct ar_proxy_reply *reply, int *fds);
/* Ends its connections, and frees it. */
void ar_proxy_client_destroy(struct ar_proxy *proxy, struct ar_proxy_client *client);
