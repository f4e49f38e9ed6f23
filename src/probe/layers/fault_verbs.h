/* The layer that makes calls of verbs fail. */
#pragma once

#include "core/device/verbs.h"

extern const struct ar_verbs ar_fault_verbs;
