#include "end.h"

#include "harness.h"

struct ibv_cq *new_cq(uint32_t depth, struct ibv_comp_channel *channel)
{
    struct ibv_cq_init_attr_ex attr = {
        .cqe = depth,
        .cq_context = &dev,
        .channel = channel,
        .wc_flags = IBV_WC_STANDARD_FLAGS,
    };

    if (dev.queue_pd != dev.pd) {
        attr.comp_mask = IBV_CQ_INIT_ATTR_MASK_PD;
        attr.parent_domain = dev.queue_pd;
    } else if (!dev.extended) {
        return OWN(ibv_create_cq(dev.context, (int)depth, NULL, channel, 0));
    }
    return ibv_cq_ex_to_cq(OWN(ibv_create_cq_ex(dev.context, &attr)));
}

struct ibv_srq *new_srq(uint32_t depth)
{
    struct ibv_srq_init_attr attr = {.attr = {.max_wr = depth, .max_sge = MAX_SGE}};

    NEED(dev.limits.max_srq, "shared receive queues");
    return OWN(ibv_create_srq(dev.queue_pd, &attr));
}

static uint64_t basic_ops(enum ibv_qp_type type)
{
    const uint64_t ud = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    const uint64_t uc = ud | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    const uint64_t rc = uc | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                        IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

    if (type == IBV_QPT_UD)
        return ud;
    return type == IBV_QPT_UC ? uc : rc;
}

static void create_qp(struct end *end)
{
    const struct end_options *options = &end->options;
    struct ibv_qp_init_attr_ex attr = {
        .qp_context = end,
        .send_cq = end->send_cq,
        .recv_cq = end->recv_cq,
        .srq = options->srq,
        .cap = {options->depth, options->depth, options->sge, options->sge, MAX_INLINE},
        .qp_type = options->type,
        .sq_sig_all = options->signal_all,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = dev.queue_pd,
        .create_flags = options->create_flags,
    };

    if (options->create_flags)
        attr.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
    if (options->type == IBV_QPT_XRC_RECV) {
        attr = (struct ibv_qp_init_attr_ex){.qp_context = end,
                                            .qp_type = options->type,
                                            .comp_mask = IBV_QP_INIT_ATTR_XRCD,
                                            .xrcd = options->xrcd};
    } else if (dev.extended) {
        attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        attr.send_ops_flags = basic_ops(options->type) | options->more_ops;
    }
    if (options->type == IBV_QPT_XRC_SEND) {
        attr.recv_cq = NULL;
        attr.cap.max_recv_wr = attr.cap.max_recv_sge = 0;
    }
    end->qp = ibv_create_qp_ex(dev.context, &attr);
    NEED(end->qp || errno != EOPNOTSUPP, "QPs of this kind");
    OWN(end->qp);
    /* Soft-RoCE rounds the sizes up without saying so at creation. */
    end->cap = on_soft_roce() ? query_qp(end->qp, IBV_QP_CAP).cap : attr.cap;
    if (attr.send_ops_flags) {
        end->qp_ex = ibv_qp_to_qp_ex(end->qp);
        CHECK(end->qp_ex);
    }
}

struct end *new_end(struct end_options options)
{
    struct end *end = OWN(calloc(1, sizeof(*end)));

    options.type = options.type ?: IBV_QPT_RC;
    options.depth = options.depth ?: DEPTH;
    options.sge = options.sge ?: MAX_SGE;
    end->options = options;
    end->header = options.type == IBV_QPT_UD ? GRH_SIZE : 0;
    end->buffer = options.buffer ?: new_buffer(options.size ?: 64 * KIB);
    /* The device may round the depth of the queues up. */
    end->send_cq = options.send_cq ?: new_cq(4 * options.depth, options.channel);
    end->recv_cq = options.recv_cq ?: new_cq(4 * options.depth, options.channel);
    create_qp(end);
    end->self = (struct address){
        .gid = dev.gid,
        .lid = dev.port.lid,
        .qp_num = end->qp->qp_num,
        .psn = 0xfffff0 + (uint32_t)rank, /* so that it soon wraps */
        .memory = remote_of(end->buffer),
    };
    return end;
}

struct ibv_ah_attr path_to(const struct address *address)
{
    return path_from(&dev.port, dev.gid_index, address);
}

static struct ibv_qp_attr attr_of(const struct end *end)
{
    const struct end_options *options = &end->options;
    struct ibv_qp_attr attr = usual_qp_attr(&dev.port, dev.gid_index, end->self.psn, &end->peer);

    attr.qp_access_flags = (attr.qp_access_flags | options->more_access) & ~options->denied_access;
    /* Off the local link, a peer that waits for a core looks like one that does not answer. */
    if (options->impatient)
        attr.timeout = dev.is_local ? 8 : 15;
    if (options->one_rnr_retry)
        attr.rnr_retry = 1;
    return attr;
}

int transition(const struct end *end, enum ibv_qp_state state, struct ibv_qp_attr *attr)
{
    *attr = attr_of(end);
    attr->qp_state = state;
    return required_mask(end->options.type, state);
}

void advance(struct end *end, enum ibv_qp_state state)
{
    const enum ibv_qp_state from = state_of(end);
    struct ibv_qp_attr attr = attr_of(end);

    move_qp_up(end->qp, attr, from, state);
    if (from < state && state == IBV_QPS_RTS && end->options.type == IBV_QPT_UD)
        end->ah = OWN(ibv_create_ah(dev.pd, &attr.ah_attr));
}

void swap_addresses(struct end *end)
{
    exchange(&end->self, &end->peer, sizeof(end->self));
}

struct end *connect_end(struct end *end)
{
    swap_addresses(end);
    advance(end, IBV_QPS_RTS);
    MEET();
    return end;
}

void join_ends(struct end *one, struct end *other)
{
    one->peer = other->self;
    other->peer = one->self;
    advance(one, IBV_QPS_RTS);
    advance(other, IBV_QPS_RTS);
}

void reconnect(struct end *end)
{
    MEET();
    CHECK_OK(set_state(end, IBV_QPS_RESET));
    /* Packets of the old connection must not fit the new one. */
    end->self.psn = (end->self.psn + 0x123457) & 0xffffff;
    connect_end(end);
}

void share(struct end *end, struct remote memory)
{
    end->self.memory = memory;
    end->peer.memory = exchange_remote(memory);
}

int set_state(struct end *end, enum ibv_qp_state state)
{
    return ibv_modify_qp(end->qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE);
}

struct ibv_qp_attr query_qp(struct ibv_qp *qp, int mask)
{
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;

    CHECK_OK(ibv_query_qp(qp, &attr, mask, &init));
    return attr;
}

enum ibv_qp_state state_of(const struct end *end)
{
    return query_qp(end->qp, IBV_QP_STATE).qp_state;
}
