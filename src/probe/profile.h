/* Another adapter's limits and features, read from `ibv_devinfo -v`. Needs no device. */
#pragma once

#include "base/value.h"

#define AR_PROFILE_UNSET UINT64_MAX

/* Each is AR_PROFILE_UNSET unless the profile gives it. */
struct ar_profile {
    uint64_t max_mr_size;
    uint64_t max_qp;
    uint64_t max_qp_wr;
    uint64_t device_cap_flags;
    uint64_t max_sge;
    uint64_t max_cq;
    uint64_t max_cqe;
    uint64_t max_mr;
    uint64_t max_pd;
    uint64_t max_qp_rd_atom;
    uint64_t max_qp_init_rd_atom;
    uint64_t atomic_cap;
    uint64_t max_mw;
    uint64_t max_ah;
    uint64_t max_srq;
    uint64_t max_srq_wr;
    uint64_t max_srq_sge;
    uint64_t general_odp_caps; /* 0 or 1 */
    uint64_t num_comp_vectors;
    uint64_t max_mtu; /* in bytes */
    uint64_t active_mtu;
    uint64_t max_msg_sz;
    uint64_t max_inline_data;
    uint64_t max_locked_memory;
};

struct ar_profile_problem {
    char text[400];      /* why the profile was refused */
    char warnings[1024]; /* a line for each key that was ignored and looks misspelt */
};

bool ar_profile_is_shipped(const char *name);

/* A source that holds the figures itself, for processes that cannot read the file again. */
struct ar_phrase ar_profile_inline(const struct ar_profile *profile);

/* `source` is the name of a shipped profile, a path, or what ar_profile_inline() gave. */
bool ar_profile_load(const char *source, struct ar_profile *profile,
                     struct ar_profile_problem *problem);
