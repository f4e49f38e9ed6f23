/* The devices that the options ask for. The command checks this, and the library makes them. */
#pragma once

#include "base/options.h"
#include "core/device/identity.h"

struct ar_listed_device {
    struct ar_identity identity;
    char interface[IF_NAMESIZE]; /* empty unless it is tied to one */
};

struct ar_device_list {
    uint32_t count;
    struct ar_listed_device at[AR_MAX_DEVICES];
    bool has_all_interfaces; /* by a --net that names none */
    char problem[640];
};

/* On failure it sets `problem`, and lists one device. */
bool ar_device_list_make(const struct ar_options *options, struct ar_device_list *list);
