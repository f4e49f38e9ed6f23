/* The side of a program that runs with --proxy. */
#pragma once

/* Registers the RoCE link, and has the proxy stand for the host and its network. */
void ar_proxy_client_register(void);
