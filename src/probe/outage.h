/* The faults that are states of the device: a port that is down, and fatal errors. */
#pragma once

#include "core/qp.h"
#include "probe/fault_spec.h"

/* For port_down, port_up and device_fatal. Anywhere: QPs and events follow a moment later. */
void ar_outage_begin(const struct ar_fault_spec *spec);

bool ar_outage_is_fatal(void);

/* Inside the QP's engine, but not inside a link's `send`. */
void ar_outage_fail_qp(struct ar_qp *qp);

/* Outside any engine. Fails one QP, or with 0 all that are in use. */
void ar_outage_fail_qps(uint32_t qpn);

void ar_outage_forget(void);
