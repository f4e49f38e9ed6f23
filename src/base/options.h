/*
 * The options of `anyrdma run`. Each is also an ANYRDMA_* variable, which the library reads.
 *
 * A new option is a field of struct ar_options and a row of the table in options.c. Parsing,
 * validation, the variable, help, the man page and shell completion all follow from that row.
 */
#pragma once

#include "base/log.h"
#include "base/value.h"

enum ar_choice {
    AR_AUTO,
    AR_OFF,
    AR_ALWAYS,
};

enum ar_link_layer {
    AR_LINK_LAYER_ETHERNET,
    AR_LINK_LAYER_IB,
};

enum ar_link_choice {
    AR_LINK_BY_DESTINATION,
    AR_LINK_WIRE,
};

/* As the value of `net`: every interface. No interface can have this name. */
#define AR_ALL_INTERFACES "all"

enum {
    AR_MAX_DEVICES = 16,
};

enum ar_strictness {
    AR_STRICT_OFF,
    AR_STRICT_WARN,
    AR_STRICT_FAIL,
    AR_STRICT_ALL, /* leaks fail too */
};

#define AR_ANY_SEED "random"

struct ar_chaos_choice {
    bool is_on;
    bool has_seed;
    uint64_t seed;
};

struct ar_options {
    enum ar_choice zerocopy;   /* peers map registered memory */
    enum ar_choice process_vm; /* peers reach it with process_vm_readv and process_vm_writev */
    enum ar_link_layer link_layer;
    bool is_link_layer_given; /* it then holds against that of an imitated adapter */
    uint64_t devices;         /* 0 unless given. probe/device_list.h reads these three */
    const char *device;
    const char *net; /* NULL, or a list of interfaces or AR_ALL_INTERFACES */
    enum ar_link_choice link;
    const char *proxy;    /* NULL, or the socket of the proxy that stands for the host */
    const char *fabric;   /* NULL, or the folder by which hosts meet */
    const char *affinity; /* of the progress thread: see base/affinity.h */
    enum ar_log_level log_level;
    const char *counters_file; /* NULL, or where to append the device's counts at exit */
    const char *log_file;
    enum ar_strictness strict;
    const char *strict_skip;
    const char *suppressions;
    struct ar_chaos_choice chaos;
    const char *fault;
    const char *profile;
    const char *imitate;
    const char *capture;
    uint64_t capture_snaplen; /* 0 for no limit, in both */
    uint64_t capture_limit;
};

/* The options in force, read from the environment at the first call. */
const struct ar_options *ar_options(void);

extern const struct ar_option ar_option_table[];
