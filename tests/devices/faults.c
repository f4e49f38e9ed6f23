/* Faults that choose a device or a peer. */
#include "rails.h"

SOLO(a_port_goes_down_alone)
{
    struct end *good = END_ON(0);
    struct end *cut = END_ON(0, .impatient = true);

    join_across(good, END_ON(0));
    join_across(cut, END_ON(1));
    INJECT("port_down:device=anyrdma1");
    use_device(1);
    EXPECT_EVENT(IBV_EVENT_PORT_ERR, (void *)PORT);
    PERFORM_FAILS(cut, RETRY_EXC_ERR, RDMA_WRITE, .length = 8);
    use_device(0);
    EXPECT_NO_EVENT();
    PERFORM(good, RDMA_WRITE);
}

SOLO(a_fault_waits_for_a_device_that_is_not_open_yet)
{
    INJECT("port_down:device=anyrdma1;alloc_mw:device=anyrdma1:errno=EPERM");
    OWN(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_1));
    use_device(1);
    CHECK_EQ(dev.port.state, IBV_PORT_DOWN);
    CHECK_REFUSED(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_1), EPERM);
}

SOLO(without_a_device_the_whole_process_counts)
{
    INJECT("alloc_mw:nth=2");
    OWN(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_1));
    use_device(1);
    CHECK_REFUSED(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_1), ENOMEM);
    use_device(0);
    OWN(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_1));
}

/* Only the second connection leads to anyrdma1. */
static void connect_near_and_far(struct end *ends[2])
{
    for (int i = 0; i < 2; i++) {
        ends[i] = END_ON(0, .impatient = i);
        join_across(ends[i], END_ON(i));
    }
}

SOLO(a_peer_is_chosen_by_its_address)
{
    struct end *ends[2];

    connect_near_and_far(ends);
    INJECT("write:nth=2:peer=[::ffff:%s]:status=REM_OP_ERR", address_of(1));
    for (int i = 0; i < 3; i++)
        PERFORM(ends[i == 2], RDMA_WRITE);
    PERFORM_FAILS(ends[1], REM_OP_ERR, RDMA_WRITE);
}

SOLO(a_peer_is_chosen_by_its_name)
{
    struct end *ends[2];

    connect_near_and_far(ends);
    INJECT("drop:peer=anyrdma1");
    PERFORM(ends[0], RDMA_WRITE);
    PERFORM_FAILS(ends[1], RETRY_EXC_ERR, RDMA_WRITE);
}

SOLO(the_qps_of_one_peer_fail)
{
    struct end *ends[2];

    connect_near_and_far(ends);
    INJECT("qp_fatal:peer=%s", address_of(1));
    use_device(0);
    EXPECT_EVENT(IBV_EVENT_QP_FATAL, ends[1]->qp);
    EXPECT_NO_EVENT();
    PERFORM(ends[0], RDMA_WRITE);
}

static int count_devices(void)
{
    int count;

    ibv_free_device_list(ibv_get_device_list(&count));
    return count;
}

SOLO(an_unplugged_device_leaves_the_list_and_the_others_go_on)
{
    struct end *good = END_ON(1);
    struct end *lost = END_ON(0);
    const int before = count_devices();

    join_across(good, END_ON(1));
    join_across(lost, END_ON(0));
    POST_RECV(lost, 1, 0, 8);
    INJECT("device_fatal:device=anyrdma0");
    EXPECT_EVENT(IBV_EVENT_DEVICE_FATAL, (void *)PORT);
    EXPECT_WC(lost->recv_cq, 1, WR_FLUSH_ERR);
    CHECK_REFUSED(ibv_open_device(dev.context->device), EIO);
    CHECK_EQ(count_devices(), before - 1);
    CHECK_FAILS(access("/sys/class/infiniband/anyrdma0", F_OK), ENOENT);
    use_device(1);
    PERFORM(good, RDMA_WRITE);
    EXPECT_NO_EVENT();
    INJECT("device_fatal");
    EXPECT_EVENT(IBV_EVENT_DEVICE_FATAL, (void *)PORT);
    CHECK_EQ(count_devices(), 0);
    unsetenv("VERBS_TEST_WAY"); /* no counters are left to show it */
}
