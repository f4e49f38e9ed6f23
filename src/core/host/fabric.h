/*
 * A fabric is a network of hosts that share a folder. Their processes meet by sockets in it, as
 * those of one host do by abstract ones, and then share memory. It needs no daemon, and whoever may
 * write in the folder may join. Its files are in FOLDER/anyrdma:
 *
 *     state          fabric_state.h. A member holds a read lock on the byte of its host's number
 *     block.N        the bus's socket for a block of QP numbers, which are unique in the fabric
 *     claims.HOST    has that host's claims (host.h) as locks
 *     group.GID.QPN  a member of a multicast group
 */
#pragma once

#include "base/value.h"
#include "core/host/fabric_state.h"

/* That of a cluster, on each of its hosts. It is in memory, and ends with the cluster. */
#define AR_CLUSTER_FOLDER "/dev/shm/.anyrdma-cluster"

struct ar_fabric {
    struct ar_fabric_state *state;
    int folder_fd;
    int state_fd;
    uint8_t host; /* ours; 0 unless we have joined */
};

/* These two return 0, or an errno value and set `problem`. The first fails with ENOENT unless it
 * `creates`. */
int ar_fabric_open(struct ar_fabric *fabric, const char *folder, bool creates,
                   struct ar_phrase *problem);
/* Finds or adds the host of this network namespace, under its host name. */
int ar_fabric_join(struct ar_fabric *fabric, struct ar_phrase *problem);
void ar_fabric_close(const struct ar_fabric *fabric);

/* Adds a host to a fabric that nobody has joined yet. Returns its number, or 0 and errno. */
uint8_t ar_fabric_add_host(const struct ar_fabric *fabric, const char *name);

/* Whether a process of that host has joined, and still runs. Not known in a cluster. */
bool ar_fabric_has_members(const struct ar_fabric *fabric, uint32_t host);

/* What identifies the calling thread's network namespace, or 0. */
uint64_t ar_fabric_own_network(void);

/* A path to one of the files, which is short enough for a socket wherever the folder is. */
struct ar_fabric_path {
    char text[108];
};
AR_PRINTF(2, 3)
struct ar_fabric_path ar_fabric_path(const struct ar_fabric *fabric, const char *format, ...);

struct ar_fabric_path ar_fabric_block_path(const struct ar_fabric *fabric, uint32_t block);

/* These three return a descriptor, or -1 and errno. */

/* A socket that listens. EADDRINUSE if the block's owner lives. */
int ar_fabric_claim_block(const struct ar_fabric *fabric, uint32_t block);
/* ECONNREFUSED if nobody has the block. */
int ar_fabric_connect(const struct ar_fabric *fabric, uint32_t block, bool blocking);
int ar_fabric_open_claims(const struct ar_fabric *fabric, uint8_t host);

/* False only if it is certain that nobody has it. */
bool ar_fabric_block_is_taken(const struct ar_fabric *fabric, uint32_t block);
