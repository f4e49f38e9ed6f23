/* An initiator that halts at the worst moment: after its last check, before it touches a byte. */
#include "harness/harness.h"

#define SIZE (64 * KIB)

/* The flags of both processes go through these. */
enum {
    HALTED = 1,
    RESUMED,
    FINISHED,
};

/* libc's own, which puts a handler in front of the device's. */
extern int libc_sigaction(int number, const struct sigaction *action,
                          struct sigaction *before) __asm__("__sigaction");

static void *peer_pages;

static void halt(void)
{
    raise_flag(HALTED);
    while (peer_flag() != RESUMED)
        sleep_us(2000);
}

static void halt_at_fault(int number)
{
    (void)number;
    halt();
    mprotect(peer_pages, SIZE, PROT_READ | PROT_WRITE);
}

static void halt_at_peer_pages(const struct end *end)
{
    const struct sigaction once = {.sa_handler = halt_at_fault, .sa_flags = (int)SA_RESETHAND};
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[512];

    CHECK(maps);
    while (fgets(line, sizeof(line), maps)) {
        void *start = (void *)(uintptr_t)strtoull(line, NULL, 16);

        if (strstr(line, "anyrdma-region") && start != end->buffer->bytes)
            peer_pages = start;
    }
    fclose(maps);
    CHECK_OK(libc_sigaction(SIGSEGV, &once, NULL));
    CHECK_OK(mprotect(peer_pages, SIZE, PROT_NONE));
}

/* The target returns once the initiator has halted in its next request. */
static struct end *connect_and_halt(const char *way, bool after_an_atomic)
{
    if (!setting_is("WAY", way))
        skip("the case is about another way");
    struct end *end = CONNECT(.size = SIZE);

    warm_up(end);
    if (initiator() && after_an_atomic) {
        PERFORM(end, ATOMIC_FETCH_AND_ADD, .compare_add = 0);
        accept_bytes(end->buffer, 0, 8);
    }
    if (target())
        AWAIT(peer_flag() == HALTED);
    else if (setting_is("WAY", "mapped"))
        halt_at_peer_pages(end);
    else
        hold_call(SYS_process_vm_writev, halt);
    return end;
}

static void resume_peer(void)
{
    raise_flag(RESUMED);
    continue_peer();
}

/* To /proc, a thread that is frozen with its cgroup looks like one that sleeps. */
static void deregister_beside_a_sleeper(const char *way)
{
    struct end *end = connect_and_halt(way, false);

    if (initiator()) {
        PERFORM_FAILS(end, REM_ACCESS_ERR, RDMA_WRITE, .length = SIZE);
    } else {
        DESTROY(end->buffer->mr);
        resume_peer();
    }
}

PAIR(deregistration_outlasts_a_frozen_copy)
{
    deregister_beside_a_sleeper("mapped");
}

PAIR(deregistration_outlasts_a_frozen_system_call)
{
    deregister_beside_a_sleeper("process_vm");
}

static void discard(struct buffer *buffer, size_t offset)
{
    CHECK_OK(madvise(buffer->bytes + offset, SIZE - offset, MADV_DONTNEED));
    memset(buffer->shadow + offset, 0, SIZE - offset);
}

PAIR(late_bytes_do_not_show_in_discarded_pages)
{
    struct end *end = connect_and_halt("mapped", false);

    if (initiator()) {
        PERFORM_FAILS(end, REM_ACCESS_ERR, RDMA_WRITE, .length = SIZE);
        return;
    }
    stop_peer();
    discard(end->buffer, 0);
    DESTROY(end->buffer->mr);
    resume_peer();
}

PAIR(stopped_atomic_runs_once_when_the_pages_are_taken_back)
{
    struct end *end = connect_and_halt("mapped", false);

    if (initiator()) {
        PERFORM(end, ATOMIC_FETCH_AND_ADD, .compare_add = 2);
        expect_word(end->buffer, 0, 40);
        return;
    }
    stop_peer();
    store_word(end->buffer, 0, 40);
    discard(end->buffer, SIZE - dev.page);
    resume_peer();
    expect_word(end->buffer, 0, 42);
}

static void let_peer_finish(void)
{
    resume_peer();
    while (peer_flag() != FINISHED)
        sleep_us(1000);
}

static void resume_amid_the_swap(bool repeats)
{
    struct end *end = connect_and_halt("mapped", repeats);

    if (initiator()) {
        PERFORM_FAILS(end, RETRY_EXC_ERR, ATOMIC_FETCH_AND_ADD, .compare_add = 2);
        raise_flag(FINISHED);
        return;
    }
    stop_peer();
    /* The pages have been copied by then, and the word is not yet poisoned. */
    hold_call(SYS_fallocate, let_peer_finish);
    discard(end->buffer, SIZE - dev.page);
}

PAIR(atomic_that_resumes_amid_the_swap_does_not_claim_success)
{
    resume_amid_the_swap(false);
}

PAIR(repeated_atomic_that_resumes_amid_the_swap_does_not_claim_success)
{
    resume_amid_the_swap(true);
}

/* An error may come from any thread, so failing a QP must not wait for the halted copy. */
PAIR(failing_qp_does_not_stop_the_device_beside_a_halted_peer)
{
    if (!setting_is("WAY", "mapped"))
        skip("the case is about another way");
    struct end *end = CONNECT(.size = SIZE);

    warm_up(end);
    if (initiator()) {
        halt_at_peer_pages(end);
        POST(end, RDMA_WRITE, .length = 8);
        NEXT_WC(end->send_cq);
        return;
    }
    AWAIT(peer_flag() == HALTED);
    stop_peer();
    PERFORM_FAILS(end, LOC_PROT_ERR, SEND, .length = 8, .lkey = BAD_KEY);

    struct end *first = NEW_END();
    join_ends(first, NEW_END());
    PERFORM(first, RDMA_WRITE);
    accept_bytes(end->buffer, 0, 8);
    resume_peer();
}
