/* --strict's findings: which are wanted, their report, and what they do to the exit status. */
#pragma once

#include "probe/checks.h"
#include "probe/stack/stack.h"

/* Where in the program a finding arose. Any of its stacks may be NULL. */
struct ar_trace {
    struct ar_stack *stack;
    struct {
        const char *title;
        struct ar_stack *stack;
    } earlier[2];
};

#define AR_HERE ((struct ar_trace){.stack = ar_stack_here()})
#define AR_AT(place) ((struct ar_trace){.stack = (place)})

/* Reads the options, once. Returns 0 or an explained errno value. */
int ar_strict_start(void);

bool ar_strict_is_on(void);
bool ar_strict_wants(enum ar_check check);

bool ar_strict_is_suppressed(enum ar_check check, struct ar_stack *stack);

/* Does nothing if the check is off, or suppressed for one of the stacks. */
AR_PRINTF(3, 4)
void ar_strict_report(enum ar_check check, struct ar_trace trace, const char *format, ...);

/* At the process's end: sums up its findings, and returns the status to end with. */
int ar_strict_judge(int status);
