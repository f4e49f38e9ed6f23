/*
 * Usage: stream send|receive FOLDER MEBIBYTES
 *
 * Sends numbered messages over an RC QP, with a read and an atomic now and then, and checks every
 * byte. The two ends meet through files in FOLDER. With 0 MiB it runs until FOLDER/stop exists.
 * The receiver prints its QP number, and the sender a line for each 16 MiB.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/check.h"
#include "harness/qp.h"

enum {
    MESSAGE_WORDS = 32 * 1024,
    PER_MEBIBYTE = (1 << 20) / (8 * MESSAGE_WORDS),
    SLOTS = 8,
    LARGEST_PAGE = 65536, /* addresses start at 0, so the memory must start a page */
    ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
};

static struct memory {
    _Alignas(LARGEST_PAGE) uint64_t slots[SLOTS][MESSAGE_WORDS];
    uint64_t shown[MESSAGE_WORDS]; /* the sender reads the receiver's */
    uint64_t counter;
} memory;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *mr;
static struct address peer;

static uint64_t word_of(uint64_t message, size_t index)
{
    return (message * MESSAGE_WORDS + index + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

static void fill(uint64_t *words, uint64_t message)
{
    for (size_t i = 0; i < MESSAGE_WORDS; i++)
        words[i] = word_of(message, i);
}

static void verify(const uint64_t *words, uint64_t message)
{
    for (size_t i = 0; i < MESSAGE_WORDS; i++) {
        if (words[i] != word_of(message, i))
            FAIL("word %zu of message %ju is wrong", i, (uintmax_t)message);
    }
}

static void publish(const char *name, const struct address *address)
{
    FILE *file = fopen(name, "wb");

    CHECK(file && fwrite(address, sizeof(*address), 1, file) == 1 && fclose(file) == 0);
}

static void await(const char *name, struct address *address)
{
    for (bool found = false; !found; usleep(2000)) {
        FILE *file = fopen(name, "rb");

        if (file) {
            found = fread(address, sizeof(*address), 1, file) == 1;
            fclose(file);
        }
    }
}

static void meet(const char *own_name, const char *peer_name)
{
    struct ibv_context *context = open_test_device();
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_port_attr port;
    struct address own = {0};

    CHECK(pd && !ibv_query_port(context, PORT, &port));
    CHECK_OK(ibv_query_gid(context, PORT, 0, &own.gid));
    CHECK((mr = ibv_reg_mr_iova(pd, &memory, sizeof(memory), 0, ACCESS)));
    CHECK((cq = ibv_create_cq(context, SLOTS, NULL, NULL, 0)));

    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {SLOTS, SLOTS, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    CHECK((qp = ibv_create_qp(pd, &init)));
    own.qp_num = qp->qp_num;
    own.memory.rkey = mr->rkey;
    publish(own_name, &own);
    await(peer_name, &peer);

    struct ibv_qp_attr attr = usual_qp_attr(&port, 0, own.psn, &peer);
    attr.min_rnr_timer = 1;
    attr.timeout = 18;
    attr.retry_cnt = 7;
    bring_up(qp, attr);
}

static struct ibv_wc next_completion(void)
{
    struct ibv_wc wc;
    int count;

    while ((count = ibv_poll_cq(cq, 1, &wc)) == 0)
        continue;
    CHECK(count == 1 && wc.status == IBV_WC_SUCCESS);
    return wc;
}

static struct ibv_sge sge_of(const uint64_t *words, uint32_t count)
{
    return (struct ibv_sge){(const char *)words - (const char *)&memory, 8 * count, mr->lkey};
}

static void post(enum ibv_wr_opcode opcode, struct ibv_sge sge)
{
    struct ibv_send_wr wr = {
        .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr *bad;

    wr.wr.rdma.remote_addr = sge.addr;
    wr.wr.rdma.rkey = (uint32_t)peer.memory.rkey;
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        wr.wr.atomic.compare_add = 1;
        wr.wr.atomic.rkey = (uint32_t)peer.memory.rkey;
    }
    CHECK(!ibv_post_send(qp, &wr, &bad));
}

static void send_mebibyte(uint64_t round)
{
    for (uint64_t i = 0; i < PER_MEBIBYTE; i++) {
        fill(memory.slots[i], round * PER_MEBIBYTE + i);
        post(IBV_WR_SEND, sge_of(memory.slots[i], MESSAGE_WORDS));
    }
    memset(memory.shown, 0, sizeof(memory.shown));
    post(IBV_WR_RDMA_READ, sge_of(memory.shown, MESSAGE_WORDS));
    post(IBV_WR_ATOMIC_FETCH_AND_ADD, sge_of(&memory.counter, 1));
    for (int i = 0; i < PER_MEBIBYTE + 2; i++)
        next_completion();
    verify(memory.shown, UINT32_MAX);
    CHECK(memory.counter == round);
}

static void send_all(uint64_t mebibytes)
{
    meet("sender", "receiver");
    await("ready", &peer);
    for (uint64_t round = 0; mebibytes ? round < mebibytes : access("stop", F_OK) != 0; round++) {
        send_mebibyte(round);
        if (round % 16 == 0)
            dprintf(STDOUT_FILENO, "%llu MiB\n", (unsigned long long)round);
    }
    post(IBV_WR_SEND_WITH_IMM, sge_of(memory.shown, 0));
    next_completion();
    publish("done", &peer);
}

static void post_receive(uint64_t slot)
{
    struct ibv_sge sge = sge_of(memory.slots[slot], MESSAGE_WORDS);
    struct ibv_recv_wr wr = {.wr_id = slot, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad;

    CHECK(!ibv_post_recv(qp, &wr, &bad));
}

static void receive_all(uint64_t mebibytes)
{
    uint64_t messages = 0;
    struct address own;

    fill(memory.shown, UINT32_MAX);
    meet("receiver", "sender");
    dprintf(STDOUT_FILENO, "QP %u\n", qp->qp_num);
    for (uint64_t slot = 0; slot < SLOTS; slot++)
        post_receive(slot);
    await("receiver", &own);
    publish("ready", &own);
    for (struct ibv_wc wc; !((wc = next_completion()).wc_flags & IBV_WC_WITH_IMM); messages++) {
        CHECK(wc.byte_len == sizeof(memory.slots[0]));
        verify(memory.slots[wc.wr_id], messages);
        post_receive(wc.wr_id);
    }
    CHECK(memory.counter * PER_MEBIBYTE == messages && (!mebibytes || memory.counter == mebibytes));
    /* The last acknowledgement may have to be repeated. */
    await("done", &own);
}

int main(int argc, char **argv)
{
    CHECK(argc == 4 && chdir(argv[2]) == 0);
    (strcmp(argv[1], "send") == 0 ? send_all : receive_all)(strtoull(argv[3], NULL, 10));
    return 0;
}
