/* Call stacks of the program. Equal stacks are one object, which lasts as long as the process. */
#pragma once

#include "base/compiler.h"

enum {
    AR_STACK_DEPTH = 24,
};

struct ar_stack {
    struct ar_stack *next;
    _Atomic uint32_t posts;      /* strict/hold.c */
    _Atomic uint32_t reported;   /* strict/findings.c: a bit for each check ... */
    _Atomic uint32_t suppressed; /* ... in both */
    uint32_t depth;
    uintptr_t frames[]; /* return addresses, from the innermost that is outside this library */
};

/* Before any other call, holding no lock that a verb takes: libc loads its unwinder. */
void ar_stacks_start(void);

/* The calling thread's. NULL without memory, and on the device's own thread. Keeps errno. */
struct ar_stack *ar_stack_here(void);
