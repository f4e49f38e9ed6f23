/* The layer on rdma_cm's messages: faults that strike connections, and the capture of handshakes.
 */
#pragma once

#include "cm/mad/agent.h"

extern const struct ar_cm_hooks ar_probe_cm_hooks;
