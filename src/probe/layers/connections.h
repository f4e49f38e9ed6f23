/* The probe's hooks in rdma_cm: connection faults, and the capture of CM messages. */
#pragma once

#include "cm/mad/agent.h"

extern const struct ar_cm_hooks ar_probe_cm_hooks;
