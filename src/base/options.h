/* The options of `anyrdma run`. Each is also an ANYRDMA_* variable, which the library reads. */
#pragma once

#include "base/log.h"

enum ar_choice {
    AR_AUTO,
    AR_OFF,
    AR_ALWAYS,
};

enum ar_link_layer {
    AR_LINK_LAYER_ETHERNET,
    AR_LINK_LAYER_IB,
};

struct ar_options {
    enum ar_choice zerocopy;   /* peers map registered memory */
    enum ar_choice process_vm; /* peers reach it with process_vm_readv and process_vm_writev */
    enum ar_link_layer link_layer;
    enum ar_log_level log_level;
    const char *counters_file; /* NULL, or where to append the device's counts at exit */
};

/* The options in force, read from the environment at the first call. */
const struct ar_options *ar_options(void);
