/* --strict: the layer that finds calls which work here by luck, and fail on an adapter. */
#pragma once

#include "core/device/verbs.h"

extern const struct ar_verbs ar_strict_verbs;
