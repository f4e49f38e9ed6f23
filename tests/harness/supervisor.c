#include "supervisor.h"

#include <sys/wait.h>

#include "footprint.h"
#include "harness.h"

enum {
    DISTURBANCES = 32, /* in a round */
    LONGEST_PAUSE_US = 20000,
};

static struct {
    _Atomic uint32_t life[WORKERS];
    _Atomic uint64_t work[WORKERS];
    _Atomic bool rests;
    _Atomic uint64_t heap_kib; /* of worker 0, once it rests */
} * stage;

int me;
uint32_t my_life;
uint64_t dice;
static pid_t workers[WORKERS];
static pid_t proxy;
static uint64_t kills;
static uint64_t stops;

void *common_memory(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    CHECK(memory != MAP_FAILED);
    return memory;
}

uint32_t life_of(int worker)
{
    return stage->life[worker];
}

bool is_cut_off(int worker, uint32_t life)
{
    return life_of(worker) != life || life_of(me) != my_life;
}

void count_work(void)
{
    stage->work[me]++;
}

static void work(void *argument)
{
    const struct job *job = argument;

    dice = test_seed() + ((uint64_t)my_life << 32 | (uint32_t)me);
    job->start();
    for (;;) {
        if (stage->rests) {
            job->rest();
            stage->heap_kib = own_heap_kib() + 1;
            sleep_us(1000);
        } else {
            job->step((me + 1 + (int)draw_below(&dice, WORKERS - 1)) % WORKERS);
        }
    }
}

static void start_worker(const struct job *job, int number)
{
    me = number;
    my_life = life_of(number);
    workers[number] = start_child(work, (void *)job);
}

static void end_worker(int number)
{
    int status = 0;

    stage->life[number]++;
    CHECK_OK(kill(workers[number], SIGKILL));
    CHECK_EQ(waitpid(workers[number], &status, 0), workers[number]);
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
        fail("worker %d ended by itself, with status %#x", number, status);
    kills++;
}

static void expect_all_alive(void)
{
    int status = 0;

    if (waitpid(-1, &status, WNOHANG) > 0)
        fail("a worker ended by itself, with status %#x", status);
}

static void stop_briefly(pid_t victim)
{
    CHECK_OK(kill(victim, SIGSTOP));
    sleep_us(draw_below(&dice, LONGEST_PAUSE_US));
    CHECK_OK(kill(victim, SIGCONT));
    stops++;
}

static void disturb(const struct job *job)
{
    const int victim = (int)draw_below(&dice, WORKERS + (proxy != 0));

    sleep_us(draw_below(&dice, LONGEST_PAUSE_US));
    if (victim == WORKERS) {
        stop_briefly(proxy);
    } else if (victim && draw_below(&dice, 2)) {
        end_worker(victim);
        start_worker(job, victim);
    } else {
        stop_briefly(workers[victim]);
    }
}

static void expect_progress(uint64_t quota)
{
    uint64_t goals[WORKERS];

    for (int i = 0; i < WORKERS; i++)
        goals[i] = stage->work[i] + quota;
    for (int i = 0; i < WORKERS; i++) {
        UNTIL(stage->work[i] >= goals[i]) {
            expect_all_alive();
            sleep_us(1000);
        }
    }
}

/* Ends with worker 0 at rest, and no other. */
static void play_round(const struct job *job)
{
    stage->rests = false;
    for (int i = 1; i < WORKERS; i++)
        start_worker(job, i);
    expect_progress(job->quota);
    for (int i = 0; i < DISTURBANCES; i++)
        disturb(job);
    expect_progress(job->quota);
    for (int i = 1; i < WORKERS; i++)
        end_worker(i);
    stage->heap_kib = 0;
    stage->rests = true;
    UNTIL(stage->heap_kib)
        expect_all_alive();
}

void supervise_workers(const struct job *job)
{
    const uint64_t start_ns = ar_now_ns();
    uint64_t total = 0;

    stage = common_memory(sizeof(*stage));
    proxy = (pid_t)setting("PROXY_PID", 0);
    dice = test_seed();
    for (int i = 0; i < WORKERS; i++)
        stage->life[i] = 1;
    start_worker(job, 0);

    struct watched watched[] = {
        {.name = "worker 0", .pid = workers[0], .heap_kib = &stage->heap_kib},
        {.name = "the proxy", .pid = proxy},
    };
    const size_t count = proxy ? 2 : 1;
    play_round(job);
    for (size_t i = 0; i < count; i++)
        take_first_footprint(&watched[i]);
    do {
        play_round(job);
        for (size_t i = 0; i < count; i++)
            expect_no_growth(&watched[i]);
    } while (ar_now_ns() - start_ns < setting("SECONDS", 0) * AR_SECOND);
    end_worker(0);

    for (int i = 0; i < WORKERS; i++)
        total += stage->work[i];
    printf("  %ju s, %ju %s, %ju kills, %ju stops\n",
           (uintmax_t)((ar_now_ns() - start_ns) / AR_SECOND), (uintmax_t)total, job->unit,
           (uintmax_t)kills, (uintmax_t)stops);
    for (size_t i = 0; i < count; i++)
        print_footprints(&watched[i]);
}
