/*
 * Two clients of one proxy, with QPs that allow for hardly any silence. The first writes to the
 * second, which it stops, continues and kills, and prints how each write has ended.
 */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/qp_steps.h"

#define CHECK(condition) ((condition) ? (void)0 : (puts("failed: " #condition), exit(1)))

enum {
    BYTES = 1 << 20,     /* more than the peer's ring holds */
    SILENCE_US = 300000, /* several times what the QPs allow */
};

struct card {
    uint32_t qpn;
    uint32_t rkey;
};

static char memory[BYTES]; /* at the same address in both */
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *mr;
static struct card peer;

static void connect_over(int socket)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;
    struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
    char token = 0;

    CHECK(pd && (cq = ibv_create_cq(context, 1, NULL, NULL, 0)));
    mr = ibv_reg_mr(pd, memory, BYTES, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    qp = ibv_create_qp(
        pd, &(struct ibv_qp_init_attr){
                .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC});
    CHECK(mr && qp);

    const struct card own = {qp->qp_num, mr->rkey};
    CHECK(write(socket, &own, sizeof(own)) > 0 && read(socket, &peer, sizeof(peer)) > 0);
    CHECK(!ar_qp_step_to_rts(qp, (struct ibv_qp_attr){.port_num = 1,
                                                      .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                                                      .path_mtu = IBV_MTU_1024,
                                                      .dest_qp_num = peer.qpn,
                                                      .timeout = 8,
                                                      .retry_cnt = 1,
                                                      .ah_attr.port_num = 1}));
    CHECK(write(socket, &token, 1) > 0 && read(socket, &token, 1) > 0);
}

static void write_to_stopped(pid_t child, int then)
{
    struct ibv_sge sge = {(uintptr_t)memory, BYTES, mr->lkey};
    struct ibv_send_wr request = {.sg_list = &sge,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_RDMA_WRITE,
                                  .send_flags = IBV_SEND_SIGNALED,
                                  .wr.rdma = {(uintptr_t)memory, peer.rkey}};
    struct ibv_send_wr *bad;
    struct ibv_wc wc;

    CHECK(!kill(child, SIGSTOP) && waitpid(child, NULL, WUNTRACED) == child);
    CHECK(!ibv_post_send(qp, &request, &bad));
    usleep(SILENCE_US);
    CHECK(ibv_poll_cq(cq, 1, &wc) == 0 && !kill(child, then));
    while (ibv_poll_cq(cq, 1, &wc) == 0)
        usleep(1000);
    puts(ibv_wc_status_str(wc.status));
}

int main(void)
{
    int sockets[2];

    CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));

    const pid_t child = fork();
    CHECK(child >= 0);
    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        /* Now only the proxy can tell the first what has become of this one. */
        CHECK(!unshare(CLONE_NEWNET));
        connect_over(sockets[1]);
        for (;;)
            pause();
    }
    close(sockets[1]);
    connect_over(sockets[0]);
    write_to_stopped(child, SIGCONT);
    write_to_stopped(child, SIGKILL);
    return waitpid(child, NULL, 0) != child;
}
