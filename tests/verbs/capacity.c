/* Each limit that the device reports can be reached, and no more. */
#include "harness/harness.h"

static struct ibv_cq *cq;
static uint8_t byte;

/* `existing` objects of the kind were made before. */
static void fill(int limit, int existing, void *(*create)(void), enum kind kind)
{
    const size_t count = (size_t)(limit - existing);
    void **objects = OWN(calloc(count, sizeof(*objects)));

    only_anyrdma();
    for (size_t i = 0; i < count; i++) {
        objects[i] = create();
        if (!objects[i])
            FAIL("object %zu of %zu was refused", i, count);
    }
    CHECK_REFUSED(create(), ENOMEM);
    DESTROY(own(kind, objects[0], "the first"));
    DESTROY(own(kind, create(), "one more in its place"));
    for (size_t i = 1; i < count; i++)
        DESTROY(own(kind, objects[i], "one of the rest"));
}

static void *create_pd(void)
{
    return ibv_alloc_pd(dev.context);
}

static void *create_cq(void)
{
    return ibv_create_cq(dev.context, 1, NULL, NULL, 0);
}

static void *create_qp(void)
{
    struct ibv_qp_init_attr attr = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};

    return ibv_create_qp(dev.pd, &attr);
}

static void *create_srq(void)
{
    return ibv_create_srq(dev.pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}});
}

static void *create_mr(void)
{
    return ibv_reg_mr(dev.pd, &byte, 1, IBV_ACCESS_LOCAL_WRITE);
}

static void *create_mw(void)
{
    return ibv_alloc_mw(dev.pd, IBV_MW_TYPE_2);
}

static void *create_ah(void)
{
    struct ibv_ah_attr path = path_to(&(struct address){.gid = dev.gid, .lid = dev.port.lid});

    return ibv_create_ah(dev.pd, &path);
}

#define FILL(object, existing, kind)                                    \
    SOLO(max_##object)                                                  \
    {                                                                   \
        cq = new_cq(1, NULL);                                           \
        fill(dev.limits.max_##object, existing, create_##object, kind); \
    }

FILL(pd, 1 + (dev.queue_pd != dev.pd), KIND_PD)
FILL(cq, 1, KIND_CQ)
FILL(qp, 0, KIND_QP)
FILL(srq, 0, KIND_SRQ)
FILL(mr, 0, KIND_MR)
FILL(mw, 0, KIND_MW)
FILL(ah, 0, KIND_AH)

SOLO(max_dm_size)
{
    struct ibv_alloc_dm_attr all = {.length = dev.attr.max_dm_size};

    NEED(all.length, "device memory");
    struct ibv_dm *dm = OWN(ibv_alloc_dm(dev.context, &all));
    CHECK_OK(ibv_memcpy_to_dm(dm, all.length - 4, "last", 4));
    CHECK_REFUSED(ibv_alloc_dm(dev.context, &(struct ibv_alloc_dm_attr){.length = 1}), ENOMEM);
    DESTROY(dm);
    OWN(ibv_alloc_dm(dev.context, &all));
}

SOLO(max_mr_size)
{
    const unsigned access = IBV_ACCESS_ON_DEMAND;

    only_anyrdma();
    OWN(ibv_reg_mr(dev.pd, NULL, dev.limits.max_mr_size, access));
    if (dev.limits.max_mr_size < SIZE_MAX - 1)
        CHECK_REFUSED(ibv_reg_mr(dev.pd, NULL, dev.limits.max_mr_size + 1, access), EINVAL);
}

static int change_group(struct ibv_qp *qp, int number, bool attach)
{
    const union ibv_gid group = {.raw = {0xff, 0x0e, 1, [12] = getpid() >> 8 & 0xff,
                                         getpid() & 0xff, number >> 8, number & 0xff}};

    return attach ? ibv_attach_mcast(qp, &group, 0xc001) : ibv_detach_mcast(qp, &group, 0xc001);
}

SOLO(max_mcast_grp)
{
    only_local_link();
    struct ibv_qp *qp = NEW_END(.type = IBV_QPT_UD)->qp;

    for (int i = 0; i < dev.limits.max_mcast_grp; i++)
        CHECK_OK(change_group(qp, i, true));
    CHECK_EQ(change_group(qp, dev.limits.max_mcast_grp, true), ENOMEM);
    for (int i = 0; i < dev.limits.max_mcast_grp; i++)
        CHECK_OK(change_group(qp, i, false));
}

PAIR(max_qp_wr_and_max_srq_wr)
{
    only_anyrdma();
    const size_t depth = (size_t)dev.limits.max_qp_wr;
    const size_t receives = (size_t)dev.limits.max_srq_wr;
    struct end *end =
        CONNECT(.depth = (uint32_t)depth, .srq = new_srq((uint32_t)receives), .size = 8 * depth);

    for (size_t i = 0; i < receives; i++)
        POST_RECV(end, i, 8 * (i % depth), 8);
    CHECK_EQ(post_recv(end, 0, 0, 8), ENOMEM);
    MEET();
    for (size_t i = 0; initiator() && i < depth; i++)
        POST(end, SEND, .id = i, .local = i, .length = 8);
    for (size_t i = 0; i < ar_min(depth, receives); i++) {
        if (target())
            EXPECT_MESSAGE(end, i, 8 * i, 8, i);
        else if (i == 0)
            CHECK_EQ(post(end, REQUEST(SEND, .length = 8)), ENOMEM);
        if (initiator())
            EXPECT_WC(end->send_cq, i, SUCCESS);
    }
}
