/* What the device counts in each process. The names are public: they appear in sysfs and JSON. */
#pragma once

#include <stdint.h>

struct ar_device;

#define AR_COUNTERS(X)                                                                           \
    X(SENT_REQUESTS, sent_requests, "send requests that completed successfully")                 \
    X(SENT_BYTES, sent_bytes, "bytes that those requests moved")                                 \
    X(RECEIVED_MESSAGES, received_messages, "receives that completed successfully")              \
    X(RECEIVED_BYTES, received_bytes, "bytes that those receives reported")                      \
    X(MAPPED_REQUESTS, mapped_requests, "requests copied straight to or from mapped memory")     \
    X(PROCESS_VM_REQUESTS, process_vm_requests, "requests copied by a process_vm system call")   \
    X(RING_REQUESTS, ring_requests, "requests that went through a shared ring")                  \
    X(WIRE_REQUESTS, wire_requests, "requests sent as RoCEv2 packets")                           \
    X(INLINE_REQUESTS, inline_requests, "requests sent with inline data, whichever way")         \
    X(RNR_RETRIES, rnr_retries, "requests repeated because no receive was posted")               \
    X(DROPPED_MESSAGES, dropped_messages, "UC and UD messages that were not delivered")          \
    X(QKEY_VIOLATIONS, qkey_violations, "datagrams with the wrong Q_Key")                        \
    X(ERROR_COMPLETIONS, error_completions, "completions with an error other than a flush")      \
    X(ADOPTED_REGIONS, adopted_regions, "regions of private memory that were made shareable")    \
    X(SENT_PACKETS, sent_packets, "RoCEv2 packets sent")                                         \
    X(RECEIVED_PACKETS, received_packets, "RoCEv2 packets that reached their QP")                \
    X(RETRANSMITTED_PACKETS, retransmitted_packets, "request packets sent again")                \
    X(ACK_TIMEOUTS, ack_timeouts, "times that a QP's time-out ran out")                          \
    X(SEQUENCE_NAKS, sequence_naks, "NAKs by which a peer reported a gap")                       \
    X(OUT_OF_SEQUENCE_PACKETS, out_of_sequence_packets, "request packets that came after a gap") \
    X(DUPLICATE_REQUESTS, duplicate_requests, "request packets that had come before")            \
    X(ICRC_ERRORS, icrc_errors, "packets with a wrong ICRC")                                     \
    X(MALFORMED_PACKETS, malformed_packets, "packets that could not be understood")              \
    X(MISDIRECTED_PACKETS, misdirected_packets, "packets for no such QP, or not from its peer")  \
    X(UNSENT_PACKETS, unsent_packets, "packets that the kernel refused")                         \
    X(HANDED_OVER_PACKETS, handed_over_packets, "packets passed on to another process")          \
    X(SENT_CNPS, sent_cnps, "congestion notifications sent")                                     \
    X(RECEIVED_CNPS, received_cnps, "congestion notifications received")                         \
    X(LOCKED_ENTRIES, locked_entries, "times that a program's thread took a lock on its queues") \
    X(FAULT_STRIKES, fault_strikes, "times that an injected fault struck")

enum ar_counter {
#define AR_COUNTER_ID(id, name, meaning) AR_COUNT_##id,
    AR_COUNTERS(AR_COUNTER_ID)
#undef AR_COUNTER_ID
    AR_COUNTER_COUNT
};

const char *ar_counter_name(enum ar_counter counter);

/* The total for this process. Safe from any thread, also before the device starts. */
uint64_t ar_counter_read(const struct ar_device *device, enum ar_counter counter);
