/*
 * How `anyrdma stat` and `anyrdma inject` talk to a process of the same user, on the bus. After its
 * header, a request is text, and so is the reply: "ok" or the reason for a refusal. The process
 * hangs up when it has done what was asked. The two may be of different releases.
 */
#pragma once

/* The reply has a memfd attached, which holds JSON. */
#define AR_CONTROL_STAT "stat"
/* The same without the list of regions. The null character hides that from earlier releases. */
#define AR_CONTROL_BRIEF_STAT AR_CONTROL_STAT "\0brief"

/*
 * And the faults. They take effect if, and only if, "ok" gets into the caller's socket. A caller
 * that gives up shuts that for reading, and then looks once more: the reply is either there, or
 * can no longer be sent.
 */
#define AR_CONTROL_INJECT "inject "

/* And a device's name. If it is this device's, the memfd has what probe/resources.h describes. */
#define AR_CONTROL_RESOURCES "resources "
#define AR_CONTROL_OK "ok"
