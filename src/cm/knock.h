/*
 * Finds out why a host does not answer. A kernel's rdma_cm learns of an absent host from ARP, and
 * of an idle one from its CM. We send an empty datagram to the host's RoCE port, and hear from
 * ICMP.
 */
#pragma once

#include "core/port.h"

/* Does nothing while an earlier knock on this host may still be answered. */
void ar_cm_knock(const struct ar_address *address);
void ar_cm_knocks_forget(void);

/* Called from the progress thread. ECONNREFUSED: the host is there, but nothing has the port. */
void ar_cm_host_failed(const struct ar_address *address, int error);
