/* Memory windows of both types, and invalidation. The target binds; the initiator uses. */
#include "harness/harness.h"

#define SIZE (64 * KIB)
#define START (8 * KIB)
#define LENGTH (32 * KIB)
#define WINDOW_OPS \
    (IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV)

/* The region itself grants peers nothing. */
static struct end *connect_for_windows(void)
{
    struct buffer *buffer = plain_buffer(SIZE);

    NEED(dev.limits.max_mw, "memory windows");
    register_buffer(buffer, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    return CONNECT(.buffer = buffer, .more_ops = WINDOW_OPS);
}

static struct ibv_mw_bind_info range_of(const struct buffer *buffer, unsigned access)
{
    return (struct ibv_mw_bind_info){buffer->mr, (uintptr_t)buffer->bytes + START, LENGTH, access};
}

/* Returns how the bind ended, with a refusal at once counted as a bind error. */
static enum ibv_wc_status try_bind(struct end *end, struct ibv_mw *mw, struct ibv_mw_bind_info info)
{
    struct ibv_mw_bind bind = {.wr_id = 5, .send_flags = IBV_SEND_SIGNALED, .bind_info = info};
    const uint32_t key = ibv_inc_rkey(mw->rkey);

    if (mw->type == IBV_MW_TYPE_1
            ? ibv_bind_mw(end->qp, mw, &bind)
            : post(end, REQUEST(BIND_MW, .id = 5, .mw = mw, .immediate = key, .bind = info)))
        return IBV_WC_MW_BIND_ERR;

    const struct ibv_wc wc = NEXT_WC(end->send_cq);
    CHECK(wc.wr_id == 5 && (wc.status || wc.opcode == IBV_WC_BIND_MW));
    if (mw->type == IBV_MW_TYPE_2 && wc.status == IBV_WC_SUCCESS)
        mw->rkey = key;
    return wc.status;
}

/* Both processes call it: the initiator aims at the start of the window from now on. */
static void bind_and_share(struct end *end, struct ibv_mw *mw, unsigned access)
{
    const struct ibv_mw_bind_info info = range_of(end->buffer, access);

    CHECK_OK(try_bind(end, mw, info));
    share(end, (struct remote){access & IBV_ACCESS_ZERO_BASED ? 0 : info.addr, end->buffer->seed,
                               mw->rkey});
}

static void use_window(struct end *end, size_t from)
{
    if (initiator()) {
        PERFORM(end, RDMA_WRITE, .local = from, .remote = 0, .length = LENGTH - 100);
        PERFORM(end, RDMA_READ, .local = SIZE - 100, .remote = LENGTH - 100, .length = 100);
        expect_from_peer(end, SIZE - 100, 100, START + LENGTH - 100);
    } else {
        expect_from_peer(end, START, LENGTH - 100, from);
    }
    MEET();
    VERIFY(end->buffer);
    MEET();
}

static void expect_closed(struct end *end, struct request request)
{
    MEET();
    if (initiator())
        AT(perform(end, &request, IBV_WC_REM_ACCESS_ERR));
    MEET();
    VERIFY(end->buffer);
}

static void check_bounds_and_rights(enum ibv_mw_type type)
{
    const struct request refused[] = {
        *REQUEST(RDMA_WRITE, .remote = (size_t)-1, .length = 8),
        *REQUEST(RDMA_WRITE, .remote = 1, .length = LENGTH),
        *REQUEST(ATOMIC_FETCH_AND_ADD, .compare_add = 1),
    };

    for (size_t i = 0; i < ar_countof(refused); i++) {
        struct end *end = connect_for_windows();

        bind_and_share(end, OWN(ibv_alloc_mw(dev.pd, type)),
                       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
        use_window(end, 1);
        expect_closed(end, refused[i]);
    }
}

PAIR(type_1_has_its_own_bounds_and_rights)
{
    check_bounds_and_rights(IBV_MW_TYPE_1);
}

PAIR(type_2_has_its_own_bounds_and_rights)
{
    check_bounds_and_rights(IBV_MW_TYPE_2);
}

PAIR(type_2_may_be_zero_based)
{
    struct end *end = connect_for_windows();

    bind_and_share(end, OWN(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2)),
                   REMOTE_ACCESS | IBV_ACCESS_ZERO_BASED);
    use_window(end, 1);
}

PAIR(rebinding_type_1_ends_the_old_key)
{
    struct end *end = connect_for_windows();
    struct ibv_mw *mw = OWN(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_1));

    bind_and_share(end, mw, REMOTE_ACCESS);
    use_window(end, 1);

    const uint32_t old_key = (uint32_t)end->peer.memory.rkey;
    bind_and_share(end, mw, REMOTE_ACCESS);
    use_window(end, 2);
    expect_closed(end, *REQUEST(RDMA_WRITE, .length = LENGTH, .rkey = old_key));
}

PAIR(binding_no_bytes_unbinds_type_1)
{
    struct end *end = connect_for_windows();
    struct ibv_mw *mw = OWN(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_1));

    bind_and_share(end, mw, REMOTE_ACCESS);
    use_window(end, 1);
    CHECK_EQ(try_destroy(end->buffer->mr), on_soft_roce() ? EINVAL : EBUSY);
    CHECK_OK(try_bind(end, mw, (struct ibv_mw_bind_info){.mr = end->buffer->mr}));
    expect_closed(end, *REQUEST(RDMA_WRITE, .length = LENGTH));
    DESTROY(end->buffer->mr);
}

PAIR(deallocation_closes_a_window)
{
    struct end *end = connect_for_windows();
    struct ibv_mw *mw = OWN(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2));

    bind_and_share(end, mw, REMOTE_ACCESS);
    use_window(end, 1);
    DESTROY(mw);
    expect_closed(end, *REQUEST(RDMA_WRITE, .length = LENGTH));
}

PAIR(local_invalidation_closes_type_2_for_a_new_bind)
{
    struct end *end = connect_for_windows();
    struct ibv_mw *mw = OWN(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2));

    for (size_t i = 0; i < 3; i++) {
        bind_and_share(end, mw, REMOTE_ACCESS);
        use_window(end, i);
        PERFORM(end, LOCAL_INV, .immediate = mw->rkey);
    }
    expect_closed(end, *REQUEST(RDMA_WRITE, .length = LENGTH));
}

PAIR(send_with_invalidate_closes_type_2)
{
    struct end *end = connect_for_windows();
    struct ibv_mw *mw = OWN(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2));

    POST_RECV(end, 1, 0, 100);
    bind_and_share(end, mw, REMOTE_ACCESS);
    use_window(end, 1);
    if (initiator()) {
        /* The write must not overtake the invalidation. */
        POST(end, SEND_WITH_INV, .id = 1, .length = 100, .immediate = end->peer.memory.rkey);
        POST(end, RDMA_WRITE, .id = 2, .length = LENGTH);
        EXPECT_WC(end->send_cq, 1, SUCCESS);
        EXPECT_WC(end->send_cq, 2, REM_ACCESS_ERR);
    } else {
        const struct ibv_wc wc = EXPECT_MESSAGE(end, 1, 0, 100, 0);

        CHECK_EQ(wc.wc_flags & (IBV_WC_WITH_INV | IBV_WC_WITH_IMM), IBV_WC_WITH_INV);
        CHECK_EQ(wc.invalidated_rkey, mw->rkey);
    }
}

PAIR(type_1_serves_every_qp_and_type_2_only_its_own)
{
    struct end *end = connect_for_windows();
    struct end *other = CONNECT(.buffer = end->buffer);

    bind_and_share(end, OWN(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_1)), REMOTE_ACCESS);
    other->peer.memory = end->peer.memory;
    use_window(other, 1);
    bind_and_share(end, OWN(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2)), REMOTE_ACCESS);
    other->peer.memory = end->peer.memory;
    use_window(end, 2);
    expect_closed(other, *REQUEST(RDMA_WRITE, .length = LENGTH));
}

PAIR(bad_binds)
{
    for (int i = 0; i < 12; i++) {
        const enum ibv_mw_type type = i % 2 ? IBV_MW_TYPE_2 : IBV_MW_TYPE_1;
        struct end *end = connect_for_windows();
        struct ibv_pd *pd = i / 2 == 0 ? OWN(ibv_alloc_pd(dev.context)) : dev.pd;
        struct ibv_mw *mw = OWN(ibv_alloc_mw(pd, type));

        note("fault %d on type %d", i / 2, type);
        if (i / 2 == 1)
            register_buffer(end->buffer, FULL_ACCESS);
        if (i / 2 == 2)
            register_buffer(end->buffer, IBV_ACCESS_MW_BIND);

        struct ibv_mw_bind_info info = range_of(end->buffer, IBV_ACCESS_REMOTE_WRITE);
        if (i / 2 == 3)
            info.length = SIZE - START + 1;
        if (i / 2 == 4)
            info.length = on_soft_roce() ? SIZE : UINT64_MAX - 100; /* it misses the overflow */
        if (i / 2 == 5 && type == IBV_MW_TYPE_1)
            info.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
        else if (i / 2 == 5)
            CHECK_OK(try_bind(end, mw, info));
        CHECK_EQ(try_bind(end, mw, info), IBV_WC_MW_BIND_ERR);
    }
}

PAIR(only_type_2_windows_can_be_invalidated)
{
    struct end *end = connect_for_windows();
    struct ibv_mw *mw = OWN(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_1));

    CHECK_REFUSED(ibv_alloc_mw(dev.pd, 3), EINVAL);
    POST_RECV(end, 1, 0, 0);
    bind_and_share(end, mw, REMOTE_ACCESS);
    if (initiator()) {
        POST(end, SEND_WITH_INV, .immediate = end->peer.memory.rkey);
        CHECK(NEXT_WC(end->send_cq).status != IBV_WC_SUCCESS);
    }
    reconnect(end);
    POST(end, LOCAL_INV, .immediate = end->buffer->mr->lkey);
    CHECK(NEXT_WC(end->send_cq).status != IBV_WC_SUCCESS);
    reconnect(end);
    use_window(end, 1);
}

static bool read_goes_mapped(struct end *end)
{
    const uint64_t before = counter("mapped_requests");

    PERFORM(end, RDMA_READ, .length = LENGTH);
    return counter("mapped_requests") > before;
}

/* The initiator copies these itself, so it has to make the checks that the target would. */
PAIR(reads_of_shared_memory_are_mapped_and_checked)
{
    only_local_link();
    if (way_counter() && !setting_is("WAY", "mapped"))
        skip("the case is about another way");
    for (int mistake = 0; mistake < 4; mistake++) {
        uint8_t *pages =
            mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

        CHECK(pages != MAP_FAILED);

        struct buffer *buffer = buffer_over(pages, SIZE, 0);

        register_buffer(buffer, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);

        struct end *end = CONNECT(.buffer = buffer, .more_ops = WINDOW_OPS);
        struct end *other = CONNECT(.buffer = buffer);
        struct ibv_mw *mw = OWN(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2));

        bind_and_share(end, mw, IBV_ACCESS_REMOTE_READ | (mistake % 2 ? IBV_ACCESS_ZERO_BASED : 0));
        other->peer.memory = end->peer.memory;
        if (initiator()) {
            AWAIT(read_goes_mapped(end));
            expect_from_peer(end, 0, LENGTH, START);
        }
        MEET();
        if (mistake == 0)
            PERFORM(end, LOCAL_INV, .immediate = mw->rkey);
        expect_closed(mistake == 1 ? other : end, *REQUEST(RDMA_READ, .local = 8, .length = LENGTH,
                                                           .remote = mistake == 2   ? 1
                                                                     : mistake == 3 ? (size_t)-1
                                                                                    : 0));
    }
}

PAIR(window_key_is_no_local_key)
{
    struct end *end = connect_for_windows();
    struct ibv_mw *mw = OWN(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_1));

    bind_and_share(end, mw, REMOTE_ACCESS);
    PERFORM_FAILS(end, LOC_PROT_ERR, RDMA_WRITE, .local = START, .length = 8, .lkey = mw->rkey);
}

SOLO(only_the_qp_that_bound_a_window_invalidates_it)
{
    struct buffer *buffer = plain_buffer(SIZE);

    only_anyrdma();
    register_buffer(buffer, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    struct end *binder = NEW_END(.buffer = buffer, .more_ops = WINDOW_OPS);
    struct end *other = NEW_END(.buffer = buffer, .more_ops = WINDOW_OPS);
    struct ibv_mw *mw = OWN(ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2));

    join_ends(binder, binder);
    join_ends(other, other);
    CHECK_OK(try_bind(binder, mw, range_of(buffer, REMOTE_ACCESS)));
    POST(other, LOCAL_INV, .immediate = mw->rkey);
    CHECK(NEXT_WC(other->send_cq).status != IBV_WC_SUCCESS);
    PERFORM(binder, LOCAL_INV, .immediate = mw->rkey);
}
