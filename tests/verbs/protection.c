/* A copy that faults, in memory that was protected, freed or truncated, becomes a completion. */
#include <malloc.h>

#include "harness/harness.h"
#include "harness/trial.h"

/* A peer has its own mapping of adopted pages, which are then as good as pinned. */
static void expect_fault(struct trial *trial)
{
    if (setting_is("WAY", "mapped"))
        expect_either(trial);
    else
        expect_refusal(trial);
}

static void protect_and_undo(struct trial *trial, int protection)
{
    uint8_t *pages = trial->is_owner ? map_pages(trial->size) : NULL;

    begin_trial(trial, pages, pages);
    if (trial->is_owner)
        CHECK_OK(mprotect(pages + trial->hole, dev.page, protection));
    if (protection == PROT_READ && !trial->role->is_written)
        EXPECT_SUCCESS(trial);
    else
        AT(expect_fault(trial));
    CARRY(trial, trial->hole + dev.page, 8);
    if (trial->is_owner)
        CHECK_OK(mprotect(pages + trial->hole, dev.page, READ_WRITE));
    CARRY(trial, trial->offset, trial->length);
    END_TRIAL(trial, 0, 0);
}

static void forbid_access(struct trial *trial)
{
    protect_and_undo(trial, PROT_NONE);
}

static void forbid_writing(struct trial *trial)
{
    protect_and_undo(trial, PROT_READ);
}

PAIR(no_access)
{
    for_each_trial(forbid_access);
}

PAIR(read_only)
{
    for_each_trial(forbid_writing);
}

static void free_block(struct trial *trial)
{
    /* Large enough for a mapping of its own, of which later mappings take the far end first. */
    uint8_t *block = trial->is_owner ? malloc(trial->size + 64 * MIB) : NULL;
    uint8_t *pages = (uint8_t *)ar_align_up((uintptr_t)block, dev.page);

    begin_trial(trial, pages, pages);
    free(block);
    AT(expect_fault(trial));
    END_TRIAL(trial, 0, trial->size);
}

PAIR(free_that_unmaps)
{
    if (SANITIZED)
        skip("a sanitizer's free does not unmap");
    CHECK(mallopt(M_MMAP_THRESHOLD, MIB));
    for_each_trial(free_block);
}

static void truncate_file(struct trial *trial, int sharing)
{
    const int file = new_memory_file(trial->size);
    uint8_t *pages = trial->is_owner ? mmap(NULL, trial->size, READ_WRITE, sharing, file, 0) : NULL;

    CHECK(pages != MAP_FAILED);
    begin_trial(trial, pages, pages);
    CHECK_OK(ftruncate(file, (off_t)trial->hole));
    EXPECT_REFUSAL(trial);
    CARRY(trial, trial->hole - 8, 8);
    END_TRIAL(trial, trial->hole, trial->size);
    close(file);
}

static void truncate_shared_file(struct trial *trial)
{
    truncate_file(trial, MAP_SHARED);
}

static void truncate_private_file(struct trial *trial)
{
    truncate_file(trial, MAP_PRIVATE);
}

PAIR(truncated_shared_file)
{
    for_each_trial(truncate_shared_file);
}

PAIR(truncated_private_file)
{
    for_each_trial(truncate_private_file);
}

static void block_all_signals(void)
{
    sigset_t all;

    sigfillset(&all);
    CHECK_OK(sigprocmask(SIG_SETMASK, &all, NULL));
}

static void *raise_both_signals(void *unused)
{
    for_each_trial(forbid_access);
    for_each_trial(truncate_shared_file);
    return unused;
}

PAIR_AFTER(block_all_signals, signals_were_blocked_before_the_device_was_opened)
{
    raise_both_signals(NULL);
}

static void *use_the_device_and_block(void *unused)
{
    sigset_t all;

    CHECK_ALIVE(CONNECT());
    sigfillset(&all);
    CHECK_OK(pthread_sigmask(SIG_BLOCK, &all, NULL));
    return raise_both_signals(unused);
}

static void run_in_a_thread(void *(*body)(void *))
{
    pthread_t thread = 0;

    CHECK_OK(pthread_create(&thread, NULL, body, NULL));
    CHECK_OK(pthread_join(thread, NULL));
}

PAIR(thread_blocks_all_signals)
{
    run_in_a_thread(use_the_device_and_block);
}

PAIR(thread_starts_with_all_signals_blocked)
{
    block_all_signals();
    run_in_a_thread(raise_both_signals);
}
