/* Lowers a device's limits to those of --profile and --imitate. */
#pragma once

#include "core/device/limits.h"

/* For the device with this place in the list. With the first, it logs what is ignored. */
void ar_profiles_lower(uint32_t index, struct ar_limits *limits);
