/*
 * The carrier that is a verbs device: it takes packets to other hosts' proxies over the kit's
 * channels. Unlike other carriers it is for one thread at a time, so that the device needs no lock.
 */
#pragma once

#include "base/value.h"
#include "proxy/adapter/hosts.h"
#include "proxy/adapter/multicast.h"

enum {
    AR_ADAPTER_HOST_DESCRIPTORS = 4, /* three channels, and a call that awaits its answer */
    AR_ADAPTER_SPARE_CALLERS = 32,
    AR_ADAPTER_OWN_DESCRIPTORS = 16 + AR_ADAPTER_SPARE_CALLERS,
    AR_ADAPTER_RECEIVE_BUFFERS = 64,
};

struct ar_adapter_config {
    const char *device;
    uint32_t port_number;  /* 0 for the first that is ACTIVE */
    const char *interface; /* NULL for all; must outlive the adapter */
    uint16_t tcp_port;
    uint32_t max_hosts;
    void (*dropped)(void *owner, enum ar_udp_drop reason, uint64_t count); /* of multicast */
};

enum ar_adapter_state {
    AR_ADAPTER_ACTIVE,
    AR_ADAPTER_DOWN,
    AR_ADAPTER_GONE, /* a fatal error, or it was unplugged */
};

struct ar_adapter {
    struct ar_carrier carrier;
    int wake_fd;   /* in the carrier's `fd` */
    int events_fd; /* readable after the port has had an event */
    bool is_armed; /* so a thread may be asleep, and not know of what another has queued */
    bool was_woken;
    bool is_multicasts_turn;
    _Atomic bool is_gone;
    struct ar_peer_hosts hosts;
    struct ar_batch_packets batch;
    struct ar_multicast multicast;
};

/* Whether the device and port can serve. These two give the reason if not. */
bool ar_adapter_check(const struct ar_adapter_config *config, struct ar_phrase *problem);
/* Also listens. The carrier's `close` frees it, after up to a second for what is on its way. */
struct ar_adapter *ar_adapter_open(const struct ar_adapter_config *config,
                                   struct ar_phrase *problem);

/* For when `events_fd` or anyrdma_port_fd() is readable. Any thread may, beside the carrier's. */
enum ar_adapter_state ar_adapter_read_state(struct ar_adapter *adapter);
