/* A region that lies wholly in shared memory keeps its pages, as it would on an adapter. */
#include <sys/shm.h>

#include "harness/harness.h"
#include "harness/trial.h"

enum change {
    UNMAP,
    DETACH,
    MAP_OVER,
    MAP_OVER_A_PAGE,
    MOVE,
    PROTECT,
};

static enum sharing kind;
static enum change change;
static bool is_cold;

static void make_change(const struct trial *trial, uint8_t *start, size_t size)
{
    const int move = MREMAP_MAYMOVE | MREMAP_FIXED;

    if (change == UNMAP)
        CHECK_OK(munmap(start, size));
    else if (change == DETACH)
        CHECK_OK(shmdt(trial->pages));
    else if (change == MOVE)
        CHECK(mremap(start, size, size, move, lonely_address(size)) != MAP_FAILED);

    if (change == PROTECT)
        CHECK_OK(mprotect(start, size, PROT_NONE));
    else
        map_foreign(start, size, change == MAP_OVER || change == MAP_OVER_A_PAGE ? MAP_FIXED : 0);
}

static void keep_old_pages(struct trial *trial)
{
    const size_t offset = change == MAP_OVER_A_PAGE ? trial->hole : 0;
    const size_t size = change == MAP_OVER_A_PAGE ? dev.page : trial->size;
    uint8_t *pages = NULL;
    uint8_t *view = NULL;

    if (trial->is_owner)
        pages = map_shared(kind, trial->size, map_lonely_pages(trial->size), &view);
    trial->is_cold = is_cold;
    begin_trial(trial, pages, view);
    if (trial->is_owner)
        make_change(trial, pages + offset, size);
    EXPECT_SUCCESS(trial);
    /* A region that was cold goes through each way that a new one takes. */
    for (int i = 0; i < (is_cold ? 4 : 1); i++)
        CARRY(trial, trial->offset, trial->length);
    END_TRIAL(trial, 0, 0);
    if (trial->is_owner && change != PROTECT)
        CHECK(is_all_foreign(pages + offset, size));
}

#define PINNED(title, sharing, how, cold) \
    PAIR(title)                           \
    {                                     \
        kind = sharing;                   \
        change = how;                     \
        is_cold = cold;                   \
        for_each_trial(keep_old_pages);   \
    }

PINNED(anonymous_memory_is_unmapped, SHARED_ANONYMOUS, UNMAP, false)
PINNED(anonymous_memory_is_protected_before_any_use, SHARED_ANONYMOUS, PROTECT, true)
PINNED(segment_is_detached, SHARED_SYSV, DETACH, false)
PINNED(segment_is_detached_before_any_use, SHARED_SYSV, DETACH, true)
PINNED(memfd_is_mapped_over_before_any_use, SHARED_CLOSED_MEMFD, MAP_OVER, true)
PINNED(page_of_a_memfd_is_mapped_over, SHARED_CLOSED_MEMFD, MAP_OVER_A_PAGE, false)
PINNED(memfd_is_protected, SHARED_CLOSED_MEMFD, PROTECT, false)
PINNED(file_is_moved, SHARED_UNLINKED_FILE, MOVE, false)

/* The region is all that still holds the pages. */
PAIR(bytes_outlive_the_last_mapping)
{
    const size_t size = 256 * KIB;
    struct end *end = CONNECT(.size = 2 * size);

    only_anyrdma();
    for (kind = SHARED_ANONYMOUS; kind < SHARED_HUGE; kind++) {
        uint8_t *pages = map_shared(kind, size, NULL, NULL);
        /* It begins and ends inside a page. */
        struct ibv_mr *mr = OWN(ibv_reg_mr(dev.pd, pages + 5, size - 10, FULL_ACCESS));

        note("kind %d", kind);
        write_pattern(pages + 5, size - 10, kind, 0);
        map_foreign(pages, size, MAP_FIXED);
        share(end, (struct remote){(uintptr_t)mr->addr, 0, mr->rkey});
        if (initiator()) {
            PERFORM(end, RDMA_WRITE, .length = size / 2);
            PERFORM(end, RDMA_READ, .local = size, .length = size - 10);
            expect_bytes(end->buffer, size, size - 10, kind, 0);
            expect_bytes(end->buffer, size, size / 2, end->buffer->seed, 0);
            VERIFY(end->buffer);
        }
        MEET();
        DESTROY(mr);
        CHECK(is_all_foreign(pages, size));
    }
}

static void replace_huge_pages(struct trial *trial)
{
    const size_t size = ar_align_up(trial->size, huge_page_size());
    uint8_t *pages = trial->is_owner ? map_shared(SHARED_HUGE, size, NULL, NULL) : NULL;

    begin_trial(trial, pages, pages);
    if (trial->is_owner)
        map_foreign(pages, size, MAP_FIXED);
    AT(expect_either(trial));
    END_TRIAL(trial, 0, trial->size);
    CHECK(!trial->is_owner || is_all_foreign(pages, size));
}

PAIR(huge_pages_are_pinned_or_lost)
{
    for_each_trial(replace_huge_pages);
}
