/*
 * A program to sweep. Usage: subject REACTION [WORD...]
 *
 * It makes each kind of request on a QP that is connected to itself. It handles every failure but
 * that of register_memory(), where it reacts as it is told. The other words are ignored.
 */
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ACCESS                                                                   \
    (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
     IBV_ACCESS_REMOTE_ATOMIC)
#define STEP static __attribute__((noinline)) bool

static const char *reaction;
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *mr;
static uint64_t words[2];

static bool is_told(const char *word)
{
    return strcmp(reaction, word) == 0;
}

static bool complain(const char *what)
{
    fprintf(stderr, "cannot %s\n", what);
    return false;
}

static _Noreturn void sleep_for_ever(void)
{
    for (;;)
        pause();
}

/* As a library does that prints a stack trace. */
static void die_again(int number)
{
    signal(number, SIG_DFL);
    raise(number);
}

STEP register_memory(void)
{
    mr = ibv_reg_mr(pd, words, sizeof(words), ACCESS);
    if (mr)
        return true;
    complain("register");
    if (is_told("trace"))
        signal(SIGABRT, die_again);
    if (is_told("abort") || is_told("trace"))
        abort();
    if (is_told("crash"))
        printf("%u\n", ((volatile struct ibv_mr *)mr)->lkey);
    if (is_told("hang"))
        sleep_for_ever();
    if (is_told("leak"))
        exit(EXIT_FAILURE);
    return false;
}

STEP make_queues(void)
{
    struct ibv_qp_init_attr init = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};

    init.send_cq = init.recv_cq = cq = ibv_create_cq(context, 2, NULL, NULL, 0);
    qp = cq ? ibv_create_qp(pd, &init) : NULL;
    return qp || complain("make the queues");
}

STEP connect_to_itself(void)
{
    static const int masks[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                        IBV_QP_MAX_QP_RD_ATOMIC};
    struct ibv_qp_attr attr = {.path_mtu = IBV_MTU_1024,
                               .dest_qp_num = qp->qp_num,
                               .qp_access_flags = ACCESS,
                               .ah_attr = {.grh.hop_limit = 1, .is_global = 1, .port_num = 1},
                               .max_rd_atomic = 1,
                               .max_dest_rd_atomic = 1,
                               .port_num = 1,
                               .timeout = 18,
                               .retry_cnt = 7};

    if (ibv_query_gid(context, 1, 0, &attr.ah_attr.grh.dgid))
        return complain("find the GID");
    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
        if (ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]))
            return complain("connect");
    return true;
}

STEP complete(void)
{
    struct ibv_wc wc;
    int count;

    while ((count = ibv_poll_cq(cq, 1, &wc)) == 0)
        usleep(100);
    return (count > 0 && wc.status == IBV_WC_SUCCESS) || complain("complete");
}

STEP send_message(void)
{
    struct ibv_recv_wr receive = {0}, *bad_receive;
    struct ibv_send_wr wr = {.opcode = IBV_WR_SEND}, *bad;

    if (ibv_post_recv(qp, &receive, &bad_receive) || ibv_post_send(qp, &wr, &bad))
        return complain("send");
    for (int i = 0; i < 2; i++)
        if (!complete())
            return false;
    return true;
}

STEP access_memory(enum ibv_wr_opcode opcode)
{
    struct ibv_sge sge = {(uintptr_t)&words[0], sizeof(words[0]), mr->lkey};
    struct ibv_send_wr wr = {.sg_list = &sge, .num_sge = 1, .opcode = opcode}, *bad;

    wr.wr.rdma.remote_addr = (uintptr_t)&words[1];
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        wr.wr.atomic.rkey = mr->rkey;
    else
        wr.wr.rdma.rkey = mr->rkey;
    return ibv_post_send(qp, &wr, &bad) ? complain("post") : complete();
}

STEP open_device(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);

    if (!devices)
        return complain("list the devices");
    context = *devices ? ibv_open_device(*devices) : NULL;
    ibv_free_device_list(devices);
    pd = context ? ibv_alloc_pd(context) : NULL;
    return pd || complain("open the device");
}

STEP clean_up(void)
{
    return !((qp && ibv_destroy_qp(qp)) || (mr && ibv_dereg_mr(mr)) || (cq && ibv_destroy_cq(cq)) ||
             (pd && ibv_dealloc_pd(pd)) || (context && ibv_close_device(context))) ||
           complain("clean up");
}

/* As a server: says that it is ready, and ends once the file that $DONE names exists. */
static bool serve(void)
{
    const char *path = getenv("DONE");

    if (!path || puts("ready") < 0 || fflush(stdout))
        return complain("serve");
    while (access(path, F_OK))
        usleep(1000);
    return true;
}

static bool work(void)
{
    if (!open_device() || !make_queues())
        return false;
    if (is_told("listen"))
        return serve();
    if (!connect_to_itself())
        return false;
    if (is_told("converse"))
        return serve();
    return register_memory() && send_message() && access_memory(IBV_WR_RDMA_WRITE) &&
           access_memory(IBV_WR_RDMA_READ) && access_memory(IBV_WR_ATOMIC_FETCH_AND_ADD);
}

int main(int argc, char **argv)
{
    reaction = argc > 1 ? argv[1] : "";

    const bool has_worked = work();
    return (is_told("sloppy") || clean_up()) && has_worked ? EXIT_SUCCESS : EXIT_FAILURE;
}
