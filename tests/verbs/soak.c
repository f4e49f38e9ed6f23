/*
 * Workers connect to each other, move checked data, register memory and fork, while a supervisor
 * stops, kills and replaces them at random. Worker 0 is never killed, and must not grow.
 */
#include <sys/wait.h>

#include "harness/harness.h"

#define WORKERS 4
#define SLOT (128 * KIB)
#define RECEIVES 2

/* The slots of a connection's buffer. */
enum {
    INBOX = 0,
    FOR_WRITES = RECEIVES * SLOT,
    COUNTER = FOR_WRITES + SLOT,
    OUTBOX = COUNTER + SLOT,
    BUFFER_SIZE = OUTBOX + SLOT,
};

/* What one life of a worker offers to one life of another. */
struct offer {
    _Atomic uint64_t lives; /* names both, once `address` is valid */
    _Atomic uint64_t ready;
    struct address address;
};

static struct {
    _Atomic uint32_t life[WORKERS]; /* changes before the worker is killed */
    struct offer offers[WORKERS][WORKERS];
    _Atomic uint64_t operations[WORKERS];
    _Atomic uint64_t descriptors;
    _Atomic uint64_t resident_kib;
} * stage;

struct contact {
    struct end *end;
    uint32_t life;
    uint64_t count;
    bool connected;
};

static int me;
static uint32_t my_life;
static uint64_t dice;
static struct contact contacts[WORKERS];
static struct ibv_cq *send_cq;
static struct ibv_cq *recv_cq;

static uint64_t pair_of(uint32_t offering, uint32_t offered)
{
    return (uint64_t)offering << 32 | offered;
}

static void free_buffer(struct buffer *buffer)
{
    DESTROY(buffer->mr);
    accept_bytes(buffer, 0, buffer->size);
    VERIFY(buffer);
    forget_buffer(buffer);
    CHECK_OK(munmap(buffer->bytes - buffer->guard, buffer->size + 2 * buffer->guard));
    DESTROY(buffer);
}

static void renew(int other, uint32_t life)
{
    struct contact *contact = &contacts[other];
    struct offer *offer = &stage->offers[me][other];

    if (contact->end) {
        DESTROY(contact->end->qp);
        free_buffer(contact->end->buffer);
        DESTROY(contact->end);
    }
    *contact = (struct contact){.life = life};
    contact->end =
        NEW_END(.size = BUFFER_SIZE, .send_cq = send_cq, .recv_cq = recv_cq, .impatient = true);
    store_word(contact->end->buffer, COUNTER, 0);
    offer->lives = 0;
    offer->address = contact->end->self;
    offer->lives = pair_of(my_life, life);
}

/* Takes the connection a step further, and returns whether it can be used. */
static bool tend(int other)
{
    const uint32_t life = stage->life[other];
    const struct offer *theirs = &stage->offers[other][me];
    struct contact *contact = &contacts[other];

    if (contact->life != life)
        renew(other, life);
    if (!contact->connected && theirs->lives == pair_of(life, my_life)) {
        contact->end->peer = theirs->address;
        if (theirs->lives != pair_of(life, my_life))
            return false;
        advance(contact->end, IBV_QPS_RTS);
        for (size_t i = 0; i < RECEIVES; i++)
            POST_RECV(contact->end, (size_t)other * RECEIVES + i, INBOX + i * SLOT, SLOT);
        contact->connected = true;
        stage->offers[me][other].ready = pair_of(my_life, life);
    }
    return contact->connected && theirs->ready == pair_of(life, my_life);
}

static bool has_died(int other)
{
    return stage->life[other] != contacts[other].life;
}

static void take_messages(void)
{
    struct ibv_wc wc;

    while (poll_one(recv_cq, &wc)) {
        const int other = (int)(wc.wr_id / RECEIVES);
        const size_t offset = INBOX + wc.wr_id % RECEIVES * SLOT;
        struct end *end = contacts[other].end;

        if (wc.qp_num != end->qp->qp_num || wc.status != IBV_WC_SUCCESS) {
            CHECK(wc.qp_num != end->qp->qp_num || has_died(other));
            continue;
        }
        CHECK_PATTERN(end->buffer->bytes + offset, wc.byte_len, wc.imm_data, 0);
        POST_RECV(end, wc.wr_id, offset, SLOT);
    }
}

/* Only the death of the peer excuses a failure. */
static bool succeeds(int other, const struct request *request)
{
    struct ibv_wc wc;

    CHECK_OK(post(contacts[other].end, request));
    UNTIL(poll_one(send_cq, &wc))
        take_messages();
    if (wc.status != IBV_WC_SUCCESS && !has_died(other))
        FAIL("a request to a live peer ended in \"%s\"", ibv_wc_status_str(wc.status));
    stage->operations[me]++;
    return wc.status == IBV_WC_SUCCESS;
}

static void write_and_read_back(int other, size_t length, uint32_t seed)
{
    struct buffer *fresh = new_buffer(length);
    struct ibv_sge sge = sge_of(fresh, 0, length);
    const size_t remote = FOR_WRITES + draw_below(&dice, SLOT - length + 1);

    if (succeeds(other, REQUEST(RDMA_WRITE, .local = OUTBOX, .remote = remote, .length = length)) &&
        succeeds(other, REQUEST(RDMA_READ, .list = &sge, .count = 1, .remote = remote)))
        CHECK_PATTERN(fresh->bytes, length, seed, 0);
    free_buffer(fresh);
}

static void wipe(void *argument)
{
    const struct buffer *buffer = argument;

    memset(buffer->bytes, 0, buffer->size);
}

static void operate(int other)
{
    struct contact *contact = &contacts[other];
    struct buffer *buffer = contact->end->buffer;
    const size_t length = 1 + draw_below(&dice, (size_t)2 << draw_below(&dice, 17));
    const uint32_t seed = (uint32_t)draw(&dice);
    const uint64_t choice = draw_below(&dice, 1000);

    write_pattern(buffer->bytes + OUTBOX, length, seed, 0);
    if (choice < 2)
        expect_child_success(start_child(wipe, buffer));
    else if (choice < 200)
        write_and_read_back(other, length, seed);
    else if (choice < 700)
        succeeds(other,
                 REQUEST(SEND_WITH_IMM, .local = OUTBOX, .length = length, .immediate = seed));
    else if (succeeds(other, REQUEST(ATOMIC_FETCH_AND_ADD, .local = OUTBOX, .remote = COUNTER,
                                     .compare_add = 1)))
        CHECK_EQ(load_word(buffer, OUTBOX), contact->count++);
}

static void work(void *argument)
{
    (void)argument;
    my_life = stage->life[me];
    dice = test_seed() + pair_of(my_life, (uint32_t)me);
    open_device();
    send_cq = new_cq(DEPTH, NULL);
    recv_cq = new_cq(DEPTH, NULL);
    for (uint64_t round = 0;; round++) {
        const int other = (me + 1 + (int)draw_below(&dice, WORKERS - 1)) % WORKERS;

        if (tend(other))
            operate(other);
        else
            sleep_us(100);
        take_messages();
        if (me == 0 && round % 100 == 0) {
            stage->descriptors = proc_entries("/proc/self/fd", NULL);
            stage->resident_kib = proc_field("/proc/self/status", "VmRSS:", 10);
        }
    }
}

static pid_t workers[WORKERS];

static void end_worker(int number)
{
    int status = 0;

    stage->life[number]++;
    CHECK_OK(kill(workers[number], SIGKILL));
    CHECK_EQ(waitpid(workers[number], &status, 0), workers[number]);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static void disturb(void)
{
    const int victim = (int)draw_below(&dice, WORKERS);

    sleep_us(draw_below(&dice, 20000));
    if (victim && draw_below(&dice, 2)) {
        end_worker(victim);
        me = victim;
        workers[victim] = start_child(work, NULL);
    } else {
        CHECK_OK(kill(workers[victim], SIGSTOP));
        sleep_us(draw_below(&dice, 20000));
        CHECK_OK(kill(workers[victim], SIGCONT));
    }
}

static void expect_progress(uint64_t operations)
{
    for (int i = 0; i < WORKERS; i++) {
        const uint64_t goal = stage->operations[i] + operations;

        UNTIL(stage->operations[i] >= goal)
            CHECK_EQ(waitpid(-1, NULL, WNOHANG), 0);
    }
}

SOLO(workers_are_stopped_and_killed)
{
    const uint64_t end_ns = ar_now_ns() + setting("SECONDS", 0) * AR_SECOND;
    uint64_t total = 0;
    uint64_t kills = 0;

    stage = mmap(NULL, sizeof(*stage), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(stage != MAP_FAILED);
    dice = test_seed();
    for (me = 0; me < WORKERS; me++) {
        stage->life[me] = 1;
        workers[me] = start_child(work, NULL);
    }
    expect_progress(300);

    const uint64_t descriptors = stage->descriptors;
    const uint64_t resident_kib = stage->resident_kib;
    do {
        for (int i = 0; i < 16; i++)
            disturb();
        expect_progress(300);
        CHECK(stage->descriptors <= descriptors + 4 * WORKERS);
        CHECK(SANITIZED || stage->resident_kib <= resident_kib + 16 * KIB);
    } while (ar_now_ns() < end_ns);
    for (int i = 0; i < WORKERS; i++) {
        total += stage->operations[i];
        kills += stage->life[i] - 1;
    }
    for (int i = 0; i < WORKERS; i++)
        stage->life[i]++;
    for (int i = 0; i < WORKERS; i++)
        end_worker(i);
    printf("  %ju requests, %ju kills; descriptors from %ju to %ju, memory from %ju to %ju KiB\n",
           (uintmax_t)total, (uintmax_t)kills, (uintmax_t)descriptors,
           (uintmax_t)stage->descriptors, (uintmax_t)resident_kib, (uintmax_t)stage->resident_kib);
}
