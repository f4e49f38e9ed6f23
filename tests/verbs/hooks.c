/* The device's own mappings and locks stay out of the way of a program that manages its memory. */
#include <semaphore.h>

#include "harness/harness.h"

#define SIZE (1024 * KIB)

/* Where the kernel puts the next mapping of this size. */
static uint8_t *next_place(size_t size)
{
    uint8_t *place = mmap(NULL, size, PROT_NONE, PRIVATE_PAGES, -1, 0);

    CHECK(place != MAP_FAILED);
    CHECK_OK(munmap(place, size));
    return place;
}

/* The second mapping that keeps a shared region's pages may lie where the program sees a gap. */
SOLO(gap_is_filled_after_shared_memory_is_unmapped)
{
    struct end *end = NEW_END();
    uint8_t *pages = map_shared(SHARED_CLOSED_MEMFD, SIZE, NULL, NULL);
    struct ibv_mr *mr = OWN(ibv_reg_mr(dev.pd, pages, SIZE, FULL_ACCESS));

    only_anyrdma();
    join_ends(end, NEW_END());
    PERFORM(end, RDMA_READ, .length = 0);
    uint8_t *gap = next_place(SIZE);
    CHECK_OK(munmap(pages, SIZE));
    if (msync(gap, SIZE, MS_ASYNC))
        skip("the second mapping went elsewhere");
    map_foreign(gap, SIZE, MAP_FIXED);
    end->peer.memory = (struct remote){.addr = (uintptr_t)pages, .rkey = mr->rkey};
    PERFORM_FAILS(end, REM_ACCESS_ERR, RDMA_WRITE, .length = 4096);
    DESTROY(mr);
    CHECK(is_all_foreign(gap, SIZE));
}

/* The first request maps a channel, which the kernel puts where the freed memory was. */
SOLO(first_request_names_memory_that_was_unmapped_unseen)
{
    const size_t size = 64 * MIB;
    struct end *end = NEW_END();

    only_anyrdma();
    join_ends(end, end);
    /* The greeting is over once a second QP has carried something. */
    struct end *other = NEW_END();
    join_ends(other, other);
    PERFORM(other, RDMA_READ, .length = 0);

    uint8_t *pages = mmap(NULL, size, READ_WRITE, PRIVATE_PAGES, -1, 0);
    const struct ibv_mr *mr = OWN(ibv_reg_mr(dev.pd, pages, size, FULL_ACCESS));
    struct ibv_sge last_page = {(uintptr_t)pages + size - dev.page, 64, mr->lkey};
    struct ibv_send_wr send = {.sg_list = &last_page,
                               .num_sge = 1,
                               .opcode = IBV_WR_SEND,
                               .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr *bad;
    struct ibv_wc wc;

    POST_RECV(end, 1, 0, 64);
    /* Fills the gaps that the kernel would prefer. */
    while ((uint8_t *)mmap(NULL, 64 * KIB, PROT_NONE, PRIVATE_PAGES, -1, 0) > pages)
        continue;
    CHECK_OK(syscall(SYS_munmap, pages, size));
    CHECK_OK(ibv_post_send(end->qp, &send, &bad));
    AWAIT(ibv_poll_cq(end->qp->send_cq, 1, &wc) == 1);
    CHECK_EQ(wc.status, IBV_WC_LOC_PROT_ERR);
}

static sem_t suspended, resumed;
static atomic_bool stop;

static void suspend(int number)
{
    (void)number;
    sem_post(&suspended);
    while (sem_wait(&resumed))
        continue;
}

static void *map_and_register(void *unused)
{
    static char bytes[64];

    while (!stop) {
        next_place(dev.page);
        CHECK_OK(ibv_dereg_mr(ibv_reg_mr(dev.pd, bytes, sizeof(bytes), 0)));
    }
    return unused;
}

SOLO(collector_protects_memory_while_threads_are_suspended)
{
    uint8_t *heap = map_pages(dev.page);
    pthread_t thread = 0;

    if (SANITIZED)
        skip("a sanitizer has locks of its own");
    new_buffer(64);
    CHECK_OK(sem_init(&suspended, 0, 0) | sem_init(&resumed, 0, 0));
    CHECK_OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = suspend}, NULL));
    CHECK_OK(pthread_create(&thread, NULL, map_and_register, NULL));
    for (int round = 0; round < 300; round++) {
        sleep_us(20);
        CHECK_OK(pthread_kill(thread, SIGUSR1));
        CHECK_OK(sem_wait(&suspended));
        CHECK_OK(mprotect(heap, dev.page, PROT_READ));
        CHECK_OK(sem_post(&resumed));
    }
    stop = true;
    CHECK_OK(pthread_join(thread, NULL));
}
