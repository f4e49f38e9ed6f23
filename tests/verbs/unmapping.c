/* Private pages that the program unmaps are lost to their keys, which reach nothing new there. */
#include <malloc.h>

#include "harness/harness.h"
#include "harness/trial.h"

static void begin(struct trial *trial)
{
    uint8_t *pages = trial->is_owner ? map_lonely_pages(trial->size) : NULL;

    begin_trial(trial, pages, pages);
}

/* Takes away pages from the trial's hole on, paints new ones there, and returns their size. */
static size_t (*replace)(struct trial *trial, uint8_t *hole);

static void lose_pages(struct trial *trial)
{
    const size_t hole = trial->hole;

    begin(trial);
    size_t size = trial->is_owner ? replace(trial, trial->pages + hole) : 0;
    size += exchange_number(size);
    EXPECT_REFUSAL(trial);
    /* A window of type 2 does not outlast the reset of its QP. */
    if (trial->window != IBV_MW_TYPE_2) {
        CARRY(trial, hole - 8, 8);
        if (hole + size < trial->size)
            CARRY(trial, hole + size, 8);
    }
    register_again(trial);
    if (trial->is_owner) {
        CHECK(is_all_foreign(trial->pages + hole, size));
        accept_bytes(trial->buffer, hole, size);
    }
    CARRY(trial, trial->offset, trial->length);
    END_TRIAL(trial, 0, 0);
}

#define LOSS(title)                                          \
    static size_t title(struct trial *trial, uint8_t *hole); \
    PAIR(title)                                              \
    {                                                        \
        replace = title;                                     \
        for_each_trial(lose_pages);                          \
    }                                                        \
    static size_t title(__attribute__((unused)) struct trial *trial, uint8_t *hole)

LOSS(munmap_and_mmap)
{
    /* The kernel rounds the length up. */
    CHECK_OK(munmap(hole, 1));
    map_foreign(hole, dev.page, 0);
    return dev.page;
}

LOSS(fixed_mmap)
{
    map_foreign(hole, dev.page, MAP_FIXED);
    return dev.page;
}

LOSS(fixed_mmap64_of_shared_memory)
{
    CHECK(mmap64(hole, dev.page, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
          hole);
    paint_foreign(hole, dev.page);
    return dev.page;
}

LOSS(shmat_over_it)
{
    paint_foreign(map_shared(SHARED_SYSV, dev.page, hole, NULL), dev.page);
    return dev.page;
}

LOSS(mremap_moves_it)
{
    uint8_t *place = lonely_address(dev.page);

    CHECK(mremap(hole, dev.page, dev.page, MREMAP_MAYMOVE | MREMAP_FIXED, place) == place);
    CHECK_OK(memcmp(place, trial->buffer->shadow + trial->hole, dev.page));
    map_foreign(hole, dev.page, 0);
    return dev.page;
}

LOSS(mremap_moves_it_to_grow)
{
    /* The next page is in the way. */
    CHECK(mremap(hole, dev.page, 2 * dev.page, MREMAP_MAYMOVE) != MAP_FAILED);
    map_foreign(hole, dev.page, 0);
    return dev.page;
}

LOSS(mremap_moves_other_pages_over_it)
{
    uint8_t *other = map_pages(dev.page);

    paint_foreign(other, dev.page);
    CHECK(mremap(other, dev.page, dev.page, MREMAP_MAYMOVE | MREMAP_FIXED, hole) == hole);
    return dev.page;
}

LOSS(mremap_shrinks_and_grows_again)
{
    const size_t size = trial->size - trial->hole;

    CHECK(mremap(trial->pages, trial->size, trial->hole, 0) == trial->pages);
    CHECK(mremap(trial->pages, trial->hole, trial->size, 0) == trial->pages);
    paint_foreign(hole, size);
    return size;
}

static void lose_pages_with_an_iova(struct trial *trial)
{
    trial->iova = 0x7000000;
    lose_pages(trial);
}

PAIR(region_with_its_own_addresses)
{
    replace = munmap_and_mmap;
    for_each_trial(lose_pages_with_an_iova);
}

static void lose_pages_under_a_window(struct trial *trial)
{
    static unsigned made;

    if (!trial->role->at_target || trial->role->opcode == IBV_WR_SEND)
        return;
    trial->window = made++ % 3 ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2;
    lose_pages(trial);
}

PAIR(windows_lose_what_their_region_loses)
{
    replace = fixed_mmap;
    for_each_trial(lose_pages_under_a_window);
}

static void lose_pages_before_any_use(struct trial *trial)
{
    trial->is_cold = true;
    lose_pages(trial);
}

PAIR(region_that_was_never_used)
{
    replace = fixed_mmap;
    for_each_trial(lose_pages_before_any_use);
}

static void leave_a_hole(struct trial *trial)
{
    begin(trial);
    if (trial->is_owner)
        CHECK_OK(munmap(trial->pages + trial->hole, dev.page));
    EXPECT_REFUSAL(trial);
    CARRY(trial, trial->hole + dev.page, 8);
    END_TRIAL(trial, trial->hole, trial->hole + dev.page);
}

PAIR(munmap_alone)
{
    for_each_trial(leave_a_hole);
}

static void free_and_map(struct trial *trial)
{
    /* Large enough for a mapping of its own. */
    uint8_t *block = trial->is_owner ? malloc(trial->size + 2 * MIB) : NULL;
    uint8_t *pages = (uint8_t *)ar_align_up((uintptr_t)block, dev.page);

    begin_trial(trial, pages, pages);
    free(block);
    if (trial->is_owner)
        map_foreign(trial->pages, trial->size, 0);
    EXPECT_REFUSAL(trial);
    END_TRIAL(trial, 0, trial->size);
    CHECK(!trial->is_owner || is_all_foreign(trial->pages, trial->size));
}

PAIR(free_and_mmap)
{
    if (SANITIZED)
        skip("a sanitizer's free does not unmap");
    CHECK(mallopt(M_MMAP_THRESHOLD, MIB));
    for_each_trial(free_and_map);
}

static void fail_to_unmap(uint8_t *hole)
{
    const size_t page = dev.page;
    const int read_only = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    void *elsewhere = mmap(hole, page, READ_WRITE, PRIVATE_PAGES, -1, 0);

    CHECK(elsewhere != MAP_FAILED && elsewhere != hole);
    CHECK_OK(munmap(elsewhere, page));
    CHECK_FAILS(munmap(hole + 1, page), EINVAL);
    CHECK_FAILS(munmap(hole, 0), EINVAL);
    CHECK_FAILS(mmap(hole, page, READ_WRITE, MAP_PRIVATE | MAP_FIXED, -1, 0), EBADF);
    CHECK_FAILS(mmap(hole, page, READ_WRITE, MAP_SHARED | MAP_FIXED, read_only, 0), EACCES);
    CHECK_FAILS(mmap(hole, page, READ_WRITE, PRIVATE_PAGES | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
    CHECK_FAILS(mremap(hole, page, 2 * page, 0), ENOMEM);
    CHECK_FAILS(mremap(hole, page, page, MREMAP_FIXED, lonely_address(page)), EINVAL);
    close(read_only);
}

static void survive_failed_calls(struct trial *trial)
{
    begin(trial);
    if (trial->is_owner)
        fail_to_unmap(trial->pages + trial->hole);
    EXPECT_SUCCESS(trial);
    END_TRIAL(trial, 0, 0);
}

PAIR(calls_that_fail_lose_nothing)
{
    for_each_trial(survive_failed_calls);
}

static void survive_growth(struct trial *trial)
{
    const size_t size = trial->size;

    begin(trial);
    if (trial->is_owner) {
        CHECK(mremap(trial->pages, size, size + dev.page, 0) == trial->pages);
        CHECK(mremap(trial->pages, size + dev.page, 2 * size, MREMAP_MAYMOVE) == trial->pages);
        /* These take away only what lies beyond the region. */
        CHECK(mremap(trial->pages, 2 * size, size + dev.page, 0) == trial->pages);
        CHECK_OK(munmap(trial->pages + size, dev.page));
    }
    EXPECT_SUCCESS(trial);
    CARRY(trial, size - 8, 8);
    END_TRIAL(trial, 0, 0);
}

PAIR(growing_in_place_loses_nothing)
{
    for_each_trial(survive_growth);
}

PAIR(every_region_over_a_page_loses_it)
{
    struct buffer *buffer = plain_buffer(4 * dev.page);
    uint8_t *hole = buffer->bytes + dev.page;
    /* All of it, the hole's first bytes and its last. */
    const size_t starts[] = {0, dev.page - 8, 2 * dev.page - 8};
    const size_t lengths[] = {buffer->size, 16, 16};
    struct end *end = CONNECT();
    struct ibv_mr *regions[3];

    only_anyrdma();
    for (size_t i = 0; i < 3; i++)
        regions[i] = OWN(ibv_reg_mr(dev.pd, buffer->bytes + starts[i], lengths[i], FULL_ACCESS));
    map_foreign(hole, dev.page, MAP_FIXED);
    accept_bytes(buffer, dev.page, dev.page);
    start_listening();
    for (size_t i = 0; i < 3; i++) {
        share(end, (struct remote){(uintptr_t)regions[i]->addr, 0, regions[i]->rkey});
        if (initiator())
            PERFORM_FAILS(end, REM_ACCESS_ERR, RDMA_WRITE, .remote = i ? 7 : dev.page, .length = 2);
        reconnect(end);
    }
    stop_listening();
}

/* Keeps two requests in flight until one fails. */
static enum ibv_wc_status flood(struct end *end, const struct request *request)
{
    CHECK_OK(post(end, request));
    for (int done = 1;; done++) {
        CHECK_OK(post(end, request));

        const enum ibv_wc_status status = NEXT_WC(end->send_cq).status;
        if (status != IBV_WC_SUCCESS)
            return status;
        raise_flag(done);
    }
}

PAIR(pages_are_replaced_under_fire)
{
    const size_t size = 512 * KIB;
    struct buffer *buffer = new_buffer(size);
    uint64_t random = test_seed();

    only_anyrdma();
    forget_buffer(buffer);
    start_listening();
    for (int round = 0; round < 16; round++) {
        const struct request request = {.opcode = round % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                                        .length = round % 8 < 2 ? 64 : size};

        note("round %d", round);
        write_pattern(buffer->bytes, size, buffer->seed, 0);
        register_buffer(buffer, FULL_ACCESS);
        raise_flag(0);
        struct end *end = CONNECT(.buffer = buffer);
        if (initiator()) {
            CHECK_EQ(flood(end, &request), IBV_WC_REM_ACCESS_ERR);
        } else {
            AWAIT(peer_flag() > 4);
            sleep_us(draw_below(&random, 300));
            map_foreign(buffer->bytes, size, MAP_FIXED);
        }
        MEET();
        CHECK(initiator() ? !has_foreign_word(buffer->bytes, size)
                          : is_all_foreign(buffer->bytes, size));
        DESTROY(end->qp);
    }
    stop_listening();
}
