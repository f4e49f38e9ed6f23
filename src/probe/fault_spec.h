/* The text of a fault, as in "reg_mr:nth=3:errno=ENOMEM". Reading one needs no device. */
#pragma once

#include <infiniband/verbs.h>

#include "base/compiler.h"

/* The verbs whose calls can be made to fail, and the errno value that they give by default. */
#define AR_FAULT_CALLS(X)                               \
    X(OPEN_DEVICE, open_device, ENOMEM)                 \
    X(QUERY_DEVICE, query_device, EIO)                  \
    X(QUERY_PORT, query_port, EIO)                      \
    X(ALLOC_PD, alloc_pd, ENOMEM)                       \
    X(DEALLOC_PD, dealloc_pd, EBUSY)                    \
    X(REG_MR, reg_mr, ENOMEM)                           \
    X(DEREG_MR, dereg_mr, EBUSY)                        \
    X(ALLOC_MW, alloc_mw, ENOMEM)                       \
    X(CREATE_AH, create_ah, ENOMEM)                     \
    X(DESTROY_AH, destroy_ah, EBUSY)                    \
    X(CREATE_COMP_CHANNEL, create_comp_channel, EMFILE) \
    X(CREATE_CQ, create_cq, ENOMEM)                     \
    X(RESIZE_CQ, resize_cq, ENOMEM)                     \
    X(DESTROY_CQ, destroy_cq, EBUSY)                    \
    X(CREATE_SRQ, create_srq, ENOMEM)                   \
    X(DESTROY_SRQ, destroy_srq, EBUSY)                  \
    X(CREATE_QP, create_qp, ENOMEM)                     \
    X(MODIFY_QP, modify_qp, EINVAL)                     \
    X(DESTROY_QP, destroy_qp, EBUSY)                    \
    X(ATTACH_MCAST, attach_mcast, ENOMEM)               \
    X(POST_SEND, post_send, ENOMEM)                     \
    X(POST_RECV, post_recv, ENOMEM)                     \
    X(POST_SRQ_RECV, post_srq_recv, ENOMEM)             \
    X(POLL_CQ, poll_cq, EIO)                            \
    X(REQ_NOTIFY_CQ, req_notify_cq, EIO)

enum ar_fault_kind {
#define AR_FAULT_ID(id, name, error) AR_FAULT_##id,
    AR_FAULT_CALLS(AR_FAULT_ID)
#undef AR_FAULT_ID
    AR_FAULT_REQUEST,
    AR_FAULT_SEND,
    AR_FAULT_WRITE,
    AR_FAULT_READ,
    AR_FAULT_ATOMIC,
    AR_FAULT_DELAY,
    AR_FAULT_DROP,
    AR_FAULT_DUPLICATE,
    AR_FAULT_REORDER,
    AR_FAULT_PORT_DOWN,
    AR_FAULT_PORT_UP,
    AR_FAULT_QP_FATAL,
    AR_FAULT_DEVICE_FATAL,
    AR_FAULT_CONNECT_REJECT,
    AR_FAULT_CONNECT_TIMEOUT,
    AR_FAULT_CLEAR,
    AR_FAULT_KIND_COUNT,
};

enum {
    AR_MAX_FAULTS = 64,
    AR_MAX_FAULT_TEXT = 4096,
};

/* With none of `nth`, `every` and `chance`, a fault strikes at each occasion. */
struct ar_fault_spec {
    enum ar_fault_kind kind;
    uint64_t nth;
    uint64_t every;
    uint64_t chance; /* in billionths */
    uint64_t seed;
    uint64_t count; /* the most times that it strikes; 0 for no limit */
    uint64_t after_ns;
    uint64_t qpn; /* 0 for any */
    uint64_t error;
    uint64_t status;
    uint64_t time_ns;
    uint64_t device;      /* its index plus 1; 0 for any */
    uint64_t peer_device; /* the same for a peer that is named, or AR_FAULT_PEER_BY_GID */
    union ibv_gid peer_gid;
    uint64_t site_file; /* the ar_fault_hash() of its name; 0 for any call site */
    uint64_t site_offset;
    uint64_t argument;    /* that of a word of the command line; 0 for any process */
    uint64_t is_once;     /* in all processes of the run together */
    uint64_t is_required; /* the run fails if it never strikes */
    char text[160];       /* as the user gave it, for messages */
};

#define AR_FAULT_PEER_BY_GID UINT64_MAX

#define AR_FAULT_CERTAIN UINT64_C(1000000000)

struct ar_fault_list {
    size_t count;
    struct ar_fault_spec specs[AR_MAX_FAULTS];
    struct ar_tally *tallies; /* NULL, or one for each in the run's ledger */
    char problem[900];        /* why the text was refused */
};

/*
 * Reads specs that are joined by AR_OPTION_SEPARATOR. `devices` has the process's names, and then
 * NULL. Without it any name passes.
 */
bool ar_fault_list_parse(const char *text, const char *const *devices, struct ar_fault_list *list);

const char *ar_fault_name(enum ar_fault_kind kind);
const char *ar_fault_status_name(enum ibv_wc_status status);

/* Stands for a name of any length in a spec. Never 0. */
uint64_t ar_fault_hash(const char *name);

/* Whether a byte of such a name may stand for itself. Any byte may be written as %XX. */
bool ar_fault_is_plain(char byte);

static inline bool ar_fault_is_call(enum ar_fault_kind kind)
{
    return kind < AR_FAULT_REQUEST;
}

/* Of one opcode. */
static inline bool ar_fault_is_request(enum ar_fault_kind kind)
{
    return kind >= AR_FAULT_SEND && kind <= AR_FAULT_ATOMIC;
}

static inline bool ar_fault_has_pattern(const struct ar_fault_spec *spec)
{
    return spec->nth || spec->every || spec->chance;
}
