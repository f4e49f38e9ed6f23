/* The layer around the RoCE link's carrier: faults that strike packets, and their capture. */
#pragma once

/* Does nothing without that link. */
void ar_packets_intercept(void);
void ar_packets_forget(void);
