/*
 * The handler that ends a faulting copy (base/fault.h), and the hooks that hide it.
 *
 * Each action that the program sets is bound for ever to an entry function of its own, which is
 * installed with the program's mask and flags. So no lock is needed, a child changes nothing of
 * its parent's, and a library that bypasses the hooks can chain to what it found, or restore it.
 *
 * A sanitizer calls these hooks while it starts up, so this file is never instrumented.
 */
#include "preload/signal_hooks.h"

#include <pthread.h>

#include "base/fault.h"
#include "base/log.h"
#include "base/sys.h"
#include "preload/runtime/hook.h"

/* libc's own. UCX interposes on sigaction, and ignores changes to SIGSEGV and SIGBUS. */
extern int libc_sigaction(int number, const struct sigaction *action,
                          struct sigaction *before) __asm__("__sigaction");

typedef void handler_function(int number, siginfo_t *info, void *context);

/* An action is packed in a word: its handler's address above these bits. 0 is a free slot. */
enum {
    TAKEN = 1,
    WANTS_INFO = 2,
    ONE_SHOT = 4,
    HANDLER_SHIFT = 3,
};

#define EACH_OF_8(make, first)                                                                \
    make(first##0) make(first##1) make(first##2) make(first##3) make(first##4) make(first##5) \
        make(first##6) make(first##7)
#define EACH_SLOT(make) \
    EACH_OF_8(make, 0) EACH_OF_8(make, 01) EACH_OF_8(make, 02) EACH_OF_8(make, 03)

static _Atomic uintptr_t actions[040];

static void handle(int number, siginfo_t *info, void *context, size_t slot);

#define DEFINE_ENTRY(slot)                                               \
    static void entry_##slot(int number, siginfo_t *info, void *context) \
    {                                                                    \
        handle(number, info, context, slot);                             \
    }
#define NAME_ENTRY(slot) entry_##slot,
EACH_SLOT(DEFINE_ENTRY)
static handler_function *const entries[ar_countof(actions)] = {EACH_SLOT(NAME_ENTRY)};

static bool is_fault_signal(int number)
{
    return number == SIGSEGV || number == SIGBUS;
}

/* Turns an installed action back into what the program set. False if it is not one of ours. */
static bool unwrap(struct sigaction *action)
{
    for (size_t slot = 0; slot < ar_countof(actions); slot++) {
        if (action->sa_sigaction != entries[slot])
            continue;
        const uintptr_t packed = actions[slot];
        action->sa_handler = (sighandler_t)(packed >> HANDLER_SHIFT);
        action->sa_flags &= packed & WANTS_INFO ? ~0 : ~SA_SIGINFO;
        action->sa_flags |= packed & ONE_SHOT ? (int)SA_RESETHAND : 0;
        return true;
    }
    return false;
}

static struct sigaction wrap(struct sigaction action)
{
    unwrap(&action);
    const uintptr_t packed = (uintptr_t)action.sa_handler << HANDLER_SHIFT | TAKEN |
                             (action.sa_flags & SA_SIGINFO ? WANTS_INFO : 0) |
                             (action.sa_flags & SA_RESETHAND ? ONE_SHOT : 0);

    for (size_t slot = 0; slot < ar_countof(actions); slot++) {
        uintptr_t found = 0;

        if (atomic_compare_exchange_strong(&actions[slot], &found, packed) || found == packed) {
            action.sa_sigaction = entries[slot];
            action.sa_flags = (action.sa_flags & (int)~SA_RESETHAND) | SA_SIGINFO;
            return action;
        }
    }
    ar_explain("the program has had over %zu handlers of SIGSEGV and SIGBUS, which is the limit: "
               "this one will also get the faults of requests",
               ar_countof(actions));
    return action;
}

static void install_wrapper(int number)
{
    struct sigaction wanted;
    struct sigaction expected;
    struct sigaction found;

    libc_sigaction(number, NULL, &expected);
    /* Another thread may set an action between our read and our write. */
    for (wanted = expected;; wanted = found) {
        const struct sigaction ours = wrap(wanted);

        if (libc_sigaction(number, &ours, &found) || found.sa_handler == expected.sa_handler)
            return;
        expected = ours;
    }
}

void ar_catch_faults(void)
{
    ar_faults_caught = true;
    install_wrapper(SIGSEGV);
    install_wrapper(SIGBUS);
}

/* Without those that the kernel or libc never let a program block. */
static uint64_t bits_of(const sigset_t *set)
{
    return set->__val[0] & ~(AR_SIGNAL_BIT(SIGKILL) | AR_SIGNAL_BIT(SIGSTOP) |
                             AR_SIGNAL_BIT(__SIGRTMIN) | AR_SIGNAL_BIT(__SIGRTMIN + 1));
}

static uint64_t hidden_signals(const sigset_t *real)
{
    return bits_of(real) == ar_fault_thread.mask ? ar_fault_thread.hidden : 0;
}

/* The process ends once the handler has returned, so a core dump shows the faulting code. */
static void take_default_action(int number, siginfo_t *info)
{
    static const struct sigaction by_default = {.sa_handler = SIG_DFL};
    const uint64_t bit = AR_SIGNAL_BIT(number);
    const bool recurs = info->si_code > 0 && info->si_code != SI_KERNEL &&
                        !(number == SIGBUS && info->si_code == BUS_MCEERR_AO);

    libc_sigaction(number, &by_default, NULL);
    if (recurs)
        return;
    ar_sys_sigmask(SIG_BLOCK, &bit, NULL);
    syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), number, info);
}

/* A signal that was sent to a thread which blocks it must stay pending, as for sigwait. */
static void leave_pending(int number, siginfo_t *info, ucontext_t *context)
{
    const uint64_t bit = AR_SIGNAL_BIT(number);

    ar_sys_sigmask(SIG_BLOCK, &bit, NULL);
    context->uc_sigmask.__val[0] |= bit;
    ar_fault_thread.reblocked = true;
    ar_fault_thread.mask |= bit;
    ar_fault_thread.hidden &= ~bit;
    if (info->si_code == SI_TKILL)
        syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), number, info);
    else if (syscall(SYS_rt_sigqueueinfo, getpid(), number, info))
        kill(getpid(), number); /* only the main thread may name another sender */
}

static void reset_handler(int number)
{
    struct sigaction action;

    libc_sigaction(number, NULL, &action);
    unwrap(&action);
    action.sa_handler = SIG_DFL;
    action = wrap(action);
    libc_sigaction(number, &action, NULL);
}

static void handle(int number, siginfo_t *info, void *context, size_t slot)
{
    const uintptr_t action = actions[slot];
    const sighandler_t handler = (sighandler_t)(action >> HANDLER_SHIFT);
    const bool sent = info->si_code <= 0;
    const bool blocked =
        hidden_signals(&((ucontext_t *)context)->uc_sigmask) & AR_SIGNAL_BIT(number);

    if (ar_fault_recover(info, context) || (sent && !blocked && handler == SIG_IGN))
        return;
    if (sent && blocked) {
        leave_pending(number, info, context);
    } else if (blocked || handler == SIG_DFL || handler == SIG_IGN) {
        take_default_action(number, info);
    } else {
        if (action & ONE_SHOT)
            reset_handler(number);
        /* As the kernel does, whether or not the handler takes all three. */
        ((handler_function *)(action >> HANDLER_SHIFT))(number, info, context);
    }
}

AR_HOOK(int, sigaction, int number, const struct sigaction *action, struct sigaction *before)
{
    const bool wraps = action && is_fault_signal(number) && ar_faults_caught;
    struct sigaction ours;

    if (wraps)
        ours = wrap(*action);
    const int result = AR_NEXT(sigaction)(number, wraps ? &ours : action, before);
    if (result || !is_fault_signal(number) || !ar_faults_caught)
        return result;
    if (before)
        unwrap(before);
    if (action && !wraps)
        install_wrapper(number); /* another thread opened the device meanwhile */
    return 0;
}

static sighandler_t set_handler(int number, sighandler_t handler, int flags)
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    struct sigaction before;

    if (!(flags & SA_NODEFER))
        action.sa_mask.__val[0] = AR_SIGNAL_BIT(number);
    return hook_sigaction(number, &action, &before) ? SIG_ERR : before.sa_handler;
}

static bool takes_over(int number, sighandler_t handler)
{
    return is_fault_signal(number) && handler != SIG_ERR && ar_faults_caught;
}

AR_HOOK(sighandler_t, signal, int number, sighandler_t handler)
{
    return takes_over(number, handler) ? set_handler(number, handler, SA_RESTART)
                                       : AR_NEXT(signal)(number, handler);
}
AR_HOOK_ALIAS(bsd_signal, signal);

/* What signal() is in a program that was compiled as strict ISO C. */
AR_HOOK(sighandler_t, __sysv_signal, int number, sighandler_t handler)
{
    return takes_over(number, handler)
               ? set_handler(number, handler, (int)SA_RESETHAND | SA_NODEFER)
               : AR_NEXT(__sysv_signal)(number, handler);
}
AR_HOOK_ALIAS(sysv_signal, __sysv_signal);

typedef int mask_function(int how, const sigset_t *set, sigset_t *before);

/* Keeps SIGSEGV and SIGBUS unblocked in a thread that copies, but reports the program's mask. */
static int change_mask(mask_function *change, int how, const sigset_t *set, sigset_t *before)
{
    const uint64_t asked = set ? bits_of(set) : 0;
    sigset_t allowed;
    sigset_t real = {0};

    if (!ar_fault_thread.unblocked)
        return change(how, set, before);
    if (set) {
        allowed = *set;
        allowed.__val[0] &= how == SIG_UNBLOCK ? ~UINT64_C(0) : ~AR_FAULT_SIGNALS;
    }
    const int result = change(how, set ? &allowed : NULL, &real);
    if (result)
        return result;

    const uint64_t shown = bits_of(&real) | hidden_signals(&real);
    if (set) {
        const uint64_t wanted =
            how == SIG_SETMASK ? asked : (how == SIG_BLOCK ? shown | asked : shown & ~asked);
        /* The kernel blocks a signal inside its handler, and that stays. */
        const uint64_t still_blocked = bits_of(&real) & wanted & AR_FAULT_SIGNALS;

        if (still_blocked)
            ar_sys_sigmask(SIG_BLOCK, &still_blocked, NULL);
        ar_fault_thread.hidden = wanted & AR_FAULT_SIGNALS & ~still_blocked;
        ar_fault_thread.mask = wanted & ~ar_fault_thread.hidden;
    }
    if (before)
        before->__val[0] = real.__val[0] | shown;
    return 0;
}

AR_HOOK(int, pthread_sigmask, int how, const sigset_t *set, sigset_t *before)
{
    return change_mask(AR_NEXT(pthread_sigmask), how, set, before);
}

AR_HOOK(int, sigprocmask, int how, const sigset_t *set, sigset_t *before)
{
    return change_mask(AR_NEXT(sigprocmask), how, set, before);
}

/* A new thread inherits the real mask, which should be the one that the program believes in. */
AR_HOOK(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes,
        void *(*start)(void *), void *argument)
{
    sigset_t real;

    if (!ar_fault_thread.hidden)
        return AR_NEXT(pthread_create)(thread, attributes, start, argument);
    ar_sys_sigmask(SIG_BLOCK, NULL, &real);
    const uint64_t hidden = hidden_signals(&real);
    ar_sys_sigmask(SIG_BLOCK, &hidden, NULL);
    const int error = AR_NEXT(pthread_create)(thread, attributes, start, argument);
    ar_sys_sigmask(SIG_UNBLOCK, &hidden, NULL);
    return error;
}
