/* Another adapter's limits and features, read from `ibv_devinfo -v`. Needs no device. */
#pragma once

#include "base/value.h"

#define AR_PROFILE_UNSET UINT64_MAX

/* The keys, and the form of their values. An MTU is in bytes, and PAGING is 0 or 1. */
#define AR_PROFILE_KEYS(X)        \
    X(max_mr_size, POSITIVE)      \
    X(max_qp, POSITIVE)           \
    X(max_qp_wr, POSITIVE)        \
    X(device_cap_flags, FLAGS)    \
    X(max_sge, POSITIVE)          \
    X(max_cq, POSITIVE)           \
    X(max_cqe, POSITIVE)          \
    X(max_mr, POSITIVE)           \
    X(max_pd, POSITIVE)           \
    X(max_qp_rd_atom, COUNT)      \
    X(max_qp_init_rd_atom, COUNT) \
    X(atomic_cap, ATOMICS)        \
    X(max_mw, COUNT)              \
    X(max_ah, COUNT)              \
    X(max_srq, COUNT)             \
    X(max_srq_wr, COUNT)          \
    X(max_srq_sge, COUNT)         \
    X(general_odp_caps, PAGING)   \
    X(num_comp_vectors, POSITIVE) \
    X(max_mtu, MTU)               \
    X(active_mtu, MTU)            \
    X(max_msg_sz, POSITIVE)       \
    X(max_inline_data, COUNT)     \
    X(max_locked_memory, COUNT)

/* Each is AR_PROFILE_UNSET unless the profile gives it. */
struct ar_profile {
#define AR_PROFILE_FIELD(name, form) uint64_t name;
    AR_PROFILE_KEYS(AR_PROFILE_FIELD)
};

struct ar_profile_problem {
    char text[400];      /* why the profile was refused */
    char warnings[1024]; /* a line for each key that was ignored and looks misspelt */
};

bool ar_profile_is_shipped(const char *name);

/* The profile as a `source` string, for child processes: a pipe can be read only once. */
struct ar_phrase ar_profile_inline(const struct ar_profile *profile);

/* `source` is the name of a shipped profile, a path, or what ar_profile_inline() gave. */
bool ar_profile_load(const char *source, struct ar_profile *profile,
                     struct ar_profile_problem *problem);
