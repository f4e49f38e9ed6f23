#include "support.h"

#include <spawn.h>
#include <stdlib.h>

#include "harness/board.h"

enum {
    GROUP_LID = 0xc001
};

static const union ibv_gid group = {.raw = {[10] = 0xff, 0xff, 239, 1, 2, 3}};

void run_cluster_command(const char *const words[])
{
    pid_t child;

    CHECK_OK(posix_spawnp(&child, words[0], NULL, NULL, (char *const *)words, environ));
    expect_child_success(child);
}

void crash_peer(void)
{
    board->seats[1].doomed = true;
    ALONE("crash", "node2");
}

struct end *connect_with(struct end *end, uint8_t timeout, uint8_t retries)
{
    struct ibv_qp_attr attr;

    swap_addresses(end);
    advance(end, IBV_QPS_RTR);

    const int mask = transition(end, IBV_QPS_RTS, &attr);
    attr.timeout = timeout;
    attr.retry_cnt = retries;
    CHECK_OK(ibv_modify_qp(end->qp, &attr, mask));
    MEET();
    return end;
}

void use_rail(int rail)
{
    static struct device devices[2];

    devices[0] = devices[0].context ? devices[0] : dev;
    if (!devices[rail].context) {
        setenv("VERBS_TEST_DEVICE", "anyrdma1", 1);
        open_device();
        devices[rail] = dev;
    }
    dev = devices[rail];
}

struct end *join_group(void)
{
    struct end *end =
        NEW_END(.type = IBV_QPT_UD, .create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB);
    struct ibv_ah_attr path = {.grh = {group, 0, dev.gid_index, 1, 0},
                               .dlid = GROUP_LID,
                               .is_global = 1,
                               .port_num = PORT};

    swap_addresses(end);
    advance(end, IBV_QPS_RTS);
    end->ah = OWN(ibv_create_ah(dev.pd, &path));
    end->peer.qp_num = 0xffffff;
    CHECK_OK(ibv_attach_mcast(end->qp, &group, GROUP_LID));
    POST_RECV(end, 1, 8 * KIB, KIB);
    return end;
}

void leave_group(struct end *end)
{
    CHECK_OK(ibv_detach_mcast(end->qp, &group, GROUP_LID));
}
