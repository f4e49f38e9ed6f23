/* The types of value that only the proxy's settings have. */
#pragma once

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

/* The two kinds of text are copied into an array, and the option's bounds are on their length. */
extern const struct ar_value_type ar_proxy_path_type, ar_proxy_interface_type, ar_proxy_mode_type,
    ar_proxy_users_type, ar_proxy_affinity_type;
