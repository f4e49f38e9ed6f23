/*
 * The socket through which `anyrdma stat` and `anyrdma inject` reach a process of the same user.
 * A connection carries one request, which is text, and one reply: "ok" or the reason for a refusal.
 * The reply to AR_CONTROL_STAT has a memfd attached, which holds JSON.
 */
#pragma once

/* An abstract name, which goes on with "PID/BLOCK": PID namespaces may share a host. */
#define AR_CONTROL_PREFIX "anyrdma/control/"
#define AR_CONTROL_STAT "stat"
#define AR_CONTROL_INJECT "inject " /* and the faults */
#define AR_CONTROL_OK "ok"

/* The device works without it, so a failure is only logged. */
void ar_control_start(void);
void ar_control_forget(void);

/* snapshot.c: the process's QPs and counters in a new memfd, or -1. Outside any engine. */
int ar_snapshot_take(void);
