/* Putting replies into a program's socket. */
#pragma once

#include "base/nlattr.h"

/* The most in a datagram, as Linux has it with pages of 4 KiB: every reader has room for that. */
#define AR_NETLINK_DATAGRAM_BYTES 3776

/* Sends these messages through a socket's other end, and frees them. Returns 0 or an errno value.
 */
int ar_netlink_deliver(int kernel_end, struct ar_nl_buffer *messages);
