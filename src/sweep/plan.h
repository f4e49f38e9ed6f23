/* The faults that a sweep tries, as they follow from the clean run. */
#pragma once

#include "sweep/run.h"
#include "sweep/settings.h"

enum ar_result {
    AR_HANDLED,
    AR_CRASHED,
    AR_HUNG,
    AR_LEAKED,
    AR_NOT_REACHED,
    AR_RESULT_COUNT,
};

/* Its texts are tamed, and NULL where they are not known. */
struct ar_case {
    enum ar_fault_kind kind;
    char *program;
    char *function;
    char *source;
    int line;
    char *site; /* FILE+0xOFFSET */
    char *fault;
    char *loose_fault; /* if `fault` names an argument, which may differ from run to run */

    enum ar_result result;
    char *detail; /* may be empty */
    char *repeat;
    char *output; /* only if there is something to look into */
    uint64_t time_ns;
};

struct ar_plan {
    struct ar_case *cases;
    size_t count;
    struct ar_participant *participants; /* as the clean run left them */
    uint32_t participant_count;
    uint64_t clean_ns;
    uint64_t timeout_ns;
};

/* Exits if one of the names matches nothing. */
void ar_plan_make(struct ar_plan *plan, const struct ar_run *clean, const struct ar_names *only);

size_t ar_plan_count(const struct ar_plan *plan, enum ar_result result);

/* Such as "reg_mr in setup at server.c:42 (server)". To be freed. */
char *ar_case_title(const struct ar_case *trial);

const char *ar_result_name(enum ar_result result);

static inline bool ar_result_fails(enum ar_result result)
{
    return result == AR_CRASHED || result == AR_HUNG;
}
