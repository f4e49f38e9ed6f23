/*
 * The host program runs out of something. Each case allows a little more at each attempt, so that
 * the calls fail at every point in turn, and then checks that the device works.
 */
#include "fresh.h"

static bool failed(const void *object, int *error)
{
    if (!object && !*error)
        *error = errno ? errno : -1;
    return !object;
}

/* Opens the device and makes one object of each common kind. Returns 0 or the first errno. */
static int try_objects(struct ibv_device *device)
{
    static _Alignas(65536) uint8_t memory[65536];
    int error = 0;
    struct ibv_context *context = ibv_open_device(device);

    if (failed(context, &error))
        return error;
    struct ibv_pd *pd = ibv_alloc_pd(context);
    failed(pd, &error);
    struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
    failed(channel, &error);
    struct ibv_cq *cq = ibv_create_cq(context, 10000, NULL, channel, 0);
    if (!failed(cq, &error) && pd) {
        struct ibv_qp_init_attr init = {
            .send_cq = cq, .recv_cq = cq, .cap = {4000, 4000, 4, 4, 0}, .qp_type = IBV_QPT_RC};
        struct ibv_qp *qp = ibv_create_qp(pd, &init);

        CHECK(failed(qp, &error) || ibv_destroy_qp(qp) == 0);
        struct ibv_mr *mr = ibv_reg_mr(pd, memory, sizeof(memory), FULL_ACCESS);
        CHECK(failed(mr, &error) || ibv_dereg_mr(mr) == 0);
    }
    CHECK(!cq || ibv_destroy_cq(cq) == 0);
    CHECK(!channel || ibv_destroy_comp_channel(channel) == 0);
    CHECK(!pd || ibv_dealloc_pd(pd) == 0);
    CHECK_OK(ibv_close_device(context));
    return error;
}

/* `allow(n)` leaves room for n steps. Memory for a thread's stack is reported as EAGAIN. */
static void ramp_up(void (*allow)(unsigned steps), int expected)
{
    struct ibv_device *device = dev.context->device;
    unsigned steps = 0;

    for (;; steps++) {
        allow(steps);
        const int error = try_objects(device);
        if (!error)
            break;
        note("with room for %u steps", steps);
        CHECK_EQ(expected == ENOMEM && error == EAGAIN ? ENOMEM : error, expected);
        CHECK(steps < 2000);
    }
    CHECK(steps > 0);
}

static void allow_descriptors(unsigned steps)
{
    set_limit(RLIMIT_NOFILE, steps);
}

static void run_out_of_descriptors(void)
{
    ramp_up(allow_descriptors, EMFILE);
    set_limit(RLIMIT_NOFILE, 1024);
}

PAIR(descriptors)
{
    in_fresh_process(run_out_of_descriptors, move_data);
}

static void check_named(const char *remedy)
{
    CHECK(strstr(stop_listening(), remedy));
    start_listening();
}

SOLO(the_limit_is_named)
{
    start_listening();
    set_limit(RLIMIT_NOFILE, 3);
    CHECK_REFUSED(ibv_create_comp_channel(dev.context), EMFILE);
    CHECK_FAILS(open("/dev/infiniband/rdma_cm", O_RDWR), EMFILE);
    set_limit(RLIMIT_NOFILE, 1024);
    check_named(
        "cannot make an event channel: this process has reached its limit of 3 descriptors");
    set_limit(RLIMIT_AS, proc_field("/proc/self/status", "VmSize:", 10) * KIB + MIB);
    CHECK_REFUSED(ibv_create_cq(dev.context, dev.limits.max_cqe, NULL, NULL, 0), ENOMEM);
    set_limit(RLIMIT_AS, RLIM_INFINITY);
    check_named("`ulimit -v`");
    stop_listening();
}

static rlim_t memory_in_use;

static void allow_memory(unsigned steps)
{
    set_limit(RLIMIT_AS, memory_in_use + steps * 256 * KIB);
}

static void run_out_of_memory(void)
{
    memory_in_use = proc_field("/proc/self/status", "VmSize:", 10) * KIB;
    ramp_up(allow_memory, ENOMEM);
    set_limit(RLIMIT_AS, RLIM_INFINITY);
}

PAIR(memory)
{
    in_fresh_process(run_out_of_memory, move_data);
}

static uint8_t *filler;
static size_t filler_pages;

static void allow_mappings(unsigned steps)
{
    if (steps)
        CHECK_OK(munmap(filler + --filler_pages * dev.page, dev.page));
}

static size_t mapping_limit(void)
{
    return proc_field("/proc/sys/vm/max_map_count", "", 10);
}

static void run_out_of_mappings(void)
{
    const size_t size = (mapping_limit() + 2) * dev.page;

    /* Neighbours with different rights do not merge. */
    filler = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(filler != MAP_FAILED);
    for (filler_pages = 1; mprotect(filler + filler_pages * dev.page, dev.page, PROT_READ) == 0;)
        filler_pages += 2;
    filler_pages--;
    ramp_up(allow_mappings, ENOMEM);
    CHECK_OK(munmap(filler, filler_pages * dev.page));
}

PAIR(mappings)
{
    if (mapping_limit() > 2 * MIB)
        skip("vm.max_map_count is too large to reach");
    in_fresh_process(run_out_of_mappings, move_data);
}

static void run_out_of_threads(void)
{
    /* The limit does not bind root. */
    become_nobody();
    set_limit(RLIMIT_NPROC, 1);
    CHECK_EQ(try_objects(dev.context->device), EAGAIN);
    set_limit(RLIMIT_NPROC, RLIM_INFINITY);
}

PAIR(threads)
{
    in_fresh_process(run_out_of_threads, move_data);
}
