/*
 * How `anyrdma stat` and `anyrdma inject` talk to a process of the same user, on the bus. After its
 * header, a request is text, and so is the reply: "ok" or the reason for a refusal. The reply to
 * AR_CONTROL_STAT has a memfd attached, which holds JSON. The two may be of different releases.
 */
#pragma once

#define AR_CONTROL_STAT "stat"
#define AR_CONTROL_INJECT "inject " /* and the faults */
/* And a device's name. If it is this device's, the memfd has what probe/resources.h describes. */
#define AR_CONTROL_RESOURCES "resources "
#define AR_CONTROL_OK "ok"
