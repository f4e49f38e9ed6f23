/* --profile: lowers a device's limits to another adapter's, and core then enforces them. */
#pragma once

#include "core/device/limits.h"

/* Before the device starts. Returns 0 or an explained errno value. */
int ar_profile_apply(const char *source, struct ar_limits *limits);
