/* The layer of verbs for --chaos: gates for CQs, watched keys, and late events. */
#pragma once

#include "core/device/verbs.h"

extern const struct ar_verbs ar_chaos_verbs;
