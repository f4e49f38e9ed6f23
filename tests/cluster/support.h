/* What the cases share. Each runs in a cluster of its own, of three hosts on two rails. */
#pragma once

#include "cm/support.h"

/* Both processes call it. The first runs `anyrdma cluster ...` while the other waits. */
#define CLUSTER(...) (MEET(), initiator() ? ALONE(__VA_ARGS__) : (void)0, MEET())
#define ALONE(...) \
    AT(run_cluster_command((const char *[]){"anyrdma", "cluster", __VA_ARGS__, NULL}))
void run_cluster_command(const char *const words[]);

/* Crashes node2, and with it the peer. */
void crash_peer(void);

enum {
    FOR_EVER = 0,     /* as a QP's timeout */
    ONE_SECOND = 18,  /* ... and as many more with each retry */
    SILENCE_MS = 300, /* longer than it takes to hear of a death */
};

/* As connect_end(), with this `timeout` and `retry_cnt`. */
struct end *connect_with(struct end *end, uint8_t timeout, uint8_t retries);
/* Makes `dev` the device on that rail. */
void use_rail(int rail);
/* An end with a receive, in a multicast group to which it also sends. */
struct end *join_group(void);
void leave_group(struct end *end);
