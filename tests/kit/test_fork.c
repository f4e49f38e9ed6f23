/* A forked child has nothing of its parent's, and can do it no harm. */
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kit/fork.h"
#include "qp_pairs.h"

static int lifeline[2];

static void connect_fork_and_die(const char *service)
{
    struct anyrdma_scm *scm;
    struct anyrdma_connection *connection;

    assert_ok(anyrdma_scm_create(port, NULL, &scm));
    assert_ok(
        anyrdma_scm_connect(scm, LOOPBACK, service, create_qp(IBV_QPT_RC), NULL, &connection));
    assert_ok(anyrdma_connection_wait(connection));

    /* It dies beside a child, which lives until the test closes the pipe. */
    close(lifeline[1]);
    if (!fork())
        _exit((int)read(lifeline[0], &(char){0}, 1));
    raise(SIGKILL);
}

static void notices_a_killed_peer(void **state)
{
    const struct listener listener = listen_on(LOOPBACK, NULL);

    assert_ok(pipe(lifeline));

    const pid_t peer = start_peer(connect_fork_and_die, listener.service.text);
    struct anyrdma_connection *connection = expect_event(listener.scm, ANYRDMA_SCM_REQUEST);
    struct ibv_qp *qp = create_qp(IBV_QPT_RC);

    (void)state;
    assert_ok(anyrdma_connection_accept(connection, qp, NULL));
    assert_ok(anyrdma_connection_wait(connection));
    waitpid(peer, NULL, 0);
    expect_event(listener.scm, ANYRDMA_SCM_DISCONNECTED);
    assert_gives(anyrdma_connection_status(connection), -ECONNRESET);
    assert_int_equal(attributes_of(qp).qp_state, IBV_QPS_ERR);
    close(lifeline[0]);
    close(lifeline[1]);
    anyrdma_scm_destroy(listener.scm);
    destroy_qp(qp);
}

/* A bit for each of the low descriptors that is a TCP socket. */
static uint64_t tcp_sockets(void)
{
    uint64_t found = 0;

    for (int fd = 0; fd < 64; fd++) {
        int protocol = 0;

        getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof(protocol)});
        found |= (uint64_t)(protocol == IPPROTO_TCP) << fd;
    }
    return found;
}

static void a_child_cannot_harm_its_parent(void **state)
{
    const uint64_t sockets = tcp_sockets();
    const struct listener listener = listen_on(LOOPBACK, NULL);
    const struct qp_pair pair = connect_qp_pair(&listener, IBV_QPT_RC);
    struct anyrdma_connection *none;
    struct anyrdma_pool *pool;

    (void)state;
    assert_ok(anyrdma_pool_create(
        anyrdma_port_pd(port),
        OPTIONS(pool, .access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE), &pool));
    assert_int_equal(__builtin_popcountll(tcp_sockets() ^ sockets), 3);

    const pid_t child = fork();

    if (!child) {
        const long live = spy.live;

        assert_int_equal(tcp_sockets(), sockets);
        assert_gives(anyrdma_scm_next_event(listener.scm, 0, &none), -EPERM);
        assert_gives(anyrdma_connection_disconnect(pair.ends[CLIENT], NULL, 0), -EPERM);
        assert_gives(anyrdma_port_process_events(port), -EPERM);
        anyrdma_connection_destroy(pair.ends[CLIENT]);
        anyrdma_scm_destroy(listener.scm);
        anyrdma_pool_destroy(pool);
        anyrdma_port_close(port);
        _exit(spy.live != live);
    }
    await_peer(child);
    assert_gives(anyrdma_scm_next_event(listener.scm, 0, &none), -EAGAIN);
    move_data(pool, pair, IBV_QPT_RC);
    destroy_qp_pair(pair);
    destroy_qp_pair(connect_qp_pair(&listener, IBV_QPT_RC));
    anyrdma_pool_destroy(pool);
    anyrdma_scm_destroy(listener.scm);
}

static void a_child_leaves_channels_alone(void **state)
{
    const struct listener listener = listen_on(LOOPBACK, NULL);
    struct anyrdma_channel *channel;
    struct anyrdma_group *group;

    (void)state;
    assert_ok(anyrdma_group_create(port, NULL, &group));
    assert_ok(anyrdma_channel_connect(port, LOOPBACK, listener.service.text,
                                      OPTIONS(channel, .flags = ANYRDMA_CHANNEL_ASYNC_CONNECT),
                                      &channel));

    const pid_t child = fork();
    const long live = spy.live;

    /* On an adapter, destroying the QP would destroy the parent's. */
    if (!child) {
        anyrdma_group_destroy(group);
        _exit(anyrdma_channel_close(channel, 0) || spy.live != live);
    }
    await_peer(child);
    anyrdma_group_destroy(group);
    anyrdma_channel_close(channel, 0);
    anyrdma_scm_destroy(listener.scm);
}

static void *listen_again_and_again(void *stop)
{
    while (!*(_Atomic bool *)stop)
        anyrdma_scm_destroy(listen_on(LOOPBACK, NULL).scm);
    return NULL;
}

static void forks_while_a_thread_opens_sockets(void **state)
{
    const uint64_t sockets = tcp_sockets();
    _Atomic bool stop = false;
    pthread_t thread;

    (void)state;
    assert_ok(pthread_create(&thread, NULL, listen_again_and_again, (void *)&stop));
    for (int i = 0; i < 100; i++) {
        const pid_t child = fork();

        if (!child) {
            ar_unshared_fd_close(ar_unshared_fd(dup(STDERR_FILENO))); /* it must not block */
            _exit(tcp_sockets() != sockets);
        }
        await_peer(child);
    }
    stop = true;
    assert_ok(pthread_join(thread, NULL));
}

/* A program's own handlers, registered before the kit's. They act while `scm` is set. */
static struct {
    struct anyrdma_scm *scm;
    pthread_mutex_t lock;
    _Atomic bool is_locked, is_forking;
} program = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void lock_for_fork(void)
{
    if (!program.scm)
        return;
    program.is_forking = true;
    pthread_mutex_lock(&program.lock);
    pthread_mutex_unlock(&program.lock);
}

static void clean_up_in_child(void)
{
    const long live = spy.live;

    if (!program.scm)
        return;
    anyrdma_scm_destroy(program.scm);
    _exit(spy.live != live);
}

__attribute__((constructor)) static void register_handlers(void)
{
    pthread_atfork(lock_for_fork, NULL, clean_up_in_child);
}

static void *call_the_kit_under_the_lock(void *unused)
{
    pthread_mutex_lock(&program.lock);
    program.is_locked = true;
    while (!program.is_forking)
        sched_yield();
    ar_fork_hold();
    ar_fork_allow();
    pthread_mutex_unlock(&program.lock);
    return unused;
}

static void the_programs_own_fork_handlers_do_no_harm(void **state)
{
    const struct listener listener = listen_on(LOOPBACK, NULL);
    pthread_t thread;

    (void)state;
    assert_ok(pthread_create(&thread, NULL, call_the_kit_under_the_lock, NULL));
    while (!program.is_locked)
        sched_yield();
    program.scm = listener.scm;

    const pid_t child = fork();

    program.scm = NULL;
    await_peer(child);
    assert_ok(pthread_join(thread, NULL));
    destroy_qp_pair(connect_qp_pair(&listener, IBV_QPT_RC));
    anyrdma_scm_destroy(listener.scm);
}

int run_fork_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(notices_a_killed_peer),
        TEST(a_child_cannot_harm_its_parent),
        TEST(a_child_leaves_channels_alone),
        TEST(forks_while_a_thread_opens_sockets),
        TEST(the_programs_own_fork_handlers_do_no_harm),
    };

    return cmocka_run_group_tests_name("fork", tests, NULL, NULL);
}
