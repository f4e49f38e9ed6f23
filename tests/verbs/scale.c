/* Many QPs, many peers, and more pollers than cores. */
#include <sched.h>

#include "harness/harness.h"

static uint64_t resident_kib(void)
{
    return proc_field("/proc/self/status", "VmRSS:", 10);
}

PAIR(thousands_of_qps_share_the_means_of_one)
{
    enum {
        MOST = 2000,
        BATCH = 50
    };
    static struct address mine[BATCH];
    static struct address theirs[BATCH];
    static struct end *ends[MOST];
    const size_t count = dev.is_anyrdma ? MOST : 100;
    const struct end *first = CONNECT(.depth = BATCH);

    CHECK_ALIVE((struct end *)first);

    const size_t descriptors = proc_entries("/proc/self/fd", NULL);
    const uint64_t before_kib = resident_kib();
    for (struct end **batch = ends; batch < ends + count; batch += BATCH) {
        for (size_t i = 0; i < BATCH; i++) {
            batch[i] = NEW_END(.depth = 2, .buffer = first->buffer, .send_cq = first->send_cq,
                               .recv_cq = first->recv_cq);
            mine[i] = batch[i]->self;
        }
        exchange(mine, theirs, sizeof(mine));
        for (size_t i = 0; i < BATCH; i++) {
            batch[i]->peer = theirs[i];
            advance(batch[i], IBV_QPS_RTS);
        }
    }
    for (size_t i = 0; i < count; i++)
        POST_RECV(ends[i], i, 32 * KIB + 16 * i, 16);
    MEET();
    for (size_t done = 0; done < count; done += BATCH) {
        for (size_t i = done; i < done + BATCH; i++)
            POST(ends[i], SEND, .local = i, .length = 16);
        for (size_t i = 0; i < BATCH; i++) {
            const struct ibv_wc wc = NEXT_WC(first->recv_cq);

            CHECK(wc.status == IBV_WC_SUCCESS && wc.qp_num == ends[wc.wr_id]->qp->qp_num);
            expect_from_peer(ends[0], 32 * KIB + 16 * wc.wr_id, 16, wc.wr_id);
            EXPECT_WC(first->send_cq, 0, SUCCESS);
        }
    }
    CHECK(proc_entries("/proc/self/fd", NULL) <= descriptors + 4);
    CHECK(!dev.is_anyrdma || SANITIZED || resident_kib() < before_kib + 16 * count);
}

/* A process starts with 4,096 numbers. */
PAIR(qps_beyond_the_first_block_of_numbers)
{
    static const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};
    struct end *first = CONNECT(.depth = 1);
    struct ibv_qp_init_attr init = {
        .send_cq = first->send_cq, .recv_cq = first->send_cq, .qp_type = IBV_QPT_RC};
    size_t further = 0;

    only_anyrdma();
    for (size_t i = 0; i < 4100; i++)
        OWN(ibv_create_qp(dev.pd, &init));
    for (size_t i = 0; further < 12; i++) {
        struct end *end = CONNECT(.type = types[i % ar_countof(types)]);

        CHECK_ALIVE(end);
        further += end->self.qp_num >> 12 != first->self.qp_num >> 12 &&
                   end->peer.qp_num >> 12 != first->peer.qp_num >> 12;
    }
    CHECK_ALIVE(first);
}

static uint64_t own_reads(void)
{
    if (access("/proc/thread-self/io", R_OK))
        skip("the kernel does not count reads");
    return proc_field("/proc/thread-self/io", "syscr:", 10);
}

SOLO(many_cqs_with_unread_events_are_destroyed_in_linear_time)
{
    static struct end *ends[300];
    struct ibv_comp_channel *channel = OWN(ibv_create_comp_channel(dev.context));
    struct buffer *buffer = new_buffer(KIB);

    only_anyrdma();
    for (size_t i = 0; i < ar_countof(ends); i++) {
        ends[i] = NEW_END(.depth = 1, .buffer = buffer, .channel = channel);
        advance(ends[i], IBV_QPS_INIT);
        POST_RECV(ends[i], 0, 0, 1);
        CHECK_OK(ibv_req_notify_cq(ends[i]->recv_cq, 0));
        CHECK_OK(set_state(ends[i], IBV_QPS_ERR));
    }

    const uint64_t before = own_reads();
    for (size_t i = 0; i < ar_countof(ends); i++) {
        CHECK(is_readable(channel->fd, 0));
        DESTROY(ends[i]->qp);
        DESTROY(ends[i]->recv_cq);
    }
    CHECK(!is_readable(channel->fd, 0));
    CHECK(own_reads() - before < 30 * ar_countof(ends));
}

SOLO(device_memory_takes_no_descriptor_each)
{
    const size_t before = proc_entries("/proc/self/fd", NULL);

    NEED(dev.attr.max_dm_size, "device memory");
    for (int i = 0; i < 50; i++)
        OWN(ibv_alloc_dm(dev.context, &(struct ibv_alloc_dm_attr){.length = 64}));
    CHECK(proc_entries("/proc/self/fd", NULL) < before + 10);
}

/* The first round fills what lies between the processes, and the second waits behind it. */
PAIR(backlogs_of_many_qps_complete_once_each)
{
    enum {
        COUNT = 64,
        FIRST = 64,
        TOTAL = 192
    };
    struct buffer *buffer = new_buffer(64 * KIB);
    struct ibv_cq *cq = new_cq(COUNT * TOTAL, NULL);
    struct end *ends[COUNT];
    uint64_t completed[COUNT] = {0};

    only_local_link();
    for (size_t i = 0; i < COUNT; i++)
        ends[i] = CONNECT(.depth = TOTAL, .buffer = buffer, .send_cq = cq, .recv_cq = cq);
    CHECK_ALIVE(CONNECT(.buffer = buffer, .send_cq = new_cq(DEPTH, NULL), .recv_cq = cq));
    for (size_t i = 0; target() && i < COUNT * TOTAL; i++)
        POST_RECV(ends[i / TOTAL], i, 0, 0);
    MEET();
    if (initiator()) {
        stop_peer();
        for (size_t i = 0; i < COUNT * FIRST; i++)
            POST(ends[i / FIRST], SEND, .id = i / FIRST * TOTAL + i % FIRST);
        for (size_t i = 0; i < COUNT * TOTAL; i++)
            if (i % TOTAL >= FIRST)
                POST(ends[i / TOTAL], SEND, .id = i);
        continue_peer();
    }
    for (size_t i = 0; i < COUNT * TOTAL; i++) {
        const struct ibv_wc wc = NEXT_WC(cq);

        CHECK(wc.status == IBV_WC_SUCCESS && wc.wr_id < COUNT * TOTAL);
        CHECK_EQ(wc.wr_id % TOTAL, completed[wc.wr_id / TOTAL]++);
    }
}

PAIR(many_cqs_that_nobody_polls)
{
    enum {
        COUNT = 100
    };
    struct buffer *buffer = new_buffer(64 * KIB);
    struct end *ends[COUNT];

    for (size_t i = 0; i < COUNT; i++) {
        ends[i] = CONNECT(.depth = 2, .buffer = buffer);
        if (target())
            POST_RECV(ends[i], i, 100 * i, 100);
    }
    for (size_t i = 0; initiator() && i < COUNT; i++)
        POST(ends[i], SEND, .id = i, .local = i, .length = 100);
    for (size_t i = COUNT; initiator() && i--;)
        EXPECT_WC(ends[i]->send_cq, i, SUCCESS);
    MEET();
    for (size_t i = 0; target() && i < COUNT; i++)
        EXPECT_MESSAGE(ends[i], i, 100 * i, 100, i);
}

static size_t count_mappings(void)
{
    FILE *file = fopen("/proc/self/maps", "re");
    char line[512];
    size_t count = 0;

    CHECK(file);
    while (fgets(line, sizeof(line), file))
        count += strstr(line, "anyrdma-ring-pair") != NULL;
    fclose(file);
    return count;
}

PAIR(many_cqs_share_mappings_and_give_their_pages_back)
{
    static struct end *ends[200];
    struct buffer *buffer = new_buffer(64 * KIB);

    only_local_link();
    for (size_t i = 0; i < ar_countof(ends); i++) {
        ends[i] = CONNECT(.depth = 2, .buffer = buffer);
        if (target())
            POST_RECV(ends[i], 0, 0, 0);
        MEET();
        if (initiator())
            PERFORM(ends[i], SEND);
        else
            EXPECT_WC(ends[i]->recv_cq, 0, SUCCESS);
    }
    MEET();
    CHECK(count_mappings() < ar_countof(ends) / 4);

    /* Some stay, so that most of the mappings do. */
    const uint64_t before_kib = proc_field("/proc/self/status", "RssShmem:", 10);
    MEET();
    for (size_t i = 0; i < ar_countof(ends); i++) {
        if (i % 4 == 0)
            continue;
        DESTROY(ends[i]->qp);
        DESTROY(ends[i]->send_cq);
        DESTROY(ends[i]->recv_cq);
    }
    AWAIT(proc_field("/proc/self/status", "RssShmem:", 10) <
          before_kib - ar_countof(ends) * dev.page / KIB);
    for (size_t i = 0; i < ar_countof(ends); i += 4)
        CHECK_ALIVE(ends[i]);
}

static struct ibv_wc spin_for_completion(struct ibv_cq *cq)
{
    struct ibv_wc wc;

    while (!poll_one(cq, &wc))
        continue;
    CHECK_EQ(wc.status, IBV_WC_SUCCESS);
    return wc;
}

GROUP(pollers_that_never_yield_share_one_core, 4)
{
    struct end *ends[4] = {0};
    const int last = initiator() ? 3 : 1;
    cpu_set_t cores;
    int core = 0;

    for (int i = 1; i <= last; i++) {
        talk_to(i);
        ends[i] = CONNECT();
    }
    CHECK_OK(sched_getaffinity(0, sizeof(cores), &cores));
    while (!CPU_ISSET(core, &cores))
        core++;
    CPU_ZERO(&cores);
    CPU_SET(core, &cores);
    CHECK_OK(sched_setaffinity(0, sizeof(cores), &cores));
    for (size_t round = 0; round < 4; round++) {
        for (int i = 1; i <= last; i++) {
            POST_RECV(ends[i], round, KIB, 64);
            POST(ends[i], SEND, .local = round, .length = 64);
            CHECK_EQ(spin_for_completion(ends[i]->recv_cq).wr_id, round);
            spin_for_completion(ends[i]->send_cq);
            expect_from_peer(ends[i], KIB, 64, round);
        }
    }
}

static void visit(void *argument)
{
    (void)argument;
    open_device();
    CHECK_ALIVE(CONNECT());
}

PAIR(peers_that_come_and_go_leave_nothing_behind)
{
    size_t descriptors = 0;

    if (target()) {
        for (int i = 0; i < 15; i++)
            expect_child_success(start_child(visit, NULL));
        return;
    }
    struct end *first = NEW_END();
    for (int i = 0; i < 15; i++) {
        struct end *end =
            CONNECT(.buffer = first->buffer, .send_cq = first->send_cq, .recv_cq = first->recv_cq);

        CHECK_ALIVE(end);
        DESTROY(end->qp);
        if (i == 0)
            descriptors = proc_entries("/proc/self/fd", NULL);
    }
    AWAIT(proc_entries("/proc/self/fd", NULL) <= descriptors + 2);
}
