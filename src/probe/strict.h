/* --strict: finds what works here by luck and fails on an adapter. Without it, all do nothing. */
#pragma once

#include "core/memory.h"
#include "core/sq.h"
#include "probe/checks.h"

enum {
    AR_STRICT_WATCHES = 64,
};

/* A request whose buffer an adapter might not have read yet. */
struct ar_buffer_watch {
    const char *data; /* NULL in a free place */
    uint64_t wr_id;
    uint64_t digest;
    uint64_t epoch;
    uint32_t length;
    uint32_t index;
};

struct ar_strict_qp {
    uint32_t reported; /* a bit for each enum ar_check */
    bool terms_checked;
    bool fetches; /* it has sent a read or an atomic */
    uint8_t peer_read_depth;
    struct ar_buffer_watch watches[AR_STRICT_WATCHES];
};

/* findings.c */

extern uint32_t ar_strict_checks; /* a bit for each that is on */

static inline bool ar_strict_is_on(void)
{
    return ar_strict_checks;
}

static inline bool ar_strict_wants(enum ar_check check)
{
    return ar_strict_checks >> check & 1;
}

/* `skipped` is NULL or a list of checks. Returns 0 or an explained errno value. */
int ar_strict_start(const char *skipped);
void ar_strict_forget(void);
AR_PRINTF(2, 3) void ar_strict_report(enum ar_check check, const char *format, ...);
void ar_strict_closing(struct ar_context *context);

/* strict.c: outside any engine. */

void ar_strict_address(const struct ibv_ah_attr *attr, const char *call);
void ar_strict_region(const struct ar_mr *mr);
void ar_strict_posted(struct ar_qp *qp, struct ar_cq *cq, uint32_t count);
void ar_strict_polled(struct ar_cq *cq, const struct ibv_wc *wc, int count);

/* Around a call on objects that were promised one thread at a time. The result may be NULL. */
struct ar_visit *ar_strict_enter_domain(struct ibv_pd *pd, const char *call);
struct ar_visit *ar_strict_enter_cq(struct ar_cq *cq, const char *call);
void ar_strict_leave(struct ar_visit *visit);

/* strict_requests.c: inside the QP's engine. */

/* Once for each request, which is the one at sq.next. False if its buffer must not be touched. */
bool ar_strict_request(struct ar_strict_qp *strict, const struct ar_qp *qp,
                       const struct ar_wqe *wqe, const struct ar_buffer *buffer);

/* Checks the buffers of the requests that a poll has just retired, or all. */
void ar_strict_check_buffers(struct ar_strict_qp *strict, const struct ar_qp *qp, bool all);

/* An answer may show the program that its requests have arrived, before their completions do. */
void ar_strict_note_answer(void);

bool ar_strict_is_mapped(uintptr_t start, uint64_t length);
