/* The host program forks, execs, daemonises or exits while it has connections. */
#include "fresh.h"

static void leave_through_exit(void *unused)
{
    (void)unused;
    exit(EXIT_SUCCESS);
}

static void nothing(void)
{
}

PAIR(fork_between_transfers)
{
    struct end *end = CONNECT(.size = MIB);

    for (int round = 0; round < 3; round++) {
        move_data_over(end);
        expect_child_success(start_child(leave_through_exit, NULL));
        in_fresh_process(nothing, move_data_alone);
        CHECK_OK(system("exit 0"));
    }
    move_data_over(end);
}

/* Writes until the peer is gone. That must end in an error completion, and no signal. */
static void outlive_peer(struct end *end)
{
    struct ibv_wc wc = {0};

    UNTIL(wc.status != IBV_WC_SUCCESS) {
        POST(end, RDMA_WRITE, .length = end->buffer->size);
        wc = NEXT_WC(end->send_cq);
        raise_flag(1);
    }
    CHECK_EQ(wc.status, IBV_WC_RETRY_EXC_ERR);
}

PAIR(exec_with_traffic_in_flight)
{
    struct end *end = CONNECT(.impatient = true);

    if (initiator()) {
        outlive_peer(end);
        kill_peer();
        return;
    }
    AWAIT(peer_flag());
    execlp("sleep", "sleep", "100", NULL);
    FAIL("cannot run sleep");
}

static void *write_for_ever(void *end)
{
    struct ibv_wc wc;

    for (;;) {
        post(end, REQUEST(RDMA_WRITE, .length = 32 * KIB));
        while (poll_one(((struct end *)end)->send_cq, &wc))
            raise_flag(1);
    }
    return NULL;
}

PAIR(exit_with_traffic_in_flight)
{
    struct end *end = CONNECT(.impatient = true);
    pthread_t thread;

    if (initiator()) {
        AWAIT(peer_flag());
        outlive_peer(end);
        accept_bytes(end->buffer, 0, end->buffer->size);
        return;
    }
    leave_case();
    CHECK_OK(pthread_create(&thread, NULL, write_for_ever, end));
    CHECK_OK(pthread_detach(thread));
    AWAIT(peer_flag());
    exit(EXIT_SUCCESS);
}

static void daemonise(void *report)
{
    open_device();
    move_data_alone();
    CHECK_OK(daemon(0, 1));
    alarm(100);
    CHECK_EQ(dup2(*(int *)report, STDIN_FILENO), STDIN_FILENO);
    closefrom(STDERR_FILENO + 1);
    open_device();
    move_data_alone();
    verify_all_buffers();
    CHECK_EQ(write(STDIN_FILENO, "y", 1), 1);
}

SOLO(daemonise_after_use)
{
    char answers[2] = "";
    int report[2];

    CHECK_OK(pipe(report));
    expect_child_success(start_child(daemonise, &report[1]));
    close(report[1]);
    CHECK_EQ(read(report[0], answers, 1), 1);
    CHECK_EQ(read(report[0], answers + 1, 1), 0);
}

static void *work_after_main_thread(void *main_thread)
{
    char line[256] = "";

    CHECK_OK(pthread_join(*(pthread_t *)main_thread, NULL));
    /* The join returns a moment before the kernel has taken the thread's files away. */
    AWAIT(readlink("/proc/self/exe", line, sizeof(line)) < 0);
    move_data();
    return NULL;
}

static void say_goodbye(void)
{
    raise_flag(2);
}

static void end_main_thread(void)
{
    static pthread_t main_thread;
    pthread_t thread;

    main_thread = pthread_self();
    move_data();
    CHECK_OK(atexit(say_goodbye));
    CHECK_OK(pthread_create(&thread, NULL, work_after_main_thread, &main_thread));
    CHECK_OK(pthread_detach(thread));
    pthread_exit(NULL);
}

/* pthread_exit(3): the process lives on, and exits with status 0 when its last thread ends. */
PAIR(the_main_thread_ends_first)
{
    if (SANITIZED)
        skip("a sanitizer's own thread would be the last");
    if (target()) {
        in_fresh_process(nothing, end_main_thread);
        return;
    }
    move_data();
    move_data();
    AWAIT(peer_flag() == 2);
}
