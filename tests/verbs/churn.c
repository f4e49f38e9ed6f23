/*
 * Threads mix traffic with every change that memory can undergo, and check each byte. Each thread
 * plays the same seeded script as one thread of the other process. Meanwhile a bystander allocates
 * and checks memory that is never registered, often where a region has just been.
 */
#include "harness/blocks.h"
#include "harness/harness.h"

#define LANES 3
#define BLOCKS 4 /* of each lane in each process; all but one can be in use at once */
#define ADDEND 0x0101

struct lane {
    int number;
    int channel;
    uint64_t random;
    uint64_t step;
    uint64_t requests;
    uint64_t refusals;
    struct end *end;
    struct block blocks[BLOCKS][2];
};

struct place {
    struct block *block;
    const struct region *region;
    size_t start;
    bool is_reached;
};

struct transfer {
    enum ibv_wr_opcode opcode;
    int poster;
    size_t length;
    size_t cut; /* between two SGEs, or 0 */
    uint64_t seed;
    struct place local;
    struct place remote;
};

static uint64_t deadline_ns;

static bool is_atomic(const struct transfer *transfer)
{
    return transfer->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static bool fetches(const struct transfer *transfer)
{
    return transfer->opcode == IBV_WR_RDMA_READ || is_atomic(transfer);
}

static const struct place *source_of(const struct transfer *transfer)
{
    return fetches(transfer) ? &transfer->remote : &transfer->local;
}

static const struct place *destination_of(const struct transfer *transfer)
{
    return fetches(transfer) ? &transfer->local : &transfer->remote;
}

static bool is_doomed(const struct transfer *transfer)
{
    return !transfer->local.is_reached || !transfer->remote.is_reached;
}

static bool takes_a_receive(const struct transfer *transfer)
{
    return transfer->poster != rank &&
           (transfer->opcode == IBV_WR_SEND || transfer->opcode == IBV_WR_RDMA_WRITE_WITH_IMM);
}

static struct place choose_region(struct lane *lane, struct block *block)
{
    const size_t first = draw_below(&lane->random, BLOCK_REGIONS);
    size_t i = 0;

    while (i < BLOCK_REGIONS - 1 && !block->regions[(first + i) % BLOCK_REGIONS].length)
        i++;
    return (struct place){.block = block, .region = &block->regions[(first + i) % BLOCK_REGIONS]};
}

static void choose_start(struct lane *lane, struct place *place, size_t length, size_t alignment)
{
    const struct region *region = place->region;
    const size_t slack = region->length - length - (alignment - 1);

    place->start = ar_align_up(region->start + draw_below(&lane->random, slack + 1), alignment);
    place->is_reached = reaches(place->block, region, place->start, length);
}

/* Between the two processes' blocks of this number. Returns false if they allow no such thing. */
static bool plan(struct lane *lane, size_t number, struct transfer *transfer)
{
    static const enum ibv_wr_opcode opcodes[] = {
        IBV_WR_RDMA_WRITE,
        IBV_WR_RDMA_WRITE,
        IBV_WR_RDMA_WRITE_WITH_IMM,
        IBV_WR_RDMA_READ,
        IBV_WR_RDMA_READ,
        IBV_WR_SEND,
        IBV_WR_SEND,
        IBV_WR_ATOMIC_FETCH_AND_ADD,
    };
    uint64_t *random = &lane->random;

    transfer->opcode = opcodes[draw_below(random, ar_countof(opcodes))];
    transfer->poster = (int)draw_below(random, 2);
    transfer->seed = draw(random);
    transfer->local = choose_region(lane, &lane->blocks[number][transfer->poster]);
    transfer->remote = choose_region(lane, &lane->blocks[number][!transfer->poster]);

    const size_t most = ar_min(transfer->local.region->length, transfer->remote.region->length);
    if (most < 16)
        return false;
    /* Short ones, and ones that nearly fill a region. */
    const size_t size = draw_size(random, most);
    transfer->length = draw_below(random, 2) ? size : most + 1 - size;
    transfer->cut = draw_below(random, 4) ? 0 : draw_below(random, transfer->length);
    if (is_atomic(transfer)) {
        transfer->length = 8;
        transfer->cut = 0;
    }
    choose_start(lane, &transfer->local, transfer->length, is_atomic(transfer) ? 8 : 1);
    choose_start(lane, &transfer->remote, transfer->length, is_atomic(transfer) ? 8 : 1);
    /* Either fault could be found first. */
    return transfer->local.is_reached || transfer->remote.is_reached;
}

static int make_list(const struct transfer *transfer, const struct place *place,
                     struct ibv_sge list[2])
{
    const uint64_t address = place->region->base + place->start;
    const uint32_t lkey = place->region->mr->lkey;

    list[0] = (struct ibv_sge){address, (uint32_t)(transfer->cut ?: transfer->length), lkey};
    list[1] = (struct ibv_sge){address + transfer->cut,
                               (uint32_t)(transfer->length - transfer->cut), lkey};
    return transfer->cut ? 2 : 1;
}

static void prepare(struct lane *lane, const struct transfer *transfer)
{
    const struct place *source = source_of(transfer);
    struct ibv_sge list[2];

    if (is_mine(source->block) && source->is_reached)
        store_bytes(&source->block->memory, source->start, transfer->length, transfer->seed, 0);
    if (takes_a_receive(transfer)) {
        const int count = make_list(transfer, &transfer->remote, list);

        CHECK_OK(post_recv_list(lane->end, transfer->seed, list,
                                transfer->opcode == IBV_WR_SEND ? count : 0));
    }
}

static void launch(struct lane *lane, const struct transfer *transfer)
{
    const struct place *remote = &transfer->remote;
    struct ibv_sge list[2];

    if (transfer->poster != rank)
        return;

    const struct request request = {.opcode = transfer->opcode,
                                    .id = transfer->seed,
                                    .list = list,
                                    .count = make_list(transfer, &transfer->local, list),
                                    .remote = remote->region->base + remote->start,
                                    .rkey = remote->region->rkey,
                                    .compare_add = ADDEND};
    CHECK_OK(post(lane->end, &request));
}

static void await(struct lane *lane, const struct transfer *transfer)
{
    const bool is_send = transfer->opcode == IBV_WR_SEND;
    enum ibv_wc_status status = IBV_WC_SUCCESS;

    if (!transfer->local.is_reached)
        status = IBV_WC_LOC_PROT_ERR;
    else if (!transfer->remote.is_reached)
        status = is_send ? IBV_WC_REM_OP_ERR : IBV_WC_REM_ACCESS_ERR;

    if (transfer->poster == rank)
        AT(expect_wc(lane->end->send_cq, transfer->seed, status));
    else if (takes_a_receive(transfer) && status == IBV_WC_SUCCESS)
        CHECK_EQ(EXPECT_WC(lane->end->recv_cq, transfer->seed, SUCCESS).byte_len, transfer->length);
    else if (status == IBV_WC_REM_OP_ERR)
        EXPECT_WC(lane->end->recv_cq, transfer->seed, LOC_PROT_ERR);
}

static void check_arrival(const struct transfer *transfer)
{
    const struct place *to = destination_of(transfer);
    const struct place *from = source_of(transfer);

    if (is_mine(to->block)) {
        expect_bytes(&to->block->memory, to->start, transfer->length, transfer->seed, 0);
        VERIFY_RANGE(&to->block->memory, to->start, transfer->length);
    } else if (is_atomic(transfer)) {
        uint64_t word = 0;

        write_pattern((uint8_t *)&word, sizeof(word), transfer->seed, 0);
        expect_word(&from->block->memory, from->start, word + ADDEND);
    }
}

static void recover(struct lane *lane, const struct transfer *transfer)
{
    const struct place *to = destination_of(transfer);
    const struct place *from = source_of(transfer);
    struct ibv_wc wc;

    MEET();
    while (poll_one(lane->end->recv_cq, &wc))
        CHECK(wc.status != IBV_WC_SUCCESS);
    reconnect(lane->end);
    lane->end->peer.memory.addr = 0;
    if (is_mine(to->block))
        accept_reachable(to->block, to->region, to->start, transfer->length);
    else if (is_atomic(transfer))
        accept_reachable(from->block, from->region, from->start, transfer->length);
    verify_block(is_mine(to->block) ? to->block : from->block);
    lane->refusals++;
}

static void check_and_overwrite(void *argument)
{
    const struct block *block = argument;

    verify_block(block);
    if (block->kind != BLOCK_SHARED && block->pages[0] == PAGE_OPEN)
        memset(block->mapping, 0, ar_min(block->size, dev.page));
}

/* Does something to a block that no request uses, or renews a region beside one that is in use. */
static struct block *disturb(struct lane *lane, size_t idle, const struct transfer *busy)
{
    const uint64_t choice = draw_below(&lane->random, 100);
    const int owner = (int)draw_below(&lane->random, 2);
    const size_t region = draw_below(&lane->random, BLOCK_REGIONS);
    struct block *block = &lane->blocks[idle][owner];

    if (choice < 25 && busy) {
        const struct place *place = owner == busy->poster ? &busy->local : &busy->remote;

        block = place->block;
        if (place->region != &block->regions[region])
            renew_region(block, &block->regions[region], &lane->random);
    } else if (choice < 50) {
        renew_region(block, &block->regions[region], &lane->random);
    } else if (choice < 75) {
        change_block(block, &lane->random);
    } else if (choice < 98) {
        retire_block(block, &lane->random);
        make_block(block, owner, &lane->random);
    } else if (is_mine(block)) {
        expect_child_success(start_child(check_and_overwrite, block));
    }
    return block;
}

static void take_step(struct lane *lane)
{
    const size_t idle = draw_below(&lane->random, BLOCKS);
    struct transfer transfers[BLOCKS - 1];
    size_t count = 0;

    /* One that fails would flush the others, so it goes alone. */
    for (size_t i = 1; i < BLOCKS && !(count && is_doomed(transfers)); i++) {
        if (plan(lane, (idle + i) % BLOCKS, &transfers[count]) &&
            (!count || !is_doomed(&transfers[count])))
            count++;
    }
    note("seed %ju, lane %d, step %ju; first of %zu: opcode %d, %zu bytes", (uintmax_t)test_seed(),
         lane->number, (uintmax_t)lane->step, count, count ? (int)transfers->opcode : -1,
         count ? transfers->length : 0);
    for (size_t i = 0; i < count; i++)
        prepare(lane, &transfers[i]);
    MEET();
    for (size_t i = 0; i < count; i++)
        launch(lane, &transfers[i]);

    struct block *changed = disturb(lane, idle, count ? transfers : NULL);
    for (size_t i = 0; i < count; i++)
        await(lane, &transfers[i]);
    share_regions(changed);
    for (size_t i = 0; i < count; i++) {
        if (is_doomed(&transfers[i]))
            recover(lane, &transfers[i]);
        else
            check_arrival(&transfers[i]);
    }
    lane->requests += count;
}

static bool goes_on(const struct lane *lane)
{
    if (lane->step < setting("STEPS", 300))
        return true;

    const bool has_time = ar_now_ns() < deadline_ns;
    return exchange_number(has_time) && has_time;
}

static void *run_lane(void *argument)
{
    struct lane *lane = argument;

    use_channel(lane->channel);
    /* Requests give whole addresses. */
    lane->end->peer.memory.addr = 0;
    for (int i = 0; i < 2 * BLOCKS; i++) {
        make_block(&lane->blocks[i / 2][i % 2], i % 2, &lane->random);
        share_regions(&lane->blocks[i / 2][i % 2]);
    }
    for (; goes_on(lane); lane->step++)
        take_step(lane);
    for (int i = 0; i < 2 * BLOCKS; i++)
        retire_block(&lane->blocks[i / 2][i % 2], &lane->random);
    return NULL;
}

static atomic_bool is_over;

static void *stand_by(void *unused)
{
    struct {
        uint8_t *bytes;
        size_t size;
    } held[8] = {0};
    uint64_t random = ~test_seed();

    note("in memory that was never registered");
    for (uint64_t turn = 0, kept = 0; kept || !is_over; turn++) {
        const size_t i = turn % ar_countof(held);

        if (held[i].bytes) {
            CHECK_PATTERN(held[i].bytes, held[i].size, turn - ar_countof(held), 0);
            if (i % 2)
                free(held[i].bytes);
            else
                CHECK_OK(munmap(held[i].bytes, held[i].size));
            held[i].bytes = NULL;
            kept--;
        }
        if (is_over)
            continue;
        held[i].size = 64 * draw_size(&random, MIB / 64);
        held[i].bytes = i % 2 ? malloc(held[i].size) : map_pages(held[i].size);
        CHECK(held[i].bytes);
        write_pattern(held[i].bytes, held[i].size, turn, 0);
        kept++;
        sleep_us(300);
    }
    return unused;
}

PAIR(threads_change_memory_under_traffic)
{
    static struct lane lanes[LANES];
    pthread_t threads[LANES + 1];
    uint64_t requests = 0;
    uint64_t refusals = 0;

    only_anyrdma();
    if (setting_is("WAY", "mapped"))
        skip("--zerocopy always has conditions that threads break");
    deadline_ns = ar_now_ns() + setting("SECONDS", 0) * AR_SECOND;
    for (int i = 0; i < LANES; i++) {
        lanes[i].number = i;
        lanes[i].random = test_seed() << 8 | (uint64_t)i;
        lanes[i].channel = new_channel();
        lanes[i].end = CONNECT(.size = KIB);
        CHECK_ALIVE(lanes[i].end);
    }

    const size_t descriptors = proc_entries("/proc/self/fd", NULL);
    CHECK_OK(pthread_create(&threads[LANES], NULL, stand_by, NULL));
    for (int i = 0; i < LANES; i++)
        CHECK_OK(pthread_create(&threads[i], NULL, run_lane, &lanes[i]));
    for (int i = 0; i < LANES; i++) {
        CHECK_OK(pthread_join(threads[i], NULL));
        requests += lanes[i].requests;
        refusals += lanes[i].refusals;
    }
    is_over = true;
    CHECK_OK(pthread_join(threads[LANES], NULL));
    AWAIT(proc_entries("/proc/self/fd", NULL) <= descriptors + 2);
    if (initiator())
        printf("  %ju requests, of which %ju were rightly refused\n", (uintmax_t)requests,
               (uintmax_t)refusals);
}
