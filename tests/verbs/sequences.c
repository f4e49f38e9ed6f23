/*
 * Seeded random work on several QPs, against a model. Both processes draw the same numbers, and so
 * both know what each buffer and each CQ must hold after every step.
 */
#include "harness/harness.h"

#define LANES 4
#define HALF (96 * KIB) /* a buffer's first half is only read, and its second half only written */
#define BURST 24

/* A connection, and the model of the two buffers at its ends. */
struct lane {
    struct end *end;
    struct buffer *buffer;
    uint8_t *peer_model;
    unsigned access[2]; /* of each process's region */
    bool broken;
};

/* A request, as both processes see it. */
struct step {
    struct request request;
    size_t receive_at;
    enum ibv_wc_status status;
};

static uint64_t dice;
static struct lane lanes[LANES];
static struct ibv_cq *send_cq;
static struct ibv_cq *recv_cq;

static size_t roll(size_t sides)
{
    return draw_below(&dice, sides);
}

static uint8_t *model_of(const struct lane *lane, int process)
{
    return process == rank ? lane->buffer->shadow : lane->peer_model;
}

static void make_connection(struct lane *lane)
{
    if (lane->end)
        DESTROY(lane->end->qp);
    lane->end = CONNECT(.buffer = lane->buffer, .send_cq = send_cq, .recv_cq = recv_cq,
                        .depth = BURST, .signal_all = roll(4) == 0);
    lane->broken = false;
}

static void register_again(struct lane *lane)
{
    static const unsigned rights[] = {IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE,
                                      IBV_ACCESS_REMOTE_ATOMIC};
    const int process = (int)roll(2);

    lane->access[process] = FULL_ACCESS & ~(roll(4) ? 0 : rights[roll(3)]);
    if (process == rank)
        register_buffer(lane->buffer, lane->access[process]);
    share(lane->end, remote_of(lane->buffer));
}

static unsigned right_needed(enum ibv_wr_opcode opcode)
{
    switch (opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        return IBV_ACCESS_REMOTE_WRITE;
    case IBV_WR_RDMA_READ:
        return IBV_ACCESS_REMOTE_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        return IBV_ACCESS_REMOTE_ATOMIC;
    default:
        return 0;
    }
}

static bool takes_receive(enum ibv_wr_opcode opcode)
{
    return !right_needed(opcode) || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static struct step draw_step(const struct lane *lane, int from, uint64_t id)
{
    const enum ibv_wr_opcode opcode = (enum ibv_wr_opcode)roll(IBV_WR_ATOMIC_FETCH_AND_ADD + 1);
    const unsigned right = right_needed(opcode);
    const bool fetches = right == IBV_ACCESS_REMOTE_READ || right == IBV_ACCESS_REMOTE_ATOMIC;
    struct step step = {.request = {.opcode = opcode, .id = id}};
    struct request *request = &step.request;

    request->length = right == IBV_ACCESS_REMOTE_ATOMIC ? 8 : 1 + roll((size_t)2 << roll(16));
    request->local = (fetches ? HALF : 0) + roll(HALF - request->length);
    request->remote = (right == IBV_ACCESS_REMOTE_READ ? 0 : HALF) + roll(HALF - request->length);
    request->immediate = (uint32_t)draw(&dice);
    request->unsignaled = roll(2);
    /* Soft-RoCE sometimes never wakes a fenced request. */
    request->flags = roll(8) || on_soft_roce() ? 0 : IBV_SEND_FENCE;
    if (!fetches && request->length <= MAX_INLINE && roll(2))
        request->flags |= IBV_SEND_INLINE;
    if (right == IBV_ACCESS_REMOTE_ATOMIC) {
        request->remote &= ~(size_t)7;
        request->swap = draw(&dice);
        request->compare_add = draw(&dice);
        if (roll(2))
            memcpy(&request->compare_add, model_of(lane, !from) + request->remote, 8);
    }
    step.receive_at = request->remote;
    if (right && roll(150) == 0)
        request->remote += 2 * HALF;
    if (lane->broken)
        step.status = IBV_WC_WR_FLUSH_ERR;
    else if ((lane->access[!from] & right) != right || request->remote >= 2 * HALF)
        step.status = IBV_WC_REM_ACCESS_ERR;
    return step;
}

static void apply(const struct lane *lane, int from, const struct request *request)
{
    uint8_t *local = model_of(lane, from) + request->local;
    uint8_t *remote = model_of(lane, !from) + request->remote;
    uint64_t word = 0;

    if (request->opcode == IBV_WR_RDMA_READ) {
        memcpy(local, remote, request->length);
    } else if (right_needed(request->opcode) != IBV_ACCESS_REMOTE_ATOMIC) {
        memcpy(remote, local, request->length);
    } else {
        memcpy(local, remote, 8);
        memcpy(&word, remote, 8);
        if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
            word += request->compare_add;
        else if (word == request->compare_add)
            word = request->swap;
        memcpy(remote, &word, 8);
    }
}

static void play_requester(struct end *end, const struct step steps[], size_t count)
{
    for (size_t i = 0; i < count; i++)
        CHECK_OK(post(end, &steps[i].request));
    for (const struct step *step = steps; step < steps + count; step++) {
        if (step->status || !step->request.unsignaled || end->options.signal_all)
            CHECK_EQ(AT(expect_wc(send_cq, step->request.id, step->status)).qp_num,
                     end->qp->qp_num);
    }
}

/* The target of a failed read is undefined, and only --chaos makes use of that. */
static void forgive_poison(const struct lane *lane, const struct step steps[], size_t count)
{
    for (const struct step *step = steps; getenv("ANYRDMA_CHAOS") && step < steps + count; step++)
        if (step->status && step->request.local >= HALF)
            memcpy(lane->buffer->bytes + step->request.local,
                   lane->buffer->shadow + step->request.local, step->request.length);
}

static void post_receives(struct end *end, const struct step steps[], size_t count)
{
    for (const struct step *step = steps; step < steps + count && !step->status; step++) {
        if (takes_receive(step->request.opcode))
            POST_RECV(end, step->request.id, step->receive_at, step->request.length);
    }
}

static void take_receives(const struct step steps[], size_t count)
{
    for (const struct step *step = steps; step < steps + count && !step->status; step++) {
        if (!takes_receive(step->request.opcode))
            continue;
        const struct ibv_wc wc = EXPECT_WC(recv_cq, step->request.id, SUCCESS);
        CHECK_EQ(wc.byte_len, step->request.length);
        CHECK_EQ(!(wc.wc_flags & IBV_WC_WITH_IMM), step->request.opcode == IBV_WR_SEND);
        CHECK(!(wc.wc_flags & IBV_WC_WITH_IMM) || wc.imm_data == step->request.immediate);
    }
}

static void run_burst(struct lane *lane)
{
    static uint64_t next_id;
    const int from = (int)roll(2);
    const size_t count = 1 + roll(BURST);
    const bool receives_are_late = roll(6) == 0;
    const bool target_is_passive = roll(2);
    struct step steps[BURST];

    for (size_t i = 0; i < count; i++) {
        steps[i] = draw_step(lane, from, next_id++);
        lane->broken |= steps[i].status != IBV_WC_SUCCESS;
        if (!lane->broken)
            apply(lane, from, &steps[i].request);
        /* Without a receive, such a write would wait for one before it is found faulty. */
        if (steps[i].status && steps[i].request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
            steps[i].request.opcode = IBV_WR_RDMA_WRITE;
    }
    steps[count - 1].request.unsignaled = false;
    if (rank != from && !receives_are_late)
        post_receives(lane->end, steps, count);
    MEET();
    if (rank == from) {
        play_requester(lane->end, steps, count);
        forgive_poison(lane, steps, count);
    } else if (receives_are_late) {
        post_receives(lane->end, steps, count);
    }
    if (target_is_passive)
        MEET();
    if (rank != from)
        take_receives(steps, count);
    MEET();
}

static void fail_connection(struct lane *lane)
{
    const size_t count = roll(5);

    for (size_t i = 0; i < count; i++)
        POST_RECV(lane->end, i, HALF, 8);
    CHECK_OK(set_state(lane->end, IBV_QPS_ERR));
    for (size_t i = 0; i < count; i++)
        EXPECT_WC(recv_cq, i, WR_FLUSH_ERR);
    lane->broken = true;
}

static void pause_in_sqd(struct lane *lane)
{
    CHECK_OK(set_state(lane->end, IBV_QPS_SQD));
    AWAIT(!query_qp(lane->end->qp, IBV_QP_STATE).sq_draining);
    CHECK_OK(set_state(lane->end, IBV_QPS_RTS));
}

static void act(struct lane *lane)
{
    const size_t choice = roll(20);

    if (choice == 0 || (lane->broken && choice < 10)) {
        make_connection(lane);
    } else if (choice == 1 || lane->broken) {
        reconnect(lane->end);
        lane->broken = false;
    } else if (choice < 4) {
        register_again(lane);
    } else if (choice == 4) {
        fail_connection(lane);
        run_burst(lane);
    } else if (choice == 5 && !on_soft_roce()) {
        pause_in_sqd(lane);
    } else if (choice == 6) {
        CHECK_OK(ibv_resize_cq(roll(2) ? send_cq : recv_cq, (int)(BURST + roll(200))));
    } else {
        run_burst(lane);
    }
}

static void run_model(uint64_t variant)
{
    struct ibv_wc wc;

    dice = test_seed() * 1000 + variant;
    send_cq = new_cq(BURST, NULL);
    recv_cq = new_cq(BURST, NULL);
    for (struct lane *lane = lanes; lane < lanes + LANES; lane++) {
        const size_t shift = roll(2) * 8 * roll(500);

        lane->buffer = buffer_over(map_pages(3 * HALF) + 4096 + shift, 2 * HALF, 4096);
        lane->access[0] = lane->access[1] = FULL_ACCESS;
        register_buffer(lane->buffer, FULL_ACCESS);
        make_connection(lane);
        lane->peer_model = OWN(malloc(2 * HALF));
        write_pattern(lane->peer_model, 2 * HALF, lane->end->peer.memory.seed, 0);
    }
    for (uint64_t step = 0, steps = setting("STEPS", 300); step < steps; step++) {
        struct lane *lane = &lanes[roll(LANES)];

        note("step %ju of seed %ju", (uintmax_t)step, (uintmax_t)test_seed());
        act(lane);
        VERIFY(lane->buffer);
        CHECK(!poll_one(send_cq, &wc) && !poll_one(recv_cq, &wc));
        MEET();
    }
}

PAIR(first_sequence)
{
    run_model(1);
}

PAIR(second_sequence)
{
    run_model(2);
}
