#include "base/fault.h"

#include <ucontext.h>

#include "base/sys.h"

/* libc's setjmp costs more than a small copy does, but clang has no other on ARM. */
#if defined(__clang__) && !defined(__x86_64__)
#include <setjmp.h>
typedef jmp_buf jump_buffer;
#define set_jump(jump) _setjmp(jump)
#define take_jump(jump) _longjmp(jump, 1)
#else
typedef void *jump_buffer[5];
#define set_jump(jump) __builtin_setjmp(jump)
#define take_jump(jump) __builtin_longjmp(jump, 1)
#endif

/* A fault elsewhere is not the copy's: a signal handler of the program may have interrupted it. */
struct ar_fault_scope {
    jump_buffer jump;
    const void *to;
    const void *from;
    size_t length;
};

AR_THREAD_LOCAL struct ar_fault_thread ar_fault_thread;
_Atomic bool ar_faults_caught;

AR_COLD static void unblock(void)
{
    uint64_t before = 0;
    uint64_t pending = 0;

    ar_sys_sigmask(SIG_BLOCK, NULL, &before);
    syscall(SYS_rt_sigpending, &pending, sizeof(pending));

    const uint64_t signals = AR_FAULT_SIGNALS & ~pending;
    const uint64_t hidden = before == ar_fault_thread.mask ? ar_fault_thread.hidden : 0;
    ar_fault_thread = (struct ar_fault_thread){.unblocked = true,
                                               .reblocked = pending & AR_FAULT_SIGNALS,
                                               .hidden = hidden | (before & signals),
                                               .mask = before & ~signals};
    ar_sys_sigmask(SIG_UNBLOCK, &signals, NULL);
}

void ar_fault_unblock(void)
{
    if (ar_faults_caught && !ar_fault_thread.unblocked)
        unblock();
}

/* Not inlined: a compiler expects the jump only from a call that it cannot see into. */
AR_NOINLINE bool ar_try(void *to, const void *from, size_t length, void *argument,
                        ar_risky_work *work)
{
    struct ar_fault_scope scope;

    scope.to = to;
    scope.from = from;
    scope.length = length;
    if (ar_unlikely(ar_fault_thread.reblocked))
        unblock();
    if (ar_unlikely(set_jump(scope.jump)))
        return false;
    ar_fault_thread.scope = &scope;
    work(to, from, length, argument);
    ar_fault_thread.scope = NULL;
    return true;
}

__attribute__((noreturn, no_sanitize("address", "thread"))) static void abandon_copy(void)
{
    struct ar_fault_scope *scope = ar_fault_thread.scope;

    ar_fault_thread.scope = NULL;
    take_jump(scope->jump);
}

static bool is_in_scope(const struct ar_fault_scope *scope, uintptr_t address)
{
    /* A vector load may begin before the range, and some CPUs report only the page. */
    const uintptr_t page = ar_page_size();
    const uintptr_t to = ar_align_down((uintptr_t)scope->to, page);
    const uintptr_t from = ar_align_down((uintptr_t)scope->from, page);

    return address - to < scope->length + page || address - from < scope->length + page;
}

#ifdef AR_RISKY
struct risky {
    int32_t start; /* from this field */
    uint32_t length;
};

/* The linker's names for the ends of the section. */
extern const struct risky first_risky[] __asm__("__start_ar_risky")
    __attribute__((weak, visibility("hidden")));
extern const struct risky end_risky[] __asm__("__stop_ar_risky")
    __attribute__((weak, visibility("hidden")));

static bool skip_risky(greg_t *registers)
{
    for (const struct risky *risky = first_risky; risky < end_risky; risky++) {
        const greg_t start = (greg_t)risky + risky->start;

        if ((uint64_t)(registers[REG_RIP] - start) < risky->length) {
            registers[REG_RIP] = start + risky->length;
            registers[REG_RCX] = 0;
            return true;
        }
    }
    return false;
}
#endif

bool ar_fault_recover(const siginfo_t *info, ucontext_t *context)
{
    const struct ar_fault_scope *scope = ar_fault_thread.scope;

#ifdef AR_RISKY
    if (info->si_code > 0 && skip_risky(context->uc_mcontext.gregs))
        return true;
#endif
    if (!scope || info->si_code <= 0 || !is_in_scope(scope, (uintptr_t)info->si_addr))
        return false;
        /* Only a return from the handler restores the signal stack and the floating-point modes. */
#if defined(__x86_64__)
    context->uc_mcontext.gregs[REG_RIP] = (greg_t)abandon_copy;
#elif defined(__aarch64__)
    context->uc_mcontext.pc = (uintptr_t)abandon_copy;
#else
    ar_sys_sigmask(SIG_SETMASK, &context->uc_sigmask, NULL);
    abandon_copy();
#endif
    return true;
}
