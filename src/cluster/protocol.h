/* How the commands inside a cluster talk to its supervisor: one request on a socket, and a reply.
 */
#pragma once

#include <sys/types.h>

#include "core/host/fabric.h"

#define AR_CLUSTER_SOCKET AR_CLUSTER_FOLDER "/supervisor"

enum {
    AR_EXIT_LOST = 255, /* as ssh's, for a host that cannot be reached or has crashed */
};

enum ar_cluster_verb {
    AR_CLUSTER_REWIRE, /* makes the IP network agree with the fabric's state */
    AR_CLUSTER_CRASH,
    AR_CLUSTER_RESTART,
    AR_CLUSTER_PAUSE,
    AR_CLUSTER_RESUME,
    /*
     * These two come with a memfd of strings: the working folder, `word_count` words, and the
     * environment. Then each of the three standard descriptors comes in a message of its own, and
     * after those, signals to pass on. The reply comes when the command has ended.
     */
    AR_CLUSTER_EXEC,
    AR_CLUSTER_LOGIN, /* as sshd: the one word is for a shell, in the host's own environment */
};

struct ar_cluster_request {
    enum ar_cluster_verb verb;
    uint8_t host;
    uint32_t word_count;
    mode_t umask;
    bool has_terminal; /* its input is one, which is to be its own */
};

struct ar_cluster_reply {
    int status; /* for the caller to exit with */
    char problem[512];
};
