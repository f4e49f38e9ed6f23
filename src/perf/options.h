/* The command line of `anyrdma perf`. */
#pragma once

#include <jansson.h>

#include "base/compiler.h"

#define AR_PERF_AUTO UINT64_MAX /* a number that was not given */
#define AR_PERF_MAX_LIST 256

enum ar_perf_operation {
    AR_PERF_SEND,
    AR_PERF_WRITE,
    AR_PERF_READ,
    AR_PERF_ATOMIC,
    AR_PERF_CHANNEL,
};

enum ar_perf_transport {
    AR_PERF_RC,
    AR_PERF_UC,
    AR_PERF_UD,
};

struct ar_perf_list {
    size_t count;
    uint64_t items[AR_PERF_MAX_LIST];
};

struct ar_perf_options {
    char test[16];
    enum ar_perf_operation operation;
    bool latency;

    const char *host;
    bool listen;
    const char *bind;
    uint64_t tcp_port;
    const char *device;
    uint64_t device_port;
    uint64_t gid_index;
    uint64_t mtu;

    struct ar_perf_list sizes;
    bool all_sizes;
    uint64_t iterations;
    uint64_t duration_ms;
    uint64_t warmup_ms;
    uint64_t timeout_ms;

    /* A choice holds the index of its word. */
    unsigned int transport; /* enum ar_perf_transport */
    unsigned int compare_swap;
    unsigned int polling_target;
    unsigned int extended_poll;
    unsigned int extended_post;
    unsigned int private_memory;

    uint64_t threads;
    uint64_t qps;
    uint64_t depth;
    uint64_t receives;
    uint64_t signal_every;
    uint64_t inline_size;
    struct ar_perf_list cpus;
    bool srq;
    bool events;
    bool no_lock;
    bool registered;
    bool verify;
    bool histogram;
    bool json;
};

/* Exits on a mistake, and after --help. Every default that depends on the test is filled in. */
void ar_perf_parse(int argc, char **argv, struct ar_perf_options *options);

/* The settings by their names: all that shape the run, or those on which two ends must agree. */
json_t *ar_perf_options_to_json(const struct ar_perf_options *options, bool only_shared);

uint64_t ar_perf_largest_size(const struct ar_perf_options *options);
