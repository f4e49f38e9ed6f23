/*
 * One end of a connection, for `anyrdma stat` to look at: watched NAME shared|private. It prints
 * its address, and then follows orders from its input, which is all that it ever waits for.
 */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "harness/check.h"
#include "harness/qp.h"

enum {
    MEMORY_BYTES = 1 << 20,
    FIRST_PSN = 0x7fffff0, /* with bits that a PSN does not have, and about to wrap */
};

static struct ibv_port_attr port;
static struct ibv_mr *mr;
static struct ibv_qp *qp;
static struct address peer;

static uint64_t next_number(void)
{
    const char *word = strtok(NULL, " \n");

    CHECK(word);
    return strtoull(word, NULL, 10);
}

static void open_end(bool is_shared)
{
    struct ibv_context *context = open_test_device();
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, 16, NULL, NULL, 0);
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {128, 512, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    const int fd = memfd_create("watched", 0);
    union ibv_gid gid;

    CHECK(pd && cq && (qp = ibv_create_qp(pd, &init)) && !ftruncate(fd, MEMORY_BYTES));
    void *memory =
        mmap(NULL, MEMORY_BYTES, PROT_READ | PROT_WRITE,
             is_shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, is_shared ? fd : -1, 0);
    CHECK((mr = ibv_reg_mr(pd, memory, MEMORY_BYTES, FULL_ACCESS)));
    CHECK(!ibv_query_port(context, PORT, &port) && !ibv_query_gid(context, PORT, 0, &gid));
    printf("%u %" PRIuPTR " %u %" PRIu64 " %" PRIu64 "\n", qp->qp_num, (uintptr_t)memory, mr->rkey,
           (uint64_t)gid.global.subnet_prefix, (uint64_t)gid.global.interface_id);
}

static void connect_end(void)
{
    peer.qp_num = (uint32_t)next_number();
    peer.memory.addr = next_number();
    peer.memory.rkey = next_number();
    peer.gid.global.subnet_prefix = next_number();
    peer.gid.global.interface_id = next_number();
    peer.psn = FIRST_PSN;
    bring_up(qp, usual_qp_attr(&port, 0, FIRST_PSN, &peer));
}

static void make_requests(enum ibv_wr_opcode opcode)
{
    const uint64_t count = next_number();
    struct ibv_sge sge = {(uintptr_t)mr->addr, (uint32_t)next_number(), mr->lkey};
    struct ibv_send_wr wr = {.sg_list = &sge,
                             .num_sge = 1,
                             .opcode = opcode,
                             .send_flags = IBV_SEND_SIGNALED,
                             .wr.rdma = {peer.memory.addr, (uint32_t)peer.memory.rkey}};

    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        wr.wr.atomic.rkey = (uint32_t)peer.memory.rkey;
    for (uint64_t i = 0; i < count; i++) {
        struct ibv_send_wr *bad;
        struct ibv_wc wc;
        int taken;

        CHECK_OK(ibv_post_send(qp, &wr, &bad));
        while (!(taken = ibv_poll_cq(qp->send_cq, 1, &wc)))
            continue;
        CHECK(taken == 1 && wc.status == IBV_WC_SUCCESS);
    }
}

static void follow(const char *order)
{
    if (!strcmp(order, "connect"))
        connect_end();
    else if (!strcmp(order, "write"))
        make_requests(IBV_WR_RDMA_WRITE);
    else if (!strcmp(order, "read"))
        make_requests(IBV_WR_RDMA_READ);
    else if (!strcmp(order, "atomic"))
        make_requests(IBV_WR_ATOMIC_FETCH_AND_ADD);
    else
        CHECK(!strcmp(order, "implicit") &&
              ibv_reg_mr(qp->pd, NULL, SIZE_MAX, IBV_ACCESS_ON_DEMAND));
}

int main(int argc, char **argv)
{
    char line[256];

    CHECK(argc == 3 && !prctl(PR_SET_NAME, argv[1]));
    setlinebuf(stdout);
    open_end(!strcmp(argv[2], "shared"));
    while (fgets(line, sizeof(line), stdin)) {
        follow(strtok(line, " \n"));
        puts("done");
    }
    return EXIT_SUCCESS;
}
