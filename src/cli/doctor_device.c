/* The doctor's self-test: a send, a write and a read between two processes, by public verbs. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/doctor.h"
#include "cli/qp_steps.h"

enum {
    PART_BYTES = 1 << 16,
    PATIENCE_SECONDS = 20,
    ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
};

enum part {
    OWN,
    RECEIVED,
    WRITTEN,
    READ,
    PARTS
};

enum step {
    PASSED,
    OPENING,
    CREATING,
    CONNECTING,
    MOVING,
    COMPARING,
    STEPS
};

struct card {
    union ibv_gid gid;
    uint64_t address;
    uint32_t rkey;
    uint32_t qpn;
};

/* Each end is a process of its own, whose exit frees everything. */
static char memory[PARTS][PART_BYTES];

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_mr **mr)
{
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, 8, NULL, NULL, 0);
    struct ibv_qp_init_attr init = {.send_cq = cq,
                                    .recv_cq = cq,
                                    .cap = {4, 1, 1, 1, 0},
                                    .qp_type = IBV_QPT_RC,
                                    .sq_sig_all = 1};

    *mr = pd && cq ? ibv_reg_mr(pd, memory, sizeof(memory), ACCESS) : NULL;
    return *mr ? ibv_create_qp(pd, &init) : NULL;
}

static bool connect_qp(struct ibv_qp *qp, const struct card *peer)
{
    struct ibv_qp_attr attr = {
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer->qpn,
        .qp_access_flags = ACCESS,
        .ah_attr = {.grh = {.dgid = peer->gid, .hop_limit = 1}, .is_global = 1, .port_num = 1},
        .max_rd_atomic = 1,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12,
        .port_num = 1,
        .timeout = 18,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };

    return ar_qp_step_to_rts(qp, attr) == 0;
}

static bool post(struct ibv_qp *qp, const struct ibv_mr *mr, const struct card *peer,
                 enum ibv_wr_opcode opcode, enum part here, enum part there)
{
    struct ibv_sge sge = {(uintptr_t)memory[here], PART_BYTES, mr->lkey};
    struct ibv_send_wr wr = {.sg_list = &sge,
                             .num_sge = 1,
                             .opcode = opcode,
                             .wr.rdma = {peer->address + (uint64_t)there * PART_BYTES, peer->rkey}};
    struct ibv_send_wr *bad;

    return !ibv_post_send(qp, &wr, &bad);
}

static bool move_data(struct ibv_qp *qp, const struct ibv_mr *mr, const struct card *peer)
{
    struct ibv_sge sge = {(uintptr_t)memory[RECEIVED], PART_BYTES, mr->lkey};
    struct ibv_recv_wr receive = {.sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad;
    struct ibv_wc wc;

    if (ibv_post_recv(qp, &receive, &bad) || !post(qp, mr, peer, IBV_WR_RDMA_WRITE, OWN, WRITTEN) ||
        !post(qp, mr, peer, IBV_WR_RDMA_READ, READ, OWN) ||
        !post(qp, mr, peer, IBV_WR_SEND, OWN, OWN))
        return false;
    for (int left = 4; left;) {
        const int taken = ibv_poll_cq(qp->send_cq, 1, &wc);

        if (taken < 0 || (taken && wc.status != IBV_WC_SUCCESS))
            return false;
        left -= taken;
    }
    return true;
}

static bool swap(int socket, struct card *card)
{
    return send(socket, card, sizeof(*card), MSG_NOSIGNAL) == sizeof(*card) &&
           recv(socket, card, sizeof(*card), 0) == sizeof(*card);
}

static enum step play(int socket, char own, char theirs)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_mr *mr;
    struct card card;

    alarm(PATIENCE_SECONDS);
    memset(memory[OWN], own, PART_BYTES);
    if (!devices || !devices[0] || strcmp(ibv_get_device_name(devices[0]), "anyrdma0") != 0)
        return OPENING;
    struct ibv_context *context = ibv_open_device(devices[0]);
    if (!context || ibv_query_gid(context, 1, 0, &card.gid))
        return OPENING;
    struct ibv_qp *qp = create_qp(context, &mr);
    if (!qp)
        return CREATING;
    card = (struct card){card.gid, (uintptr_t)memory, mr->rkey, qp->qp_num};
    if (!swap(socket, &card) || !connect_qp(qp, &card))
        return CONNECTING;
    if (!move_data(qp, mr, &card) || !swap(socket, &card))
        return MOVING;
    for (enum part part = RECEIVED; part < PARTS; part++)
        for (size_t i = 0; i < PART_BYTES; i++)
            if (memory[part][i] != theirs)
                return COMPARING;
    return PASSED;
}

void ar_doctor_test_device(void)
{
    static const char *const steps[STEPS + 1] = {
        [OPENING] = "cannot open anyrdma0",      [CREATING] = "cannot create a region and a QP",
        [CONNECTING] = "cannot connect two QPs", [MOVING] = "a request failed",
        [COMPARING] = "the data arrived wrong",  [STEPS] = "a process was killed, or took too long",
    };
    pid_t ends[2] = {-1, -1};
    int sockets[2] = {-1, -1};
    int failed = PASSED;

    signal(SIGCHLD, SIG_DFL);
    socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets);
    for (int i = 0; i < 2; i++) {
        if ((ends[i] = fork()) == 0) {
            close(sockets[!i]);
            _exit(play(sockets[i], "ab"[i], "ab"[!i]));
        }
    }
    close(sockets[0]);
    close(sockets[1]);
    for (int i = 0; i < 2; i++) {
        int status = 0;
        const bool exited = ends[i] > 0 && waitpid(ends[i], &status, 0) > 0 && WIFEXITED(status);
        const int step = exited ? (int)ar_min(WEXITSTATUS(status), STEPS) : STEPS;

        if (step && (!failed || step < failed))
            failed = step;
    }
    if (failed)
        ar_doctor_say(AR_DOCTOR_FAILURE,
                      "see the device's own messages above, and check the ANYRDMA_* variables",
                      "Self-test: %s", steps[failed]);
    else
        ar_doctor_say(AR_DOCTOR_OK, NULL, "Self-test: two processes sent, wrote and read");
}
