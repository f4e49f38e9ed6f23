/* A host is four namespaces, which the supervisor keeps open. Failures end the cluster. */
#pragma once

#include "cluster/plan.h"

enum ar_namespace {
    AR_NS_NETWORK,
    AR_NS_UTS,
    AR_NS_IPC,
    AR_NS_MOUNT,
    AR_NS_COUNT,
};

struct ar_namespaces {
    int fds[AR_NS_COUNT];
};

/* Those that this process is in. */
struct ar_namespaces ar_namespaces_open(void);
void ar_namespaces_close(const struct ar_namespaces *namespaces);
/* The working folder becomes the root. */
void ar_namespaces_enter(const struct ar_namespaces *namespaces);

/* Makes a host with its name and files, and no interfaces yet, and leaves this process there. */
struct ar_namespaces ar_cluster_host_create(const char *name);
