/* Takes the steps that its arguments name on a pair of QPs, and prints what it sees. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "harness/pair.h"
#include "tag_matching.h"

enum {
    MESSAGE_BYTES = 64,
    GRH_BYTES = 40,
};

static struct pair pair;

/* Prints the statuses. */
static void burst(enum ibv_wr_opcode opcode, int count, uint32_t length)
{
    for (int i = 0; i < count; i++) {
        if (opcode == IBV_WR_SEND)
            pair_receive(&pair, length, 0);
        CHECK(!pair_post(&pair, opcode, length, (uint64_t)i));
    }
    for (int i = 0; i < count; i++) {
        const struct ibv_wc wc = pair_wait(&pair, 0);

        CHECK(wc.wr_id == (uint64_t)i);
        printf(" %d", wc.status);
    }
}

/* Sends the numbers from 1, and prints those that arrive until the last one has. */
static void datagrams(int count)
{
    for (int i = 0; i < 2 * count; i++)
        pair_receive(&pair, MESSAGE_BYTES, (uint64_t)i);
    for (int i = 1; i <= count; i++) {
        pair.buffer[0] = (char)i;
        CHECK(!pair_post(&pair, IBV_WR_SEND, 1, 0) && !pair_wait(&pair, 0).status);
    }
    for (int number = 0; number != count; printf(" %d", number))
        number = (unsigned char)
                     pair.buffer[INBOX + pair_wait(&pair, 1).wr_id * MESSAGE_BYTES + GRH_BYTES];
}

static void events(int count)
{
    struct ibv_async_event event;

    for (int i = 0; i < count; i++) {
        CHECK(!ibv_get_async_event(pair.context, &event));
        printf(" %d", event.event_type);
        ibv_ack_async_event(&event);
    }
}

static void states(void)
{
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;

    for (int side = 0; side < 2; side++) {
        CHECK(!ibv_query_qp(pair.qp[side], &attr, IBV_QP_STATE, &init));
        printf(" %d", attr.qp_state);
    }
}

/* Prints the errno value of each registration, which is 0 for one that works. */
static void regions(int count, unsigned int access)
{
    for (int i = 0; i < count; i++) {
        struct ibv_mr *mr = ibv_reg_mr(pair.pd, pair.buffer, BUFFER_BYTES, access);

        printf(" %d", mr ? 0 : errno);
        CHECK(!mr || !ibv_dereg_mr(mr));
    }
}

static void reregistrations(int count)
{
    for (int i = 0; i < count; i++) {
        const int flags = IBV_REREG_MR_CHANGE_ACCESS;

        printf(" %d", ibv_rereg_mr(pair.mr, flags, NULL, NULL, 0, FULL_ACCESS) ? errno : 0);
    }
}

static void domains(int count)
{
    for (int i = 0; i < count; i++) {
        struct ibv_pd *pd = ibv_alloc_pd(pair.context);

        printf(" %d", pd ? 0 : errno);
        CHECK(!pd || !ibv_dealloc_pd(pd));
    }
}

/* Makes address handles for a reply to one datagram, and keeps them. */
static void replies_to_datagrams(int count)
{
    pair_receive(&pair, MESSAGE_BYTES, 0);
    CHECK(!pair_post(&pair, IBV_WR_SEND, 1, 0) && !pair_wait(&pair, 0).status);

    struct ibv_wc wc = pair_wait(&pair, 1);
    struct ibv_grh *grh = (struct ibv_grh *)(pair.buffer + INBOX);
    for (int i = 0; i < count; i++)
        printf(" %d", ibv_create_ah_from_wc(pair.pd, &wc, grh, PORT) ? 0 : errno);
}

/* Joins groups until one is refused. Prints the device's limit, the number joined and the error. */
static void groups(void)
{
    struct ibv_device_attr device;
    int joined = 0;
    int error = 0;

    CHECK(!ibv_query_device(pair.context, &device));
    while (!error && joined <= device.max_total_mcast_qp_attach) {
        const union ibv_gid group = {.raw = {0xff, 0x0e, [14] = joined >> 8, joined & 0xff}};

        error = ibv_attach_mcast(pair.qp[0], &group, 0xc001);
        joined += !error;
    }
    printf(" %d %d %d", device.max_total_mcast_qp_attach, joined, error);
}

static void tag_operations(int count)
{
    struct ibv_srq *srq = pair_tag_matching_srq(&pair);
    struct ibv_ops_wr wr = {.opcode = IBV_WR_TAG_SYNC};

    for (int i = 0; i < count; i++) {
        struct ibv_ops_wr *bad = NULL;
        const int error = ibv_post_srq_ops(srq, &wr, &bad);

        CHECK(!error || bad == &wr);
        printf(" %d", error);
    }
    CHECK(!ibv_destroy_srq(srq));
}

/* The child takes the remaining steps, while its parent keeps all that it has. */
static void continue_in_child(void)
{
    const pid_t child = fork();
    int status;

    if (!child)
        return;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    exit(WEXITSTATUS(status));
}

static void reopen(void)
{
    pair_plan(&pair, pair.type);
    pair_open(&pair);
}

static void try_qp(struct ibv_qp_cap cap)
{
    struct ibv_qp_init_attr init = {
        .send_cq = pair.cq[0], .recv_cq = pair.cq[0], .cap = cap, .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = ibv_create_qp(pair.pd, &init);

    printf(" %d", qp ? 0 : errno);
    CHECK(!qp || !ibv_destroy_qp(qp));
}

static void timed_write(void)
{
    struct timespec times[2];

    clock_gettime(CLOCK_MONOTONIC, &times[0]);
    burst(IBV_WR_RDMA_WRITE, 1, 8);
    clock_gettime(CLOCK_MONOTONIC, &times[1]);
    printf(" %ld", (times[1].tv_sec - times[0].tv_sec) * 1000 +
                       (times[1].tv_nsec - times[0].tv_nsec) / 1000000);
}

static void step(const char *name, int number)
{
    struct ibv_port_attr port;

    if (!strcmp(name, "sends"))
        burst(IBV_WR_SEND, number, MESSAGE_BYTES);
    else if (!strcmp(name, "writes"))
        burst(IBV_WR_RDMA_WRITE, number, 2500);
    else if (!strcmp(name, "reads"))
        burst(IBV_WR_RDMA_READ, number, 2500);
    else if (!strcmp(name, "atomics"))
        burst(IBV_WR_ATOMIC_FETCH_AND_ADD, number, 8);
    else if (!strcmp(name, "try_atomic"))
        printf(" %d", pair_post(&pair, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 0));
    else if (!strcmp(name, "datagrams"))
        datagrams(number);
    else if (!strcmp(name, "events"))
        events(number);
    else if (!strcmp(name, "states"))
        states();
    else if (!strcmp(name, "regions"))
        regions(number, IBV_ACCESS_LOCAL_WRITE);
    else if (!strcmp(name, "paged_regions"))
        regions(number, IBV_ACCESS_ON_DEMAND);
    else if (!strcmp(name, "reregistrations"))
        reregistrations(number);
    else if (!strcmp(name, "domains"))
        domains(number);
    else if (!strcmp(name, "replies_to_datagrams"))
        replies_to_datagrams(number);
    else if (!strcmp(name, "groups"))
        groups();
    else if (!strcmp(name, "tag_operations"))
        tag_operations(number);
    else if (!strcmp(name, "fork"))
        continue_in_child();
    else if (!strcmp(name, "reopen"))
        reopen();
    else if (!strcmp(name, "exit"))
        exit(EXIT_SUCCESS);
    else if (!strcmp(name, "sges"))
        try_qp((struct ibv_qp_cap){.max_send_sge = (uint32_t)number});
    else if (!strcmp(name, "depth"))
        try_qp((struct ibv_qp_cap){.max_send_wr = (uint32_t)number});
    else if (!strcmp(name, "inline"))
        try_qp((struct ibv_qp_cap){.max_inline_data = (uint32_t)number});
    else if (!strcmp(name, "port"))
        printf(" %d", ibv_query_port(pair.context, 1, &port) ? -1 : (int)port.state);
    else if (!strcmp(name, "timed_write"))
        timed_write();
    else
        CHECK(!strcmp(name, "crash") && !fflush(stdout) && !raise(SIGKILL));
}

/* Each step is NAME or NAME=NUMBER, and prints one line. */
int main(int argc, char **argv)
{
    const char *timeout = getenv("TIMEOUT");

    pair_plan(&pair, argc > 1 && strstr(argv[1], "datagrams") ? IBV_QPT_UD : IBV_QPT_RC);
    if (timeout)
        pair.attr[0].timeout = (uint8_t)strtol(timeout, NULL, 10);
    pair_open(&pair);
    for (int i = 1; i < argc; i++) {
        char *number = argv[i];
        const char *name = strsep(&number, "=");

        step(name, number ? (int)strtol(number, NULL, 10) : 1);
        putchar('\n');
        fflush(stdout);
    }
    pair_close(&pair);
    return EXIT_SUCCESS;
}
