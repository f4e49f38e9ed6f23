#include "qp.h"

#include <stdlib.h>
#include <string.h>

#include "base/qp_steps.h"
#include "check.h"

struct ibv_context *open_test_device(void)
{
    const char *name = getenv("VERBS_TEST_DEVICE") ?: "anyrdma0";
    struct ibv_device **list = ibv_get_device_list(NULL);

    for (size_t i = 0; list && list[i]; i++) {
        if (strcmp(ibv_get_device_name(list[i]), name) != 0)
            continue;
        struct ibv_context *context = ibv_open_device(list[i]);
        if (!context)
            fail("cannot open %s: %s", name, strerror(errno));
        ibv_free_device_list(list);
        return context;
    }
    fail("there is no device %s: use `anyrdma run`, or set VERBS_TEST_DEVICE", name);
}

struct ibv_ah_attr path_from(const struct ibv_port_attr *port, uint8_t gid_index,
                             const struct address *peer)
{
    struct ibv_ah_attr path = {.dlid = (uint16_t)peer->lid, .port_num = PORT};

    if (port->link_layer == IBV_LINK_LAYER_ETHERNET) {
        path.is_global = 1;
        path.grh.dgid = peer->gid;
        path.grh.sgid_index = gid_index;
        path.grh.hop_limit = 64;
    }
    return path;
}

struct ibv_qp_attr usual_qp_attr(const struct ibv_port_attr *port, uint8_t gid_index,
                                 uint32_t own_psn, const struct address *peer)
{
    return (struct ibv_qp_attr){
        .port_num = PORT,
        .qkey = QKEY,
        .qp_access_flags = REMOTE_ACCESS,
        .ah_attr = path_from(port, gid_index, peer),
        .path_mtu = port->active_mtu,
        .dest_qp_num = peer->qp_num,
        .rq_psn = peer->psn,
        .sq_psn = own_psn,
        .max_dest_rd_atomic = 16,
        .max_rd_atomic = 16,
        .min_rnr_timer = 12,
        .timeout = 17,
        .retry_cnt = 6, /* Soft-RoCE takes 7 for no limit */
        .rnr_retry = 7,
    };
}

int required_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
    return ar_qp_step_mask(type, state);
}

void move_qp_up(struct ibv_qp *qp, struct ibv_qp_attr attr, enum ibv_qp_state from,
                enum ibv_qp_state to)
{
    for (attr.qp_state = from + 1; attr.qp_state <= to; attr.qp_state++) {
        const int error = ibv_modify_qp(qp, &attr, required_mask(qp->qp_type, attr.qp_state));

        if (error)
            fail("cannot move a QP to state %d: %s", attr.qp_state, strerror(error));
    }
}
