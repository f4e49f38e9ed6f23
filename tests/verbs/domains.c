/* Parent domains, thread domains, and the program's own allocators. */
#include "harness/harness.h"

static void bounce(struct end *end, size_t times)
{
    for (size_t i = 0; i < times; i++) {
        POST_RECV(end, i, KIB, 64);
        POST(end, SEND, .id = i, .local = i % 100, .length = 64);
        EXPECT_MESSAGE(end, i, KIB, 64, i % 100);
        EXPECT_WC(end->send_cq, i, SUCCESS);
    }
}

static bool bounces_without_a_lock(struct end *end)
{
    const uint64_t before = counter("locked_entries");

    bounce(end, 100);
    return counter("locked_entries") == before;
}

SOLO(thread_domain_takes_no_lock)
{
    only_local_link();
    use_thread_domain();
    for (int with_srq = 0; with_srq < 2; with_srq++) {
        struct end *end = NEW_END(.srq = with_srq ? new_srq(4) : NULL);

        join_ends(end, end);
        /* Except when the device's own thread steps in, as it does on a busy machine. */
        AWAIT(bounces_without_a_lock(end));
    }
}

PAIR(keys_work_across_a_pd_and_its_parent_domain)
{
    struct buffer *buffer = plain_buffer(64 * KIB);

    use_thread_domain();
    buffer->mr = OWN(ibv_reg_mr(dev.queue_pd, buffer->bytes, buffer->size, FULL_ACCESS));
    struct ibv_cq *send_cq = new_cq(DEPTH, NULL);
    struct ibv_cq *recv_cq = new_cq(DEPTH, NULL);
    use_locks();

    struct end *end = CONNECT(.buffer = buffer, .send_cq = send_cq, .recv_cq = recv_cq);
    PERFORM(end, RDMA_WRITE, .remote = 20000, .length = 9000);
    expect_from_peer(end, 20000, 9000, 0);
    CHECK_ALIVE(end);
}

SOLO(refusals)
{
    use_thread_domain();
    struct ibv_td *td = OWN(ibv_alloc_td(dev.context, &(struct ibv_td_init_attr){0}));
    struct ibv_parent_domain_init_attr attr = {.pd = OWN(ibv_alloc_pd(dev.context)), .td = td};
    struct ibv_pd *parent = OWN(ibv_alloc_parent_domain(dev.context, &attr));
    struct ibv_cq_init_attr_ex cq = {
        .cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = dev.pd};

    CHECK_EQ(try_destroy(td), EBUSY);
    CHECK_EQ(try_destroy(attr.pd), EBUSY);
    CHECK_REFUSED(ibv_create_cq_ex(dev.context, &cq), EINVAL);
    cq.parent_domain = parent;
    OWN(ibv_create_cq_ex(dev.context, &cq));
    CHECK_EQ(try_destroy(parent), EBUSY);
    CHECK_REFUSED(ibv_alloc_td(dev.context, &(struct ibv_td_init_attr){1}), EINVAL);
    attr.comp_mask = 1 << 9;
    CHECK_REFUSED(ibv_alloc_parent_domain(dev.context, &attr), EINVAL);
    attr = (struct ibv_parent_domain_init_attr){.td = td};
    CHECK_REFUSED(ibv_alloc_parent_domain(dev.context, &attr), EINVAL);
}

struct allocator {
    enum {
        GIVE,
        DECLINE,
        FAIL_ALL
    } mood;
    int asked;
    int held;
};

static void *allocate(struct ibv_pd *pd, void *context, size_t size, size_t alignment,
                      uint64_t resource)
{
    struct allocator *allocator = context;

    (void)resource;
    CHECK(pd == dev.queue_pd && size && alignment && !(alignment & (alignment - 1)));
    allocator->asked++;
    if (allocator->mood != GIVE)
        return allocator->mood == DECLINE ? IBV_ALLOCATOR_USE_DEFAULT : NULL;
    allocator->held++;
    size = ar_align_up(size, alignment);
    return memset(aligned_alloc(alignment, size), 0, size);
}

static void release(struct ibv_pd *pd, void *context, void *memory, uint64_t resource)
{
    struct allocator *allocator = context;

    (void)resource;
    CHECK(pd == dev.queue_pd);
    allocator->held--;
    free(memory);
}

SOLO(allocator_may_give_decline_or_fail)
{
    static struct allocator allocator;
    struct ibv_parent_domain_init_attr attr = {
        .pd = dev.pd,
        .comp_mask =
            IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
        .alloc = allocate,
        .free = release,
        .pd_context = &allocator,
    };

    dev.queue_pd = ibv_alloc_parent_domain(dev.context, &attr);
    NEED(dev.queue_pd, "parent domains");
    OWN(dev.queue_pd);
    for (allocator.mood = GIVE; allocator.mood <= DECLINE; allocator.mood++) {
        struct end *end = NEW_END(.srq = new_srq(4));

        CHECK(allocator.asked >= 4);
        join_ends(end, end);
        bounce(end, 100);
        DESTROY(end->qp);
        DESTROY(end->options.srq);
        DESTROY(end->send_cq);
        DESTROY(end->recv_cq);
        CHECK_EQ(allocator.held, 0);
        allocator.asked = 0;
    }
    CHECK_REFUSED(ibv_create_srq(dev.queue_pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}}),
                  ENOMEM);
}
