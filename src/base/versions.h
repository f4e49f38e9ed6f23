/*
 * The versions of what processes say to each other. Each comes first in every message of every
 * release, so that a mismatch can always be told. Raise one with any layout that it covers.
 */
#pragma once

#include <stdint.h>

struct ar_versions {
    uint32_t local;    /* the local link's messages, directory, doorbell and channels */
    uint32_t handover; /* packets and notes among the processes that share the UDP port */
    uint32_t cm;       /* rdma_cm's frames, and the positions of its locks */
    uint32_t proxy;    /* the proxy's requests, replies and rings */
};

extern const struct ar_versions ar_versions;

/* The end of a message that starts with who it is. It takes their version, and then ours. */
#define AR_OTHER_RELEASE \
    "runs a release of anyrdma with protocol %u, and this one has %u: use one release for both"
