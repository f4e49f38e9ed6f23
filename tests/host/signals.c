/* The program's own SIGSEGV and SIGBUS act as ever, while the device catches its faults. */
#include <elf.h>
#include <setjmp.h>
#include <spawn.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include "fresh.h"
#include "late_write.h"

static const int fault_signals[] = {SIGSEGV, SIGBUS};

/* A page that raises the signal until it is mended. */
static volatile struct {
    volatile uint8_t *page;
    int file;
} trap;

/* What the handler saw in its last call. */
static volatile struct {
    int calls;
    int signal;
    int code;
    pid_t sender;
    void *address;
    bool is_on_other_stack;
} seen;
static sigset_t mask_in_handler;
static uint8_t other_stack[256 * KIB];

static void set_trap(int signal)
{
    trap.file = new_memory_file(signal == SIGBUS ? 0 : dev.page);
    trap.page =
        mmap(NULL, dev.page, signal == SIGBUS ? READ_WRITE : PROT_NONE, MAP_SHARED, trap.file, 0);
    CHECK(trap.page != MAP_FAILED);
}

static void spring_trap(int signal)
{
    set_trap(signal);
    trap.page[5] = 1;
}

static void mend(int signal)
{
    const uint8_t local = 0;

    seen.calls++;
    seen.signal = signal;
    seen.is_on_other_stack = (uintptr_t)&local - (uintptr_t)other_stack < sizeof(other_stack);
    pthread_sigmask(SIG_BLOCK, NULL, &mask_in_handler);
    /* NOLINTNEXTLINE(bugprone-signal-handler): on Linux, mprotect is a plain system call */
    if (trap.page && (mprotect((void *)trap.page, dev.page, READ_WRITE) ||
                      ftruncate(trap.file, (off_t)dev.page)))
        abort();
}

static void mend_with_info(int signal, siginfo_t *info, void *context)
{
    CHECK(context);
    seen.code = info->si_code;
    seen.sender = info->si_pid;
    seen.address = info->si_addr;
    mend(signal);
}

static void install(void (*handler)(int, siginfo_t *, void *), unsigned flags)
{
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = (int)(SA_SIGINFO | flags)};

    sigaddset(&action.sa_mask, SIGUSR1);
    for (size_t i = 0; i < ar_countof(fault_signals); i++)
        CHECK_OK(sigaction(fault_signals[i], &action, NULL));
}

static struct sigaction action_of(int signal)
{
    struct sigaction action;

    CHECK_OK(sigaction(signal, NULL, &action));
    return action;
}

static bool is_blocked(int signal)
{
    sigset_t mask;

    CHECK_OK(pthread_sigmask(SIG_BLOCK, NULL, &mask));
    return sigismember(&mask, signal);
}

static void change_mask(int how, int signal)
{
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, signal);
    CHECK_OK(pthread_sigmask(how, &set, NULL));
}

/* The program's handler hears nothing of them. */
#define EXPECT_DEVICE_FAULTS_CAUGHT() AT(expect_device_faults_caught())
static void expect_device_faults_caught(void)
{
    const int calls = seen.calls;

    write_to_protected_memory();
    CHECK_EQ(seen.calls, calls);
}

static void expect_handled(int signal)
{
    const int calls = seen.calls;

    spring_trap(signal);
    CHECK_EQ(seen.calls, calls + 1);
    CHECK_EQ(seen.signal, signal);
    CHECK_EQ(trap.page[5], 1);
    CHECK(!is_blocked(signal) && !is_blocked(SIGUSR1));
}

static void (*fatal_deed)(int signal);

static void die(void *signal)
{
    CHECK_OK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
    fatal_deed(*(int *)signal);
}

static void expect_death(void (*deed)(int signal), int signal)
{
    int status = 0;

    fatal_deed = deed;
    const pid_t child = start_child(die, &signal);
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK(WIFSIGNALED(status));
    CHECK_EQ(WTERMSIG(status), signal);
}

/* The body runs for each signal, once with `setup` before the device opens and once after. */
#define BEFORE_AND_AFTER(title, setup)                           \
    static void title(int signal);                               \
    static void set_up_##title(void)                             \
    {                                                            \
        setup;                                                   \
    }                                                            \
    static void check_##title(void)                              \
    {                                                            \
        for (size_t i = 0; i < ar_countof(fault_signals); i++) { \
            EXPECT_DEVICE_FAULTS_CAUGHT();                       \
            note("%s", strsignal(fault_signals[i]));             \
            title(fault_signals[i]);                             \
            EXPECT_DEVICE_FAULTS_CAUGHT();                       \
        }                                                        \
    }                                                            \
    SOLO_AFTER(set_up_##title, early_##title)                    \
    {                                                            \
        check_##title();                                         \
    }                                                            \
    SOLO(late_##title)                                           \
    {                                                            \
        EXPECT_DEVICE_FAULTS_CAUGHT();                           \
        set_up_##title();                                        \
        check_##title();                                         \
    }                                                            \
    static void title(int signal)

static void offer_other_stack(void)
{
    CHECK_OK(sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof(other_stack)}, NULL));
}

BEFORE_AND_AFTER(handler_gets_its_own_faults, (offer_other_stack(), install(mend_with_info, 0)))
{
    const struct sigaction action = action_of(signal);

    CHECK(action.sa_sigaction == mend_with_info);
    CHECK_EQ(action.sa_flags & (SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART), SA_SIGINFO);
    CHECK(sigismember(&action.sa_mask, SIGUSR1) && !sigismember(&action.sa_mask, SIGUSR2));
    expect_handled(signal);
    CHECK(seen.address == trap.page + 5);
    CHECK_EQ(seen.code, signal == SIGBUS ? BUS_ADRERR : SEGV_ACCERR);
    CHECK(!seen.is_on_other_stack);
    CHECK(sigismember(&mask_in_handler, signal) && sigismember(&mask_in_handler, SIGUSR1));
    CHECK(!sigismember(&mask_in_handler, SIGUSR2));
}

static void install_by_signal(void)
{
    for (size_t i = 0; i < ar_countof(fault_signals); i++)
        CHECK(signal(fault_signals[i], mend) == SIG_DFL);
}

static sighandler_t (*const set_by_signal)(int, sighandler_t) = signal;

BEFORE_AND_AFTER(handler_is_set_by_signal, install_by_signal())
{
    CHECK(action_of(signal).sa_handler == mend);
    CHECK_EQ(action_of(signal).sa_flags & (SA_SIGINFO | SA_RESTART), SA_RESTART);
    expect_handled(signal);
    expect_handled(signal);
    CHECK(set_by_signal(signal, SIG_DFL) == mend);
    expect_death(spring_trap, signal);
}

BEFORE_AND_AFTER(handler_runs_on_its_own_stack,
                 (offer_other_stack(), install(mend_with_info, SA_ONSTACK)))
{
    expect_handled(signal);
    CHECK(seen.is_on_other_stack);
}

BEFORE_AND_AFTER(handler_runs_once, install(mend_with_info, SA_RESETHAND))
{
    expect_handled(signal);
    CHECK(action_of(signal).sa_handler == SIG_DFL);
    expect_death(spring_trap, signal);
}

static void fault_again(int signal, siginfo_t *info, void *context)
{
    static volatile int depth;
    volatile uint8_t *page = trap.page;
    const int file = trap.file;

    if (depth++ == 0) {
        spring_trap(signal);
        trap.page = page;
        trap.file = file;
    }
    depth--;
    mend_with_info(signal, info, context);
}

BEFORE_AND_AFTER(handler_may_fault_with_nodefer, install(fault_again, SA_NODEFER))
{
    seen.calls = 0;
    spring_trap(signal);
    CHECK_EQ(seen.calls, 2);
    CHECK(!sigismember(&mask_in_handler, signal) && sigismember(&mask_in_handler, SIGUSR1));
}

BEFORE_AND_AFTER(handler_that_faults_is_fatal, install(fault_again, 0))
{
    expect_death(spring_trap, signal);
}

static sigjmp_buf way_out;

static void jump_out(int signal, siginfo_t *info, void *context)
{
    mend_with_info(signal, info, context);
    siglongjmp(way_out, 1);
}

BEFORE_AND_AFTER(handler_jumps_out, install(jump_out, 0))
{
    for (volatile int i = 0; i < 2; i++) {
        if (!sigsetjmp(way_out, true)) {
            spring_trap(signal);
            FAIL("the handler returned");
        }
        CHECK(!is_blocked(signal));
    }
}

static size_t descend(volatile const uint8_t *above)
{
    volatile uint8_t frame[512] = {0};

    return *above ? 0 : descend(frame) + frame[1];
}

static void *overflow_the_stack(void *unused)
{
    offer_other_stack();
    if (!sigsetjmp(way_out, true))
        descend(&(uint8_t){0});
    CHECK(seen.is_on_other_stack);
    EXPECT_DEVICE_FAULTS_CAUGHT();
    return unused;
}

SOLO(handler_catches_a_stack_overflow)
{
    pthread_attr_t attr;
    pthread_t thread = 0;

    EXPECT_DEVICE_FAULTS_CAUGHT();
    install(jump_out, SA_ONSTACK);
    CHECK_OK(pthread_attr_init(&attr));
    CHECK_OK(pthread_attr_setstacksize(&attr, MIB));
    CHECK_OK(pthread_create(&thread, &attr, overflow_the_stack, NULL));
    CHECK_OK(pthread_join(thread, NULL));
}

static void send_to_self(int signal)
{
    CHECK_OK(kill(getpid(), signal));
}

BEFORE_AND_AFTER(default_action_is_fatal, (void)0)
{
    CHECK(action_of(signal).sa_handler == SIG_DFL);
    expect_death(spring_trap, signal);
    expect_death(send_to_self, signal);
}

BEFORE_AND_AFTER(handler_gets_what_kill_sends, install(mend_with_info, 0))
{
    seen.calls = 0;
    send_to_self(signal);
    CHECK_EQ(seen.calls, 1);
    CHECK(seen.code == SI_USER && seen.sender == getpid());
}

static void ignore_both(void)
{
    for (size_t i = 0; i < ar_countof(fault_signals); i++)
        CHECK(signal(fault_signals[i], SIG_IGN) == SIG_DFL);
}

BEFORE_AND_AFTER(only_a_fault_beats_ignoring, ignore_both())
{
    CHECK(action_of(signal).sa_handler == SIG_IGN);
    send_to_self(signal);
    expect_death(spring_trap, signal);
}

static void handle_and_block(void)
{
    install(mend_with_info, 0);
    change_mask(SIG_BLOCK, SIGSEGV);
    change_mask(SIG_BLOCK, SIGBUS);
}

static void *expect_blocked(void *signal)
{
    CHECK(is_blocked(*(int *)signal));
    return NULL;
}

BEFORE_AND_AFTER(blocking_is_reported_and_inherited, handle_and_block())
{
    pthread_t thread = 0;
    sigset_t mask;

    expect_blocked(&signal);
    CHECK_OK(sigprocmask(SIG_BLOCK, NULL, &mask));
    CHECK(sigismember(&mask, signal) && !sigismember(&mask, SIGUSR1));
    CHECK_OK(pthread_create(&thread, NULL, expect_blocked, &signal));
    CHECK_OK(pthread_join(thread, NULL));
    change_mask(SIG_UNBLOCK, signal);
    expect_handled(signal);
}

BEFORE_AND_AFTER(fault_while_blocked_is_fatal, handle_and_block())
{
    expect_death(spring_trap, signal);
}

BEFORE_AND_AFTER(what_kill_sends_waits_while_blocked, handle_and_block())
{
    seen.calls = 0;
    send_to_self(signal);
    sleep_us(QUIET_MS * 1000);
    CHECK_EQ(seen.calls, 0);
    change_mask(SIG_UNBLOCK, signal);
    CHECK_EQ(seen.calls, 1);
}

/* As the children of Python, Go and Java do before they exec, in their parent's memory. */
static AR_NOINLINE pid_t reset_in_a_vfork_child(int signal)
{
    static const struct sigaction reset = {.sa_handler = SIG_DFL};
    sigset_t all;

    sigfillset(&all);
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    const pid_t child = vfork();
    if (child == 0)
        _exit(sigaction(signal, &reset, NULL) || sigprocmask(SIG_BLOCK, &all, NULL));
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    return child;
}

BEFORE_AND_AFTER(vfork_child_resets_only_its_own, install(mend_with_info, 0))
{
    pid_t child = reset_in_a_vfork_child(signal);

    expect_child_success(child);
    CHECK_OK(posix_spawnp(&child, "true", NULL, NULL, (char *[]){"true", NULL}, environ));
    expect_child_success(child);
    CHECK(action_of(signal).sa_sigaction == mend_with_info && !is_blocked(signal));
    expect_handled(signal);
}

/* What a core dump would record. */
struct crash {
    siginfo_t info;
    struct user_regs_struct registers;
};

static void crash_under_a_debugger(void *unused)
{
    (void)unused;
    CHECK_OK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
    EXPECT_DEVICE_FAULTS_CAUGHT();
    if (ptrace(PTRACE_TRACEME, 0, NULL, NULL))
        skip("ptrace is forbidden");
    trap.page[5] = 1;
}

static uint64_t instruction_of(const struct crash *crash)
{
#if defined(__x86_64__)
    return crash->registers.rip;
#else
    return crash->registers.pc;
#endif
}

static void expect_crash_in_place(int signal)
{
    struct crash first = {0};
    struct crash last = {0};
    int status = 0;

    set_trap(signal);
    const pid_t child = start_child(crash_under_a_debugger, NULL);
    for (int stops = 0; waitpid(child, &status, 0) == child && WIFSTOPPED(status); stops++) {
        struct iovec registers = {&last.registers, sizeof(last.registers)};

        CHECK(stops < 10);
        CHECK_OK(ptrace(PTRACE_GETSIGINFO, child, NULL, &last.info));
        CHECK_OK(ptrace(PTRACE_GETREGSET, child, (void *)NT_PRSTATUS, &registers));
        if (stops == 0)
            first = last;
        CHECK_OK(ptrace(PTRACE_CONT, child, NULL, (void *)(uintptr_t)WSTOPSIG(status)));
    }
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED)
        _exit(EXIT_SKIPPED);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == signal);
    CHECK_EQ(last.info.si_code, first.info.si_code);
    CHECK(last.info.si_addr == trap.page + 5);
    CHECK_EQ(instruction_of(&last), instruction_of(&first));
}

SOLO(crash_keeps_its_instruction_and_address)
{
    for (size_t i = 0; i < ar_countof(fault_signals); i++)
        expect_crash_in_place(fault_signals[i]);
}
