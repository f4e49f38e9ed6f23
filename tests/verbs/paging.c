/* On-demand paging: regions that follow the address space, in which a fault is a completion. */
#include "harness/harness.h"

#define SIZE (256 * KIB)
#define ON_DEMAND (FULL_ACCESS | IBV_ACCESS_ON_DEMAND)

static struct end *connect_on_demand(bool implicit)
{
    const uint64_t needed = IBV_ODP_SUPPORT | (implicit ? IBV_ODP_SUPPORT_IMPLICIT : 0);
    struct buffer *buffer = plain_buffer(SIZE);

    NEED((dev.attr.odp_caps.general_caps & needed) == needed, "on-demand paging");
    if (implicit)
        buffer->mr = OWN(ibv_reg_mr(dev.pd, NULL, SIZE_MAX, ON_DEMAND));
    else
        register_buffer(buffer, ON_DEMAND);
    return CONNECT(.buffer = buffer);
}

static void replace_pages(struct buffer *buffer, size_t offset, size_t length, int protection)
{
    uint8_t *pages = buffer->bytes + offset;

    CHECK(mmap(pages, length, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages);
    memset(buffer->shadow + offset, 0, length);
}

static void use_every_operation(bool implicit)
{
    struct end *end = connect_on_demand(implicit);

    /* The second time, the pages under the region are new and untouched. */
    for (size_t length = 70000; length; length /= 1000) {
        if (initiator()) {
            PERFORM(end, RDMA_WRITE, .remote = SIZE / 2 + 9, .length = length);
            PERFORM(end, RDMA_READ, .local = SIZE / 2, .remote = 5, .length = length);
            PERFORM(end, ATOMIC_FETCH_AND_ADD, .local = SIZE - 8, .remote = SIZE - 8);
            PERFORM(end, SEND, .local = 1, .length = length / 2);
            expect_from_peer(end, SIZE / 2, length, 5);
            expect_word(end->buffer, SIZE - 8, exchange_number(0));
        } else {
            POST_RECV(end, 1, 210000, length / 2);
            EXPECT_MESSAGE(end, 1, 210000, length / 2, 1);
            expect_from_peer(end, SIZE / 2 + 9, length, 0);
            exchange_number(load_word(end->buffer, SIZE - 8));
        }
        VERIFY(end->buffer);
        replace_pages(end->buffer, SIZE / 2, SIZE / 2, PROT_READ | PROT_WRITE);
        MEET();
    }
}

PAIR(explicit_region_follows_new_pages)
{
    use_every_operation(false);
}

SOLO(an_implicit_region_cannot_promise_huge_pages)
{
    NEED(dev.attr.odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT, "on-demand paging");
    CHECK_REFUSED(ibv_reg_mr(dev.pd, NULL, SIZE_MAX, ON_DEMAND | IBV_ACCESS_HUGETLB), EINVAL);
}

PAIR(implicit_region_follows_new_pages)
{
    use_every_operation(true);
}

PAIR(missing_pages_fail_the_request_not_the_process)
{
    static const struct {
        enum ibv_wr_opcode opcode;
        bool hole_at_target;
        enum ibv_wc_status status;
    } faults[] = {
        {IBV_WR_RDMA_WRITE, true, IBV_WC_REM_ACCESS_ERR},
        {IBV_WR_RDMA_READ, true, IBV_WC_REM_ACCESS_ERR},
        {IBV_WR_ATOMIC_FETCH_AND_ADD, true, IBV_WC_REM_ACCESS_ERR},
        {IBV_WR_SEND, true, IBV_WC_REM_OP_ERR},
        {IBV_WR_RDMA_WRITE, false, IBV_WC_LOC_PROT_ERR},
        {IBV_WR_RDMA_READ, false, IBV_WC_LOC_PROT_ERR},
        {IBV_WR_ATOMIC_FETCH_AND_ADD, false, IBV_WC_LOC_PROT_ERR},
        {IBV_WR_SEND, false, IBV_WC_LOC_PROT_ERR},
    };
    struct end *end = connect_on_demand(false);

    for (size_t i = 0; i < 2 * ar_countof(faults); i++) {
        const bool has_hole = faults[i / 2].hole_at_target == target();
        const struct request request = {.opcode = faults[i / 2].opcode,
                                        .length = i % 2 ? SIZE / 2 : 8};

        note("row %zu, %zu bytes", i / 2, request.length);
        replace_pages(end->buffer, 0, SIZE, has_hole ? PROT_NONE : PROT_READ | PROT_WRITE);
        if (target())
            POST_RECV(end, 1, 0, SIZE);
        MEET();
        if (initiator())
            AT(perform(end, &request, faults[i / 2].status));
        reconnect(end);
    }
    replace_pages(end->buffer, 0, SIZE, PROT_READ | PROT_WRITE);
    CHECK_ALIVE(end);
}

PAIR(half_gathered_send_does_not_disturb_another_qp)
{
    struct end *end = connect_on_demand(false);
    struct end *other = CONNECT(.send_cq = end->send_cq, .recv_cq = end->recv_cq);
    struct ibv_sge list[] = {sge_of(end->buffer, 0, KIB), sge_of(end->buffer, SIZE / 2, 8)};

    if (initiator()) {
        /* Where the lane's second record will lie, these pass for an empty send to `other`. */
        const uint32_t record[8] = {2, IBV_WR_SEND | 9 << 8, other->peer.qp_num,
                                    other->self.qp_num};

        memcpy(end->buffer->bytes + 32, record, sizeof(record));
        accept_bytes(end->buffer, 32, sizeof(record));
        replace_pages(end->buffer, SIZE / 2, dev.page, PROT_NONE);
        PERFORM_FAILS(end, LOC_PROT_ERR, SEND, .list = list, .count = 2);
        replace_pages(end->buffer, SIZE / 2, dev.page, PROT_READ | PROT_WRITE);
    }
    POST_RECV(other, 0, 0, 8);
    POST_RECV(other, 1, 0, 8);
    for (uint64_t id = 0; id < 2; id++) {
        MEET();
        if (initiator())
            PERFORM(other, SEND, .length = 8);
        else
            EXPECT_MESSAGE(other, id, 0, 8, 0);
    }
}

SOLO(registration_touches_nothing_and_prefetch_does)
{
    const size_t size = 64 * dev.page;
    uint8_t *pages = map_pages(size);
    unsigned char resident[64];

    NEED(dev.attr.odp_caps.general_caps & IBV_ODP_SUPPORT, "on-demand paging");
    CHECK_OK(munmap(pages + size - dev.page, dev.page));

    const struct ibv_mr *mr = OWN(ibv_reg_mr(dev.pd, pages, size, ON_DEMAND));
    struct ibv_sge sge = {(uintptr_t)pages + dev.page, 2 * (uint32_t)dev.page, mr->lkey};
    CHECK_OK(mincore(pages, size - dev.page, resident));
    CHECK(!memchr(resident, 1, 63));
    CHECK_OK(ibv_advise_mr(dev.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH,
                           &sge, 1));
    CHECK_OK(mincore(pages, size - dev.page, resident));
    CHECK(resident[1] & resident[2] & 1);
}

SOLO(prefetch_refusals)
{
    const enum ibv_advise_mr_advice advice = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
    const uint32_t flush = IBV_ADVISE_MR_FLAG_FLUSH;
    struct buffer *pinned = new_buffer(SIZE);
    struct buffer *paged = plain_buffer(SIZE);

    NEED(dev.attr.odp_caps.general_caps & IBV_ODP_SUPPORT, "on-demand paging");
    register_buffer(paged, IBV_ACCESS_ON_DEMAND);

    struct ibv_sge sges[] = {sge_of(paged, 0, SIZE), sge_of(paged, 1, SIZE), sge_of(pinned, 0, 8)};
    CHECK_OK(ibv_advise_mr(dev.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, flush, sges, 1));
    CHECK_OK(ibv_advise_mr(dev.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, 0, sges, 1));
    CHECK_EQ(ibv_advise_mr(dev.pd, advice, flush, &sges[0], 1), EPERM);
    CHECK_EQ(ibv_advise_mr(dev.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, flush, &sges[1], 1), EFAULT);
    CHECK_EQ(ibv_advise_mr(dev.pd, advice, flush, &sges[2], 1), EINVAL);
    CHECK_EQ(ibv_advise_mr(dev.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 1 << 7, sges, 1), EINVAL);
    CHECK_EQ(ibv_advise_mr(dev.pd, 99, flush, sges, 1), EOPNOTSUPP);
    CHECK_EQ(ibv_advise_mr(OWN(ibv_alloc_pd(dev.context)), IBV_ADVISE_MR_ADVICE_PREFETCH, flush,
                           sges, 1),
             EPERM);
}
