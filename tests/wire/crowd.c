/*
 * Usage: crowd pause|seats, under `--link wire`
 *
 * This process reads from and writes to its children, which are passive, while some of them are
 * stopped or killed. Every QP has the shortest time-out, and every socket the traditional buffer.
 */
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/check.h"
#include "harness/qp.h"

enum {
    MOST_CHILDREN = 270,
    MOST_QPS = 6000,
    MESSAGE_BYTES = 16384,
    SOCKET_BYTES = 212992,
    ALL_RETRIES_US = 8 * 32000,
};

/* Child C has the QPs from C * qps_each on. */
static struct board {
    _Atomic int parent_is_ready;
    _Atomic int ready_children;
    uint32_t parent_qpns[MOST_QPS];
    uint32_t child_qpns[MOST_QPS];
    uint32_t rkeys[MOST_CHILDREN];
} * board;
static pid_t children[MOST_CHILDREN];
static int qps_each;

static struct ibv_qp *qps[MOST_QPS];
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static char memory[MESSAGE_BYTES];

/* Stands in for net.core.rmem_max, which a network namespace cannot have of its own. */
__attribute__((visibility("default"))) int setsockopt(int fd, int level, int name,
                                                      const void *value, socklen_t length)
{
    static const int bytes = SOCKET_BYTES;
    const bool sets_buffer = level == SOL_SOCKET && (name == SO_RCVBUF || name == SO_SNDBUF);

    return (int)syscall(SYS_setsockopt, fd, level, name, sets_buffer ? &bytes : value, length);
}

static void create_qps(int first, int end, uint32_t *qpns)
{
    struct ibv_pd *pd = ibv_alloc_pd(open_test_device());

    CHECK(pd && (mr = ibv_reg_mr(pd, memory, sizeof(memory), FULL_ACCESS)));
    CHECK((cq = ibv_create_cq(pd->context, end - first, NULL, NULL, 0)));
    for (int i = first; i < end; i++) {
        struct ibv_qp_init_attr init = {
            .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};

        CHECK((qps[i] = ibv_create_qp(pd, &init)));
        qpns[i] = qps[i]->qp_num;
    }
}

static void connect_qps(int first, int end, const uint32_t *qpns)
{
    struct ibv_port_attr port;
    struct address peer = {0};

    CHECK_OK(ibv_query_port(cq->context, PORT, &port));
    CHECK_OK(ibv_query_gid(cq->context, PORT, 0, &peer.gid));
    for (int i = first; i < end; i++) {
        peer.qp_num = qpns[i];

        struct ibv_qp_attr attr = usual_qp_attr(&port, 0, 0, &peer);
        attr.timeout = 1;
        attr.retry_cnt = 7;
        bring_up(qps[i], attr);
    }
}

static void be_child(int child)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    create_qps(child * qps_each, (child + 1) * qps_each, board->child_qpns);
    board->rkeys[child] = mr->rkey;
    while (!board->parent_is_ready)
        usleep(50000);
    connect_qps(child * qps_each, (child + 1) * qps_each, board->parent_qpns);
    board->ready_children++;
    for (;;)
        pause();
}

static void start(int child_count, int each)
{
    qps_each = each;
    board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(board != MAP_FAILED);
    for (int child = 0; child < child_count; child++) {
        CHECK((children[child] = fork()) >= 0);
        if (!children[child])
            be_child(child);
    }
    create_qps(0, child_count * each, board->parent_qpns);
    board->parent_is_ready = true;
    for (; board->ready_children < child_count; usleep(1000))
        CHECK_EQ(waitpid(-1, NULL, WNOHANG), 0);
    connect_qps(0, child_count * each, board->child_qpns);
}

/* Returns once it has taken effect. */
static void signal_child(int child, int number)
{
    CHECK_OK(kill(children[child], number));
    CHECK_EQ(waitpid(children[child], NULL, WUNTRACED | WCONTINUED), children[child]);
    if (number == SIGKILL)
        children[child] = 0;
}

static void post_to(int child, enum ibv_wr_opcode opcode)
{
    struct ibv_sge sge = {(uintptr_t)memory, sizeof(memory), mr->lkey};
    struct ibv_send_wr wr = {.wr_id = child,
                             .sg_list = &sge,
                             .num_sge = 1,
                             .opcode = opcode,
                             .send_flags = IBV_SEND_SIGNALED,
                             .wr.rdma = {(uintptr_t)memory, board->rkeys[child]}};
    struct ibv_send_wr *bad;

    for (int i = 0; i < qps_each; i++)
        CHECK_OK(ibv_post_send(qps[child * qps_each + i], &wr, &bad));
}

static void expect_from(int child, enum ibv_wc_status status)
{
    for (int i = 0; i < qps_each; i++) {
        struct ibv_wc wc;

        while (ibv_poll_cq(cq, 1, &wc) == 0)
            usleep(100);
        CHECK_EQ(wc.status, status);
        CHECK_EQ(wc.wr_id, child);
    }
}

static void use(int child, enum ibv_wr_opcode opcode)
{
    post_to(child, opcode);
    expect_from(child, IBV_WC_SUCCESS);
}

/* A stopped peer causes no error, and holds up no other. A dead one fails every QP. */
static void pause_a_peer(void)
{
    start(2, MOST_QPS / 2);
    signal_child(0, SIGSTOP);
    post_to(0, IBV_WR_RDMA_WRITE);
    use(1, IBV_WR_RDMA_READ);
    usleep(2 * ALL_RETRIES_US);
    use(1, IBV_WR_RDMA_WRITE);
    signal_child(0, SIGCONT);
    expect_from(0, IBV_WC_SUCCESS);

    signal_child(0, SIGSTOP);
    post_to(0, IBV_WR_RDMA_WRITE);
    use(1, IBV_WR_RDMA_WRITE);
    signal_child(0, SIGKILL);
    expect_from(0, IBV_WC_RETRY_EXC_ERR);
}

/* Each death moves a socket, whose packets then fall to a process that is probably stopped. */
static void move_seats(void)
{
    start(MOST_CHILDREN, 1);
    for (int child = 0; child < MOST_CHILDREN; child++)
        if (child % 9 != 8)
            signal_child(child, SIGSTOP);
    for (int child = 8; child < MOST_CHILDREN; child += 9)
        use(child, IBV_WR_RDMA_WRITE);
    for (int child = 0; child < MOST_CHILDREN / 4; child++)
        if (child % 9 != 8)
            signal_child(child, SIGKILL);
    for (int child = 8; child < MOST_CHILDREN; child += 9)
        use(child, IBV_WR_RDMA_READ);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    (strcmp(argv[1], "pause") == 0 ? pause_a_peer : move_seats)();
    for (int child = 0; child < MOST_CHILDREN; child++)
        if (children[child])
            signal_child(child, SIGKILL);
    return 0;
}
