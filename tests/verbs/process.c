/* The device as a guest in a process: signals, descriptors, idleness, scarce resources. */
#include <sys/resource.h>
#include <sys/time.h>

#include "harness/harness.h"

static struct end *connect_and_use(void)
{
    struct end *end = CONNECT(.channel = OWN(ibv_create_comp_channel(dev.context)));

    warm_up(end);
    CHECK_ALIVE(end);
    return end;
}

static uint64_t thread_field(int thread, const char *field, int base)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/self/task/%d/status", thread);
    return proc_field(path, field, base);
}

static void check_blocks_signals(int thread)
{
    const uint64_t blocked = thread_field(thread, "SigBlk:", 16);

    if (thread == getpid()) {
        CHECK_EQ(blocked, 0);
        return;
    }
    for (int number = 1; number <= SIGRTMAX; number++) {
        note("signal %d", number);
        /* A copy that faults must be caught. */
        if (number == SIGSEGV || number == SIGBUS)
            continue;
        /* libc keeps the first real-time signals for itself. */
        if (number != SIGKILL && number != SIGSTOP && (number < 32 || number >= SIGRTMIN))
            CHECK(blocked >> (number - 1) & 1);
    }
}

PAIR(threads_of_the_device_block_all_signals_but_faults)
{
    only_anyrdma();
    connect_and_use();
    CHECK(proc_entries("/proc/self/task", check_blocks_signals) >= 2);
}

static bool inherited[1024];

static void __attribute__((constructor)) note_inherited_descriptors(void)
{
    for (size_t fd = 0; fd < ar_countof(inherited); fd++)
        inherited[fd] = fcntl((int)fd, F_GETFD) >= 0;
}

static void check_closes_on_exec(int fd)
{
    note("descriptor %d", fd);
    CHECK(((size_t)fd < ar_countof(inherited) && inherited[fd]) || fcntl(fd, F_GETFD) & FD_CLOEXEC);
}

PAIR(descriptors_close_on_exec)
{
    connect_and_use();
    CHECK(proc_entries("/proc/self/fd", check_closes_on_exec) > 3);
}

static uint64_t wake_ups;

static void add_wake_ups(int thread)
{
    if (thread != getpid())
        wake_ups += thread_field(thread, "voluntary_ctxt_switches:", 10) +
                    thread_field(thread, "nonvoluntary_ctxt_switches:", 10);
}

static bool device_sleeps_for_a_while(void)
{
    const uint64_t cpu_ns = ar_clock_ns(CLOCK_PROCESS_CPUTIME_ID);

    wake_ups = 0;
    proc_entries("/proc/self/task", add_wake_ups);
    sleep_us(50000);
    wake_ups = -wake_ups;
    proc_entries("/proc/self/task", add_wake_ups);
    return wake_ups == 0 && ar_clock_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu_ns < 25 * AR_MS;
}

PAIR(idle_process_never_wakes)
{
    only_anyrdma();
    struct end *end = connect_and_use();

    POST_RECV(end, 1, 0, 8);
    CHECK_OK(ibv_req_notify_cq(end->recv_cq, 0));
    AWAIT(device_sleeps_for_a_while());
}

static void ignore_signal(int number)
{
    (void)number;
}

PAIR(storm_of_signals_breaks_no_call)
{
    const struct itimerval often = {{0, 200}, {0, 200}};

    only_anyrdma();
    CHECK_OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore_signal}, NULL));
    CHECK_OK(setitimer(ITIMER_REAL, &often, NULL));
    for (int i = 0; i < 10; i++) {
        struct end *end = connect_and_use();

        DESTROY(end->qp);
        DESTROY(end->buffer->mr);
    }
    CHECK_OK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
}

PAIR(process_exits_with_traffic_in_flight)
{
    struct end *end = CONNECT(.size = MIB, .impatient = true);

    for (size_t i = 0; i < 32; i++)
        POST(end, RDMA_READ, .local = MIB / 2, .length = MIB / 2);
    if (target()) {
        leave_case();
        exit(EXIT_SUCCESS);
    }
    while (NEXT_WC(end->send_cq).status == IBV_WC_SUCCESS)
        POST(end, RDMA_READ, .local = MIB / 2, .length = MIB / 2);
    CHECK_EQ(state_of(end), IBV_QPS_ERR);
    accept_bytes(end->buffer, MIB / 2, MIB / 2);
}

PAIR(shortage_of_descriptors_passes)
{
    struct end *end = CONNECT();
    struct rlimit usual;

    CHECK_OK(getrlimit(RLIMIT_NOFILE, &usual));
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max}));
    CHECK_REFUSED(ibv_create_comp_channel(dev.context), EMFILE);
    CHECK(!ibv_open_device(dev.context->device));
    MEET();
    /* The first traffic may need descriptors; it is then retried like a lost packet. */
    POST(end, RDMA_WRITE, .id = 1, .remote = 1000, .length = 100);
    sleep_us(5000);
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &usual));
    EXPECT_WC(end->send_cq, 1, SUCCESS);
    expect_from_peer(end, 1000, 100, 0);
    CHECK_ALIVE(end);
}

PAIR(small_limits_on_files_and_locked_memory_do_not_matter)
{
    only_anyrdma();
    CHECK_OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}));
    CHECK_OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1024 * MIB, 1024 * MIB}));

    struct end *end = CONNECT(.size = MIB);
    PERFORM(end, RDMA_WRITE, .remote = MIB / 2, .length = MIB / 4);
    expect_from_peer(end, MIB / 2, MIB / 4, 0);
    CHECK_ALIVE(end);
}
