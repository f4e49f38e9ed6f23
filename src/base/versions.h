/*
 * The versions of what processes say to each other. Each comes first in every message of every
 * release, so that a mismatch can always be told. Raise one with any layout that it covers.
 */
#pragma once

#include <stdint.h>

struct ar_versions {
    uint32_t local;    /* the local link's messages, directory, doorbell and ring pairs */
    uint32_t handover; /* what the processes that share the UDP port send each other */
    uint32_t cm;       /* rdma_cm's messages, and the numbers of its claims (host.h) */
    uint32_t fabric;   /* a fabric's files */
    uint32_t proxy;    /* the proxy's requests, replies and rings */
};

extern const struct ar_versions ar_versions;

/* Follows the peer's name in a log message. It takes their version, and then ours. */
#define AR_OTHER_RELEASE \
    "runs a release of anyrdma with protocol %u, and this one has %u: use one release for both"
