/*
 * Touching memory that may be gone. An adapter pins registered pages and we cannot, so the program
 * can unmap, protect or truncate them under a copy. The handler of SIGSEGV and SIGBUS
 * (preload/signal_hooks.c) then ends the copy here, and the request fails.
 */
#pragma once

#include <signal.h>

#include "base/compiler.h"

/* A bit for each signal, as the kernel has them. */
#define AR_SIGNAL_BIT(number) (UINT64_C(1) << ((number)-1))
#define AR_FAULT_SIGNALS (AR_SIGNAL_BIT(SIGSEGV) | AR_SIGNAL_BIT(SIGBUS))

/* All other signals, except the two that libc needs for cancellation and setuid. */
#define AR_ASYNC_SIGNALS \
    (~(AR_FAULT_SIGNALS | AR_SIGNAL_BIT(__SIGRTMIN) | AR_SIGNAL_BIT(__SIGRTMIN + 1)))

struct ar_fault_thread {
    struct ar_fault_scope *scope;
    bool unblocked;  /* the thread copies for the device, so it must take the fault signals */
    bool reblocked;  /* a fault signal was pending, so it stays blocked for now */
    uint64_t hidden; /* the fault signals that the program believes blocked */
    uint64_t mask;   /* `hidden` holds while this is the real mask, which a longjmp can change */
};

extern AR_THREAD_LOCAL struct ar_fault_thread ar_fault_thread;

/* Set once the handler is installed. */
extern _Atomic bool ar_faults_caught;

typedef void ar_risky_work(void *to, const void *from, size_t length, void *argument);

/* False if `work` faults in either range. It is then abandoned, so it must hold no lock. */
bool ar_try(void *to, const void *from, size_t length, void *argument, ar_risky_work *work);

/*
 * For a few instructions, ar_try() would cost more than they do. They are listed in a section, like
 * Linux's exception table: if one faults, the handler resumes after them with rcx cleared.
 */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
#define AR_RISKY(instructions)       \
    "1: " instructions "\n2:\n"      \
    ".pushsection ar_risky, \"a\"\n" \
    ".balign 4\n.long 1b - ., 2b - 1b\n.popsection"
#endif

/* For the handler. If the fault is a copy's, returning from the handler will end that copy. */
bool ar_fault_recover(const siginfo_t *info, ucontext_t *context);

/* Before a thread's first copy: a fault with its signal blocked would kill the process. */
void ar_fault_unblock(void);
