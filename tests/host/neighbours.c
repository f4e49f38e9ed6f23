/* What many peers on the host cost a process, and what its limits do to their traffic. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "fresh.h"
#include "harness/log.h"

enum {
    CLIENTS = 60, /* several times the sockets that a process keeps */
};

static struct board {
    struct address server[CLIENTS][2];
    struct address client[CLIENTS][2];
    _Atomic int made;
    _Atomic int connected;
    _Atomic int posted;
    _Atomic int done;
    /* The clients below these numbers may connect, and send. */
    _Atomic int may_connect;
    _Atomic int go;
} * board;

static void open_board(void)
{
    board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(board != MAP_FAILED);
}

static uint64_t status_kib(const char *field)
{
    return proc_field("/proc/self/status", field, 10);
}

/* Sends a datagram and a reliable message, and stays until it is killed. */
static void be_client(void *argument)
{
    const int me = (int)(intptr_t)argument;

    open_device();
    struct end *ends[] = {NEW_END(.type = IBV_QPT_UD, .size = KIB),
                          NEW_END(.size = KIB, .impatient = true)};
    for (int i = 0; i < 2; i++)
        board->client[me][i] = ends[i]->self;
    board->made++;
    while (board->may_connect <= me)
        sleep_us(5000);
    for (int i = 0; i < 2; i++) {
        ends[i]->peer = board->server[me][i];
        advance(ends[i], IBV_QPS_RTS);
    }
    board->connected++;
    while (board->go <= me)
        sleep_us(5000);
    PERFORM(ends[0], SEND, .length = 8);
    POST(ends[1], SEND, .length = 8);
    board->posted++;
    while (!poll_one(ends[1]->send_cq, &(struct ibv_wc){0}))
        sleep_us(5000);
    CHECK_EQ(state_of(ends[1]), IBV_QPS_RTS);
    board->done++;
    for (;;)
        pause();
}

static void start_clients(pid_t clients[CLIENTS])
{
    for (intptr_t i = 0; i < CLIENTS; i++)
        clients[i] = start_child(be_client, (void *)i);
    AWAIT(board->made == CLIENTS);
}

static void kill_all(const pid_t *processes, int count)
{
    for (int i = 0; i < count; i++)
        CHECK(kill(processes[i], SIGKILL) == 0 && waitpid(processes[i], NULL, 0) == processes[i]);
}

/* The server's side. Returns the CQ that gets two messages from each. */
static struct ibv_cq *connect_clients(int first, int end)
{
    struct ibv_cq *cq = new_cq(2 * CLIENTS, NULL);
    struct buffer *buffer = new_buffer(KIB);

    forget_buffer(buffer);
    for (int client = first; client < end; client++) {
        for (int i = 0; i < 2; i++) {
            struct end *one = NEW_END(.type = i ? IBV_QPT_RC : IBV_QPT_UD, .depth = 1,
                                      .buffer = buffer, .send_cq = cq, .recv_cq = cq);

            one->peer = board->client[client][i];
            advance(one, IBV_QPS_RTS);
            POST_RECV(one, 0, 0, 100);
            board->server[client][i] = one->self;
        }
    }
    return cq;
}

static void take_messages(struct ibv_cq *cq, int clients)
{
    for (int i = 0; i < 2 * clients; i++)
        EXPECT_WC(cq, 0, SUCCESS);
}

static size_t serve_clients(int first, int end)
{
    struct ibv_cq *cq = connect_clients(first, end);

    board->may_connect = board->go = end;
    take_messages(cq, end - first);
    AWAIT(board->done == end);
    return proc_entries("/proc/self/fd", NULL);
}

struct shared_memory {
    size_t mappings;
    size_t dumped_or_locked;
    uint64_t resident_kib;
};

/* The device's, and not what it stands in for the program's own. */
static struct shared_memory find_shared_memory(void)
{
    FILE *file = fopen("/proc/self/smaps", "re");
    struct shared_memory found = {0};
    bool is_ours = false;
    char line[512];

    CHECK(file);
    while (fgets(line, sizeof(line), file)) {
        is_ours |= strstr(line, "memfd:anyrdma-") && !strstr(line, "anonymous");
        if (is_ours && !strncmp(line, "Rss:", 4))
            found.resident_kib += strtoull(line + 4, NULL, 10);
        if (is_ours && !strncmp(line, "VmFlags:", 8)) {
            found.mappings++;
            found.dumped_or_locked += !strstr(line, " dd") || strstr(line, " lo");
            is_ours = false;
        }
    }
    fclose(file);
    return found;
}

SOLO(peers_cost_no_descriptors_and_leave_nothing)
{
    pid_t clients[CLIENTS];

    open_board();
    start_clients(clients);

    const size_t alone = proc_entries("/proc/self/fd", NULL);
    const size_t mappings = find_shared_memory().mappings;
    serve_clients(0, CLIENTS / 2);

    const uint64_t half_kib = status_kib("VmSize:");
    CHECK(serve_clients(CLIENTS / 2, CLIENTS) < alone + 44);
    CHECK(status_kib("VmSize:") < half_kib + CLIENTS / 2 * 8 * KIB);
    /* Most of them have no socket that could tell of their end. */
    kill_all(clients, CLIENTS);
    AWAIT(find_shared_memory().mappings == mappings);
}

static void be_server(void *unused)
{
    (void)unused;
    open_device();

    struct ibv_cq *cq = connect_clients(0, CLIENTS);
    board->connected++;
    take_messages(cq, CLIENTS);
    board->done++;
    for (;;)
        pause();
}

/* Leaves one in flight, until the sockets are closed. */
static bool pass_a_descriptor(const int sockets[2])
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = "";
    const struct cmsghdr header = {
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    const struct msghdr message = {.msg_iov = &(struct iovec){control, 1},
                                   .msg_iovlen = 1,
                                   .msg_control = control,
                                   .msg_controllen = sizeof(control)};

    memcpy(control, &header, sizeof(header));
    memcpy(control + CMSG_LEN(0), &(int){STDERR_FILENO}, sizeof(int));
    return sendmsg(sockets[0], &message, MSG_DONTWAIT) == 1;
}

/* Descriptors in flight are counted for each user, and do not bind root. */
static void become_own_user(uid_t number)
{
    CHECK_OK(setuid(40000 + number % 20000));
    CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
}

static void stop_a_server(void *unused)
{
    pid_t clients[CLIENTS];
    int sockets[2];

    (void)unused;
    become_own_user((uid_t)getpid());
    CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    start_clients(clients);

    const pid_t server = start_child(be_server, NULL);
    AWAIT(board->connected);
    /* Most have met it, and so offer it a ring pair. */
    board->may_connect = CLIENTS * 3 / 4;
    AWAIT(board->connected == board->may_connect + 1);
    sleep_us(50000);
    CHECK(kill(server, SIGSTOP) == 0 && waitpid(server, NULL, WUNTRACED) == server);
    board->may_connect = board->go = CLIENTS;
    AWAIT(board->posted == CLIENTS);
    sleep_us(50000); /* six times what the QPs allow */
    set_limit(RLIMIT_NOFILE, CLIENTS / 2);
    CHECK(pass_a_descriptor(sockets));
    CHECK_OK(kill(server, SIGCONT));
    AWAIT(board->done == CLIENTS + 1);
    kill_all(clients, CLIENTS);
    kill_all(&server, 1);
}

SOLO(stopped_server_holds_few_descriptors_in_flight)
{
    if (getuid())
        skip("only root can become a user of its own");
    open_board();
    expect_child_success(start_child(stop_a_server, NULL));
}

PAIR(peers_meet_once_their_user_may_pass_descriptors_again)
{
    struct end *end = NEW_END(.impatient = true);
    int sockets[2];

    if (getuid())
        skip("only root can become a user of its own");
    swap_addresses(end);
    become_own_user((uid_t)getppid());
    set_limit(RLIMIT_NOFILE, 100);
    CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    while (pass_a_descriptor(sockets))
        continue;
    CHECK_EQ(errno, ETOOMANYREFS);
    start_listening();
    MEET();
    advance(end, IBV_QPS_RTS);
    sleep_us(50000);
    MEET();
    CHECK(close(sockets[0]) == 0 && close(sockets[1]) == 0);
    CHECK_ALIVE(end);
    stop_listening();
}

PAIR(program_without_a_free_descriptor_meets_its_peer)
{
    struct end *ends[] = {NEW_END(.impatient = true), NEW_END(.type = IBV_QPT_UD)};

    set_limit(RLIMIT_NOFILE, 100);
    for (size_t i = 0; i < ar_countof(ends); i++) {
        while (dup(STDERR_FILENO) >= 0)
            continue;
        MEET();
        CHECK_ALIVE(connect_end(ends[i]));
    }
    MEET();
    set_limit(RLIMIT_NOFILE, 1024);
}

static void leave_address_space(size_t bytes)
{
    set_limit(RLIMIT_AS, status_kib("VmSize:") * KIB + bytes);
}

PAIR(qp_whose_peer_would_not_fit_stays_in_init)
{
    struct end *end = NEW_END();
    struct ibv_qp_attr attr;

    swap_addresses(end);
    advance(end, IBV_QPS_INIT);
    if (initiator()) {
        const int mask = transition(end, IBV_QPS_RTR, &attr);

        start_listening();
        leave_address_space(512 * KIB);
        CHECK_EQ(ibv_modify_qp(end->qp, &attr, mask), ENOMEM);
        set_limit(RLIMIT_AS, RLIM_INFINITY);
        CHECK(strstr(stop_listening(), "raise `ulimit -v`"));
        CHECK_EQ(state_of(end), IBV_QPS_INIT);
    }
    MEET();
    advance(end, IBV_QPS_RTS);
    MEET();
    CHECK_ALIVE(end);
}

PAIR(later_want_of_address_space_only_delays_traffic)
{
    CHECK_ALIVE(CONNECT());
    for (int short_rank = 0; short_rank < 2; short_rank++) {
        struct end *end = CONNECT(.impatient = true);

        POST_RECV(end, 1, KIB, 8);
        start_listening();
        if (rank == short_rank)
            leave_address_space(512 * KIB);
        MEET();
        if (initiator())
            POST(end, SEND, .id = 2, .length = 8);
        sleep_us(50000);
        EXPECT_EMPTY(initiator() ? end->send_cq : end->recv_cq);
        MEET();
        set_limit(RLIMIT_AS, RLIM_INFINITY);
        if (initiator())
            EXPECT_WC(end->send_cq, 2, SUCCESS);
        else
            EXPECT_MESSAGE(end, 1, KIB, 8, 0);
        stop_listening();
    }
}

PAIR(shared_memory_is_neither_locked_nor_dumped)
{
    struct end *end = NEW_END();

    if (getuid())
        skip("only root may lock so much");
    CHECK_OK(mlockall(MCL_FUTURE));
    CHECK_ALIVE(connect_end(end));

    const struct shared_memory found = find_shared_memory();
    CHECK(found.mappings >= 5);
    CHECK_EQ(found.dumped_or_locked, 0);
    CHECK(found.resident_kib < 256 * dev.page / KIB);
}
