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

/* libc's setjmp costs more than a small copy does, but clang has no other on ARM. */
#if defined(__clang__) && !defined(__x86_64__)
#include <setjmp.h>
typedef jmp_buf ar_fault_jump;
#define ar_fault_setjmp(jump) _setjmp(jump)
#define ar_fault_longjmp(jump) _longjmp(jump, 1)
#else
typedef void *ar_fault_jump[5];
#define ar_fault_setjmp(jump) __builtin_setjmp(jump)
#define ar_fault_longjmp(jump) __builtin_longjmp(jump, 1)
#endif

/* A fault elsewhere is not the copy's: a signal handler of the program may have interrupted it. */
struct ar_fault_scope {
    ar_fault_jump jump;
    const void *to;
    const void *from;
    size_t length;
};

struct ar_fault_thread {
    struct ar_fault_scope *scope;
    bool unblocked;  /* the thread copies for the device, so it must take the fault signals */
    uint64_t hidden; /* those of them that the program believes blocked */
    uint64_t mask;   /* `hidden` holds while this is the real mask, which a longjmp can change */
};

extern AR_THREAD_LOCAL struct ar_fault_thread ar_fault_thread;

/* Set once the handler is installed. */
extern _Atomic bool ar_faults_caught;

/*
 * The whole body of a function that returns false if `statement` faults in either range. The
 * statement is abandoned at that point, so it must hold no lock.
 */
#define AR_RETURN_UNLESS_FAULT(to_, from_, length_, statement) \
    struct ar_fault_scope scope;                               \
    scope.to = (to_);                                          \
    scope.from = (from_);                                      \
    scope.length = (length_);                                  \
    if (ar_unlikely(ar_fault_setjmp(scope.jump)))              \
        return false;                                          \
    ar_fault_thread.scope = &scope;                            \
    atomic_signal_fence(memory_order_seq_cst);                 \
    statement;                                                 \
    atomic_signal_fence(memory_order_seq_cst);                 \
    ar_fault_thread.scope = NULL;                              \
    return true

/* For the handler. If the fault is a copy's, returning from the handler will end that copy. */
bool ar_fault_recover(const siginfo_t *info, ucontext_t *context);

/* Before a thread's first copy: a fault with its signal blocked would kill the process. */
void ar_fault_unblock(void);
