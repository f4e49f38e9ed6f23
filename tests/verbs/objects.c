/* Creating and destroying objects: sizes, flags, owners, and what is still in use. */
#include <limits.h>

#include "harness/harness.h"

static struct ibv_qp_init_attr_ex small_qp(void)
{
    struct ibv_cq *cq = new_cq(4, NULL);

    return (struct ibv_qp_init_attr_ex){.send_cq = cq,
                                        .recv_cq = cq,
                                        .cap = {1, 1, 1, 1, 0},
                                        .qp_type = IBV_QPT_RC,
                                        .comp_mask = IBV_QP_INIT_ATTR_PD,
                                        .pd = dev.pd};
}

#define REFUSE_QP(field, value, error)                              \
    do {                                                            \
        struct ibv_qp_init_attr_ex attr = small_qp();               \
        attr.field = value;                                         \
        CHECK_REFUSED(ibv_create_qp_ex(dev.context, &attr), error); \
    } while (0)

#define REFUSE_CQ(error, ...) \
    CHECK_REFUSED(ibv_create_cq_ex(dev.context, &(struct ibv_cq_init_attr_ex){__VA_ARGS__}), error)
#define REFUSE_SRQ(...)                                                                       \
    CHECK_REFUSED(ibv_create_srq(dev.pd, &(struct ibv_srq_init_attr){.attr = {__VA_ARGS__}}), \
                  EINVAL)

SOLO(objects_in_use_are_busy_and_still_work)
{
    struct ibv_comp_channel *channel = OWN(ibv_create_comp_channel(dev.context));
    struct end *end = NEW_END(.channel = channel, .srq = new_srq(4));

    CHECK_EQ(try_destroy(dev.pd), EBUSY);
    CHECK_EQ(try_destroy(end->send_cq), EBUSY);
    CHECK_EQ(try_destroy(end->recv_cq), EBUSY);
    CHECK_EQ(try_destroy(end->options.srq), EBUSY);
    CHECK_EQ(try_destroy(channel), EBUSY);
    join_ends(end, end);
    POST_RECV(end, 1, 100, 8);
    PERFORM(end, SEND, .length = 8);
    EXPECT_MESSAGE(end, 1, 100, 8, 0);
}

static void expect_pd_held_by(void *object)
{
    CHECK_EQ(try_destroy(dev.pd), EBUSY);
    DESTROY(object);
    DESTROY(dev.pd);
    dev.queue_pd = dev.pd = OWN(ibv_alloc_pd(dev.context));
}

SOLO(each_kind_of_object_holds_its_pd)
{
    struct ibv_ah_attr path = path_to(&(struct address){.gid = dev.gid, .lid = dev.port.lid});

    dev.queue_pd = dev.pd = OWN(ibv_alloc_pd(dev.context));
    expect_pd_held_by(new_buffer(8)->mr);
    expect_pd_held_by(new_srq(1));
    expect_pd_held_by(OWN(ibv_create_ah(dev.pd, &path)));
    expect_pd_held_by(OWN(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_1)));

    struct ibv_qp_init_attr_ex attr = small_qp();
    expect_pd_held_by(OWN(ibv_create_qp_ex(dev.context, &attr)));
}

SOLO(qp_sizes_past_the_limits)
{
    REFUSE_QP(cap.max_send_wr, dev.limits.max_qp_wr + 1, EINVAL);
    REFUSE_QP(cap.max_recv_wr, dev.limits.max_qp_wr + 1, EINVAL);
    REFUSE_QP(cap.max_send_sge, dev.limits.max_sge + 1, EINVAL);
    REFUSE_QP(cap.max_recv_sge, dev.limits.max_sge + 1, EINVAL);
    REFUSE_QP(cap.max_send_wr, UINT32_MAX, EINVAL);
    REFUSE_QP(cap.max_recv_sge, UINT32_MAX, EINVAL);
    REFUSE_QP(cap.max_inline_data, UINT32_MAX, EINVAL);
}

SOLO(qp_of_the_largest_and_the_smallest_size)
{
    const uint32_t depth = (uint32_t)dev.limits.max_qp_wr;
    const uint32_t sge = (uint32_t)dev.limits.max_sge;
    const struct ibv_qp_cap caps[] = {{depth, depth, 1, 1, 0}, {1, 1, sge, sge, 256}, {0}};

    for (size_t i = dev.is_anyrdma ? 0 : 1; i < ar_countof(caps); i++) {
        struct ibv_qp_init_attr_ex attr = small_qp();

        attr.cap = caps[i];
        OWN(ibv_create_qp_ex(dev.context, &attr));
        CHECK(attr.cap.max_send_wr >= caps[i].max_send_wr && attr.cap.max_send_wr <= depth);
        CHECK(attr.cap.max_recv_wr >= caps[i].max_recv_wr && attr.cap.max_recv_wr <= depth);
        CHECK(attr.cap.max_send_sge >= caps[i].max_send_sge);
        CHECK(attr.cap.max_recv_sge >= caps[i].max_recv_sge);
        CHECK(attr.cap.max_inline_data >= caps[i].max_inline_data);
    }
}

SOLO(qp_with_missing_or_unknown_parts)
{
    REFUSE_QP(comp_mask, IBV_QP_INIT_ATTR_PD | 1 << 20, EINVAL);
    REFUSE_QP(send_cq, NULL, EINVAL);
    REFUSE_QP(recv_cq, NULL, EINVAL);
    REFUSE_QP(comp_mask, 0, EINVAL);
    REFUSE_QP(qp_type, 77, EINVAL);
}

SOLO(cq_sizes_and_vectors)
{
    const int vectors = dev.context->num_comp_vectors;

    CHECK_REFUSED(ibv_create_cq(dev.context, 0, NULL, NULL, 0), EINVAL);
    CHECK_REFUSED(ibv_create_cq(dev.context, -1, NULL, NULL, 0), EINVAL);
    CHECK_REFUSED(ibv_create_cq(dev.context, INT_MAX, NULL, NULL, 0), EINVAL);
    CHECK_REFUSED(ibv_create_cq(dev.context, dev.limits.max_cqe + 1, NULL, NULL, 0), EINVAL);
    CHECK_REFUSED(ibv_create_cq(dev.context, 1, NULL, NULL, vectors), EINVAL);
    CHECK_REFUSED(ibv_create_cq(dev.context, 1, NULL, NULL, -1), EINVAL);
    CHECK(OWN(ibv_create_cq(dev.context, dev.limits.max_cqe, NULL, NULL, vectors - 1))->cqe >=
          dev.limits.max_cqe);
    REFUSE_CQ(EOPNOTSUPP, .cqe = 1, .wc_flags = 1 << 30);
}

SOLO(cq_with_unknown_flags)
{
    REFUSE_CQ(EINVAL, .cqe = 1, .comp_mask = 1 << 20);
    REFUSE_CQ(EOPNOTSUPP, .cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = 1 << 20);
}

SOLO(srq_sizes)
{
    struct ibv_srq_init_attr largest = {.attr = {(uint32_t)dev.limits.max_srq_wr, 1, 0}};

    REFUSE_SRQ(.max_wr = 0, .max_sge = 1);
    REFUSE_SRQ(.max_wr = dev.limits.max_srq_wr + 1, .max_sge = 1);
    REFUSE_SRQ(.max_wr = UINT32_MAX, .max_sge = 1);
    REFUSE_SRQ(.max_wr = 1, .max_sge = dev.limits.max_srq_sge + 1);
    OWN(ibv_create_srq(dev.pd, &largest));
    CHECK(largest.attr.max_wr >= (uint32_t)dev.limits.max_srq_wr);
}

SOLO(address_handles_with_a_bad_port_or_gid_index)
{
    struct ibv_ah_attr path = path_to(&(struct address){.gid = dev.gid, .lid = dev.port.lid});

    path.port_num = 0;
    CHECK_REFUSED(ibv_create_ah(dev.pd, &path), EINVAL);
    path.port_num = dev.limits.phys_port_cnt + 1;
    CHECK_REFUSED(ibv_create_ah(dev.pd, &path), EINVAL);
    path.port_num = PORT;
    path.is_global = 1;
    path.grh.dgid = dev.gid;
    path.grh.sgid_index = 255;
    CHECK(!ibv_create_ah(dev.pd, &path));
}

SOLO(objects_of_different_contexts_do_not_mix)
{
    /* On a kernel's device the outcome depends on which handle numbers happen to coincide. */
    only_anyrdma();
    struct ibv_context *other = open_context();
    struct ibv_pd *pd = OWN(ibv_alloc_pd(other));
    struct ibv_cq *cq = OWN(ibv_create_cq(other, 4, NULL, NULL, 0));
    struct ibv_srq *srq = OWN(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}}));
    struct ibv_td *td = OWN(ibv_alloc_td(other, &(struct ibv_td_init_attr){0}));
    struct ibv_dm *dm = OWN(ibv_alloc_dm(other, &(struct ibv_alloc_dm_attr){.length = 64}));
    struct ibv_parent_domain_init_attr parents[] = {{.pd = pd}, {.pd = dev.pd, .td = td}};

    REFUSE_QP(send_cq, cq, EINVAL);
    REFUSE_QP(recv_cq, cq, EINVAL);
    REFUSE_QP(srq, srq, EINVAL);
    REFUSE_CQ(EINVAL, .cqe = 1, .channel = OWN(ibv_create_comp_channel(other)));
    CHECK_REFUSED(ibv_alloc_parent_domain(dev.context, &parents[0]), EINVAL);
    CHECK_REFUSED(ibv_alloc_parent_domain(dev.context, &parents[1]), EINVAL);
    CHECK_REFUSED(ibv_reg_dm_mr(dev.pd, dm, 0, 64, IBV_ACCESS_ZERO_BASED), EINVAL);
    CHECK(ibv_rereg_mr(new_buffer(8)->mr, IBV_REREG_MR_CHANGE_PD, pd, NULL, 0, 0));
}

SOLO(what_a_software_device_lacks_is_not_supported)
{
    struct ibv_wq_init_attr wq = {.max_wr = 1, .max_sge = 1, .pd = dev.pd, .cq = new_cq(1, NULL)};
    struct ibv_flow_attr flow = {.size = sizeof(flow), .port = PORT};

    only_anyrdma();
    REFUSE_QP(qp_type, IBV_QPT_RAW_PACKET, EOPNOTSUPP);
    CHECK_REFUSED(ibv_create_wq(dev.context, &wq), EOPNOTSUPP);
    CHECK_REFUSED(ibv_create_flow(NEW_END(.type = IBV_QPT_UD)->qp, &flow), EOPNOTSUPP);
    CHECK_REFUSED(ibv_create_counters(dev.context, &(struct ibv_counters_init_attr){0}),
                  EOPNOTSUPP);
    CHECK_REFUSED(ibv_reg_dmabuf_mr(dev.pd, 0, 8, 0, 0, 0), EOPNOTSUPP);
    CHECK_REFUSED(ibv_import_device(dup(dev.context->cmd_fd)), EOPNOTSUPP);
    CHECK_REFUSED(ibv_import_pd(dev.context, dev.pd->handle), EOPNOTSUPP);
}

PAIR(closing_a_context_ends_its_connections)
{
    const struct device first = dev;

    open_device();
    use_locks();
    struct end *end = CONNECT(.impatient = true);
    warm_up(end);
    if (target()) {
        DESTROY(dev.context);
        MEET();
        MEET();
        VERIFY(end->buffer);
        /* The other context is unharmed; what the closed one held is gone. */
        OWN(ibv_alloc_pd(first.context));
        MEET();
        await_death();
    }
    MEET();
    PERFORM_FAILS(end, RETRY_EXC_ERR, RDMA_WRITE, .length = 32 * KIB);
    MEET();
    MEET();
    kill_peer();
}
