/* The kit's tests: kit-test [GROUP [PATTERN]]. */
#include "support.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

struct anyrdma_port *port;
static uint64_t give_up_ns;

void check_result(long result, long wanted, const char *call, const char *file, int line)
{
    if (result == wanted)
        return;
    fprintf(stderr, "%s:%d: %s gave %ld, not %ld (%s)\n", file, line, call, result, wanted,
            anyrdma_error_message());
    abort();
}

void check_message(const char *text, const char *file, int line)
{
    check_result(strstr(anyrdma_error_message(), text) != NULL, true, text, file, line);
}

void check_patience(void)
{
    assert_true(ar_now_ns() < give_up_ns);
    sched_yield();
}

int test_begin(void **state)
{
    (void)state;
    memset(&spy, 0, sizeof(spy));
    give_up_ns = ar_now_ns() + AR_MS * 3 * PATIENCE_MS;
    assert_ok(anyrdma_port_open(NULL, &port));
    return 0;
}

int test_end(void **state)
{
    (void)state;
    anyrdma_port_close(port);
    port = NULL;
    assert_gives(spy.live, 0);
    return 0;
}

struct listener listen_on(const char *host, const struct anyrdma_scm_options *options)
{
    struct listener listener;

    assert_ok(anyrdma_scm_create(port, options, &listener.scm));

    const int tcp_port = anyrdma_scm_listen(listener.scm, host, "0");

    assert_gives(tcp_port > 0, true);
    snprintf(listener.service.text, sizeof(listener.service.text), "%u", (uint16_t)tcp_port);
    return listener;
}

struct ibv_qp *create_qp(enum ibv_qp_type type)
{
    struct ibv_cq *cq = ibv_create_cq(anyrdma_port_context(port), 32, NULL, NULL, 0);
    struct ibv_qp_init_attr attributes = {
        .send_cq = cq, .recv_cq = cq, .cap = {16, 16, 1, 1, 32}, .qp_type = type};

    assert_non_null(cq);

    struct ibv_qp *qp = ibv_create_qp(anyrdma_port_pd(port), &attributes);

    assert_non_null(qp);
    assert_ok(anyrdma_port_init_qp(
        port, qp, IBV_ACCESS_REMOTE_WRITE | (type == IBV_QPT_RC ? IBV_ACCESS_REMOTE_READ : 0)));
    return qp;
}

void destroy_qp(struct ibv_qp *qp)
{
    struct ibv_cq *cq = qp->send_cq;

    assert_ok(ibv_destroy_qp(qp));
    assert_ok(ibv_destroy_cq(cq));
}

struct ibv_wc await_completion(struct ibv_qp *qp)
{
    struct ibv_wc completion;
    int count;

    while ((count = ibv_poll_cq(qp->send_cq, 1, &completion)) == 0)
        check_patience();
    assert_int_equal(count, 1);
    return completion;
}

pid_t start_peer(void (*function)(const char *service), const char *service)
{
    fflush(NULL);

    const pid_t peer = fork();

    assert_true(peer >= 0);
    if (peer)
        return peer;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    test_begin(NULL);
    function(service);
    test_end(NULL);
    _exit(0);
}

void await_peer(pid_t peer)
{
    int status;

    assert_int_equal(waitpid(peer, &status, 0), peer);
    assert_gives(status, 0);
}

bool is_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

uint64_t next_random(uint64_t *seed)
{
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return *seed >> 24;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        int (*run)(void);
    } groups[] = {
        {"protocol", run_protocol_tests},
        {"pool", run_pool_tests},
        {"port", run_port_tests},
        {"scm", run_scm_tests},
        {"channel", run_channel_tests},
        {"flood", run_flood_tests},
        {"faults", run_fault_tests},
        {"group", run_channel_group_tests},
        {"isolation", run_isolation_tests},
        {"neighbours", run_neighbour_tests},
        {"scale", run_scale_tests},
        {"fork", run_fork_tests},
        {"interfaces", run_interface_tests},
    };
    int failed = 0;
    bool found = false;

    /* Threads and children assert too, and must not jump into the runner. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    for (size_t i = 0; i < ar_countof(groups); i++) {
        if (argc > 1 ? strcmp(argv[1], groups[i].name) != 0 : groups[i].run == run_interface_tests)
            continue;
        found = true;
        failed += groups[i].run();
    }
    if (!found)
        fprintf(stderr, "there is no group '%s'\n", argv[1]);
    return failed || !found;
}
