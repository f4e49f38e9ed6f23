#include "trial.h"

#include "harness.h"

#define ADDEND 3

static const struct role roles[] = {
    {"target of a write", IBV_WR_RDMA_WRITE, true, true, IBV_WC_REM_ACCESS_ERR},
    {"source of a send", IBV_WR_SEND, false, false, IBV_WC_LOC_PROT_ERR},
    {"target of a read", IBV_WR_RDMA_READ, true, false, IBV_WC_REM_ACCESS_ERR},
    {"source of a write", IBV_WR_RDMA_WRITE, false, false, IBV_WC_LOC_PROT_ERR},
    {"buffer of a receive", IBV_WR_SEND, true, true, IBV_WC_REM_OP_ERR},
    {"buffer of a read", IBV_WR_RDMA_READ, false, true, IBV_WC_LOC_PROT_ERR},
    {"target of an atomic", IBV_WR_ATOMIC_FETCH_AND_ADD, true, true, IBV_WC_REM_ACCESS_ERR},
    {"buffer of an atomic", IBV_WR_ATOMIC_FETCH_AND_ADD, false, true, IBV_WC_LOC_PROT_ERR},
};

static bool is_atomic(const struct trial *trial)
{
    return trial->role->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static bool is_receiver(const struct trial *trial)
{
    return target() && trial->role->opcode == IBV_WR_SEND;
}

/* Whether the bytes come from this process. */
static bool is_source(const struct trial *trial)
{
    return target() == (trial->role->opcode == IBV_WR_RDMA_READ || is_atomic(trial));
}

static void place_request(struct trial *trial, size_t length, uint64_t place)
{
    trial->length = length;
    trial->offset = dev.page + 72;
    trial->size = ar_align_up(trial->offset + length, dev.page) + dev.page;
    trial->hole = ar_align_down(trial->offset + (length - 1) * place / 2, dev.page);
}

void for_each_trial(void (*run)(struct trial *))
{
    const size_t lengths[] = {8, 5 * dev.page, 400 * KIB};
    static uint64_t trials;

    only_anyrdma();
    for (size_t i = 0; i < ar_countof(lengths); i++) {
        for (size_t j = 0; j < ar_countof(roles); j++) {
            struct trial trial = {.role = &roles[j],
                                  .is_owner = roles[j].at_target == target(),
                                  .turn = test_seed() << 32 | ++trials << 8};
            const uint64_t place = (test_seed() + i + j) % 3;

            if (is_atomic(&trial) && i)
                continue;
            place_request(&trial, lengths[i], place);
            note("%s, %zu bytes at %zu, page at %zu", roles[j].name, trial.length, trial.offset,
                 trial.hole);
            run(&trial);
        }
    }
}

static struct ibv_sge sge_for(const struct trial *trial, size_t offset, size_t length)
{
    const uint64_t base = trial->iova ?: (uintptr_t)trial->pages;

    return (struct ibv_sge){base + offset, (uint32_t)length, trial->buffer->mr->lkey};
}

static void bind_window(struct trial *trial)
{
    const struct ibv_mw_bind_info info = {trial->buffer->mr, sge_for(trial, 0, 0).addr, trial->size,
                                          REMOTE_ACCESS};
    struct ibv_mw_bind bind = {.send_flags = IBV_SEND_SIGNALED, .bind_info = info};
    struct ibv_mw *mw = trial->mw = OWN(ibv_alloc_mw(dev.pd, trial->window));

    if (trial->window == IBV_MW_TYPE_1) {
        CHECK_OK(ibv_bind_mw(trial->end->qp, mw, &bind));
        EXPECT_WC(trial->end->send_cq, 0, SUCCESS);
    } else {
        PERFORM(trial->end, BIND_MW, .mw = mw, .immediate = ibv_inc_rkey(mw->rkey), .bind = info);
        mw->rkey = ibv_inc_rkey(mw->rkey);
    }
}

static void register_and_share(struct trial *trial)
{
    const uint64_t iova = trial->iova ?: (uintptr_t)trial->pages;
    const unsigned access = FULL_ACCESS | (trial->window ? IBV_ACCESS_MW_BIND : 0);

    trial->buffer->mr = OWN(ibv_reg_mr_iova2(dev.pd, trial->pages, trial->size, iova, access));
    if (trial->window && trial->is_owner)
        bind_window(trial);
    share(trial->end,
          (struct remote){iova, 0, trial->mw ? trial->mw->rkey : trial->buffer->mr->rkey});
}

static void deregister(struct trial *trial)
{
    start_listening();
    if (trial->mw)
        DESTROY(trial->mw);
    DESTROY(trial->buffer->mr);

    const char *said = stop_listening();
    if (*said)
        fail("deregistration said: %s", said);
}

void register_again(struct trial *trial)
{
    deregister(trial);
    register_and_share(trial);
}

static void get_ready(struct trial *trial, size_t offset, size_t length)
{
    struct ibv_sge sge = sge_for(trial, offset, length);

    trial->turn++;
    if (is_source(trial))
        store_bytes(trial->buffer, offset, length, trial->turn, 0);
    if (is_receiver(trial))
        CHECK_OK(post_recv_list(trial->end, trial->turn, &sge, 1));
}

static void post_request(struct trial *trial, size_t offset, size_t length)
{
    struct ibv_sge sge = sge_for(trial, offset, length);
    const struct request request = {.opcode = trial->role->opcode,
                                    .id = trial->turn,
                                    .list = &sge,
                                    .count = 1,
                                    .remote = offset,
                                    .compare_add = ADDEND};

    MEET();
    if (initiator())
        CHECK_OK(post(trial->end, &request));
}

static void succeed(struct trial *trial, size_t offset, size_t length)
{
    post_request(trial, offset, length);
    if (initiator())
        EXPECT_WC(trial->end->send_cq, trial->turn, SUCCESS);
    if (is_receiver(trial))
        CHECK_EQ(EXPECT_WC(trial->end->recv_cq, trial->turn, SUCCESS).byte_len, length);
    MEET();
    if (!is_source(trial)) {
        expect_bytes(trial->buffer, offset, length, trial->turn, 0);
        verify_range(trial->buffer, offset, length);
    } else if (is_atomic(trial)) {
        uint64_t word = 0;

        memcpy(&word, trial->buffer->shadow + offset, sizeof(word));
        expect_word(trial->buffer, offset, word + ADDEND);
        verify_range(trial->buffer, offset, length);
    }
}

void carry(struct trial *trial, size_t offset, size_t length)
{
    get_ready(trial, offset, length);
    succeed(trial, offset, length);
}

void expect_success(struct trial *trial)
{
    succeed(trial, trial->offset, trial->length);
}

void begin_trial(struct trial *trial, uint8_t *pages, uint8_t *view)
{
    /* One small buffer serves every end, since the requests name other memory. */
    static struct buffer *unused;

    if (!trial->is_owner) {
        pages = view = map_pages(trial->size);
        trial->iova = 0;
    }
    unused = unused ?: new_buffer(64);
    trial->pages = pages;
    trial->buffer = buffer_over(view, trial->size, 0);
    forget_buffer(trial->buffer);
    trial->end = CONNECT(.buffer = unused, .depth = 4, .more_ops = IBV_QP_EX_WITH_BIND_MW);
    register_and_share(trial);
    for (int i = 0; i < 4 && !trial->is_cold; i++)
        carry(trial, trial->offset, trial->length);
    get_ready(trial, trial->offset, trial->length);
}

static void accept_range(struct buffer *buffer, size_t start, size_t end)
{
    /* Only the kernel can tell which pages are readable without a fault. */
    const int file = new_memory_file(0);

    for (size_t length = 0; start < end; start += length) {
        length = ar_min(end, ar_align_down(start, dev.page) + dev.page) - start;
        if (syscall(SYS_pwrite64, file, buffer->bytes + start, 1, 0) == 1)
            accept_bytes(buffer, start, length);
    }
    close(file);
}

/* A request that fails may have stored any part of its bytes, but none from a new mapping. */
static void recover(struct trial *trial)
{
    struct ibv_wc wc;

    reconnect(trial->end);
    while (poll_one(trial->end->recv_cq, &wc))
        continue;
    if (!is_source(trial) || is_atomic(trial))
        accept_range(trial->buffer, trial->offset, trial->offset + trial->length);
    if (!trial->is_owner)
        CHECK(!has_foreign_word(trial->pages + trial->offset, trial->length));
}

static void expect_explanation(const struct trial *trial, const char *said)
{
    /* The device cuts a burst of lines short. */
    static bool is_cut_short;

    is_cut_short |= strstr(said, "not shown") != NULL;
    if (trial->is_owner && !is_cut_short && !strstr(said, "mapped"))
        fail("the log does not say what became of the memory: \"%s\"", said);
}

void expect_refusal(struct trial *trial)
{
    struct ibv_wc wc;

    start_listening();
    post_request(trial, trial->offset, trial->length);
    if (initiator())
        expect_wc(trial->end->send_cq, trial->turn, trial->role->refusal);
    else if (is_receiver(trial) && trial->is_owner)
        EXPECT_WC(trial->end->recv_cq, trial->turn, LOC_PROT_ERR);
    MEET();
    CHECK(!poll_one(trial->end->recv_cq, &wc) || wc.status != IBV_WC_SUCCESS);
    recover(trial);
    expect_explanation(trial, stop_listening());
}

void expect_either(struct trial *trial)
{
    start_listening();
    post_request(trial, trial->offset, trial->length);
    if (initiator()) {
        const enum ibv_wc_status status = NEXT_WC(trial->end->send_cq).status;

        CHECK(status == IBV_WC_SUCCESS || status == trial->role->refusal);
    }
    recover(trial);
    stop_listening();
}

void end_trial(struct trial *trial, size_t gone, size_t gone_end)
{
    MEET();
    deregister(trial);
    if (!trial->is_owner)
        gone = gone_end = 0;
    verify_range(trial->buffer, 0, gone);
    verify_range(trial->buffer, gone_end, trial->size - gone_end);
    DESTROY(trial->end->qp);
    DESTROY(trial->buffer);
    if (!trial->is_owner)
        CHECK_OK(munmap(trial->pages, trial->size));
}
