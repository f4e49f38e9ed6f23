/* The types of value that only the proxy's settings have. */
#pragma once

#include <infiniband/verbs.h>
#include <sys/types.h>

#include "base/value.h"

enum {
    AR_PROXY_MAX_USERS = 256,
    AR_PROXY_AUTO_MODE = -1,
};

struct ar_proxy_users {
    size_t count;
    uid_t ids[AR_PROXY_MAX_USERS];
};

struct ar_proxy_adapter_name {
    char name[IBV_SYSFS_NAME_MAX]; /* empty for none */
    uint64_t port;                 /* 0 for the first that is ACTIVE */
};

/* The two kinds of text are copied into an array, and the option's bounds are on their length. */
extern const struct ar_value_type ar_proxy_path_type, ar_proxy_interface_type, ar_proxy_mode_type,
    ar_proxy_users_type, ar_proxy_affinity_type, ar_proxy_adapter_type;
