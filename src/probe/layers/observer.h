/* What core shows of itself, passed on to --strict and --chaos. */
#pragma once

#include "core/device/observer.h"

extern const struct ar_observer ar_probe_observer;
