/* Workers connect to each other, move checked data, register memory and fork, and are killed. */
#include "harness/harness.h"
#include "harness/supervisor.h"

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

struct contact {
    struct end *end;
    uint32_t life;
    uint64_t count;
    bool connected;
};

static struct offer (*offers)[WORKERS];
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

static void forget(int other)
{
    struct contact *contact = &contacts[other];

    offers[me][other].lives = 0;
    if (contact->end) {
        DESTROY(contact->end->qp);
        free_buffer(contact->end->buffer);
        DESTROY(contact->end);
    }
    *contact = (struct contact){0};
}

static void renew(int other, uint32_t life)
{
    struct contact *contact = &contacts[other];
    struct offer *offer = &offers[me][other];

    forget(other);
    contact->life = life;
    /* Off the local link, a short time-out would take a stopped peer for a dead one. */
    contact->end = NEW_END(.size = BUFFER_SIZE, .send_cq = send_cq, .recv_cq = recv_cq,
                           .impatient = dev.is_local);
    /* QP numbers are used again, and packets for their last owner must not fit. */
    contact->end->self.psn = draw(&dice) & 0xffffff;
    store_word(contact->end->buffer, COUNTER, 0);
    offer->address = contact->end->self;
    offer->lives = pair_of(my_life, life);
}

/* Takes the connection a step further, and returns whether it can be used. */
static bool tend(int other)
{
    const uint32_t life = life_of(other);
    const struct offer *theirs = &offers[other][me];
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
        offers[me][other].ready = pair_of(my_life, life);
    }
    return contact->connected && theirs->ready == pair_of(life, my_life);
}

static bool has_died(int other)
{
    return is_cut_off(other, contacts[other].life);
}

static void take_messages(void)
{
    struct ibv_wc wc;

    while (poll_one(recv_cq, &wc)) {
        const int other = (int)(wc.wr_id / RECEIVES);
        const size_t offset = INBOX + wc.wr_id % RECEIVES * SLOT;
        struct end *end = contacts[other].end;

        if (!end || wc.qp_num != end->qp->qp_num)
            continue;
        if (wc.status != IBV_WC_SUCCESS) {
            if (!has_died(other))
                FAIL("a receive from a live peer ended in \"%s\"", ibv_wc_status_str(wc.status));
            continue;
        }
        CHECK_PATTERN(end->buffer->bytes + offset, wc.byte_len, wc.imm_data, 0);
        POST_RECV(end, wc.wr_id, offset, SLOT);
    }
}

/* Only the death of the peer excuses a failure. */
static bool succeeds(int other, const struct request *request)
{
    /* Retries take seconds off the local link, so most requests to the dead are flushed. */
    bool flushes = !dev.is_local && (!setting("SECONDS", 0) || draw_below(&dice, 64));
    struct ibv_wc wc;

    CHECK_OK(post(contacts[other].end, request));
    UNTIL(poll_one(send_cq, &wc)) {
        take_messages();
        if (flushes && has_died(other)) {
            CHECK_OK(set_state(contacts[other].end, IBV_QPS_ERR));
            flushes = false;
        }
    }
    if (wc.status != IBV_WC_SUCCESS && !has_died(other))
        FAIL("a request to a live peer ended in \"%s\"", ibv_wc_status_str(wc.status));
    if (wc.status == IBV_WC_SUCCESS)
        count_work();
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

static void start(void)
{
    open_device();
    send_cq = new_cq(DEPTH, NULL);
    recv_cq = new_cq(DEPTH, NULL);
}

static void step(int other)
{
    if (tend(other))
        operate(other);
    else
        sleep_us(100);
    take_messages();
}

static void rest(void)
{
    take_messages();
    for (int i = 0; i < WORKERS; i++)
        forget(i);
}

SOLO(workers_are_stopped_and_killed)
{
    static const struct job job = {start, step, rest, "requests", 300};

    offers = common_memory(WORKERS * sizeof(*offers));
    supervise_workers(&job);
}
