/*
 * Usage: simulate FIRST_SEED RUNS
 *
 * Each run picks a transport, attributes, weather and two lists of requests, and plays them out.
 * Every message must arrive once, whole and in order, and every atomic must run once, or else the
 * run must end in the error that its retry settings call for. UC may lose messages, but only whole.
 */
#include <inttypes.h>

#include "base/clock.h"
#include "core/queue/qp.h"
#include "link/roce/packet.h"
#include "network.h"

enum {
    REQUESTS = 24,
    MAX_BYTES = 300000,
    PATTERN_BYTES = MAX_BYTES + 256, /* at the start of each end's memory, and never written */
    COUNTER_OFFSET = PATTERN_BYTES,
    AREA_OFFSET = COUNTER_OFFSET + 8,
    ENDLESS = 7,
};

struct request {
    enum ibv_wr_opcode opcode;
    uint32_t length;
    uint32_t source;      /* in the pattern */
    uint32_t destination; /* in the peer's memory, or for a result in our own */
    uint64_t counter;     /* what an atomic must find */
    bool signaled;
};

struct side {
    struct fixture_end end;
    struct side *peer;
    struct ibv_qp_attr attr;
    struct request requests[REQUESTS];
    uint32_t count;
    uint32_t posted;
    uint32_t completed;
    uint32_t receives_posted; /* these two count through the peer's requests */
    uint32_t delivered;
    uint32_t memory_bytes;
    uint64_t next_post_ns;
    uint64_t next_receive_ns;
    uint64_t activity_ns; /* of its first post */
    enum ibv_wc_status failure;
};

static struct side sides[2];
static struct weather weather;
static uint8_t patterns[2][PATTERN_BYTES];
static uint64_t start_harmed;
static uint64_t start_rnr_retries;
static uint64_t outcomes[IBV_WC_GENERAL_ERR];
static bool is_reliable;

static bool is_atomic(const struct request *request)
{
    return request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
           request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

static bool is_rd_atomic(const struct request *request)
{
    return is_atomic(request) || request->opcode == IBV_WR_RDMA_READ;
}

static bool takes_receive(const struct request *request)
{
    return !is_rd_atomic(request) && request->opcode != IBV_WR_RDMA_WRITE;
}

static uint32_t random_length(uint32_t mtu)
{
    switch (network_random(8)) {
    case 0:
        return network_random(5);
    case 1:
        return mtu * (1 + network_random(3)) + network_random(3) - 1;
    case 2:
        return network_random(network_random(8) ? 20 * mtu : MAX_BYTES);
    default:
        return network_random(3 * mtu);
    }
}

static void plan_requests(struct side *side, uint32_t count)
{
    uint64_t counter = 0;

    for (side->count = 0; side->count < count; side->count++) {
        struct request *request = &side->requests[side->count];

        /* The enumeration starts with the writes and sends, then the read and the atomics. */
        request->opcode =
            is_reliable ? network_random(IBV_WR_ATOMIC_FETCH_AND_ADD + 1) : IBV_WR_SEND_WITH_IMM;
        request->length = is_atomic(request) ? 8 : random_length(ar_mtu_bytes(side->attr.path_mtu));
        request->source = network_random(256);
        request->signaled = side->count + 1 == count || network_random(2);
        request->counter = counter;
        counter += is_atomic(request);

        struct side *owner = is_rd_atomic(request) ? side : side->peer;
        request->destination = owner->memory_bytes;
        owner->memory_bytes += is_reliable ? request->length : MAX_BYTES;
    }
}

static void post_request(struct side *side)
{
    const uint32_t index = side->posted++;
    const struct request *request = &side->requests[index];
    const struct fixture_end *peer = &side->peer->end;
    const uint32_t local = is_rd_atomic(request) ? request->destination : request->source;
    const uint32_t split = !is_atomic(request) && index % 3 == 0 ? request->length / 3 : 0;
    struct ibv_sge sges[] = {fixture_sge(&side->end, local, split),
                             fixture_sge(&side->end, local + split, request->length - split)};
    struct ibv_send_wr wr = {
        .wr_id = index,
        .sg_list = sges + !split,
        .num_sge = 2 - !split,
        .opcode = request->opcode,
        .send_flags = (request->signaled ? IBV_SEND_SIGNALED : 0) |
                      (is_reliable && index % 11 == 5 ? IBV_SEND_FENCE : 0),
        .imm_data = index,
        .wr.rdma = {is_rd_atomic(request) ? request->source : request->destination, peer->mr->rkey},
        .qp_type.xrc.remote_srqn = peer->srq_number,
    };

    if (is_atomic(request)) {
        wr.wr.atomic.remote_addr = COUNTER_OFFSET;
        wr.wr.atomic.rkey = peer->mr->rkey;
        wr.wr.atomic.compare_add = wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 1 : request->counter;
        wr.wr.atomic.swap = request->counter + 1;
    }
    if (!index)
        side->activity_ns = fixture_now_ns;
    FIXTURE_CHECK(fixture_post_send(&side->end, &wr) == 0);
    side->next_post_ns = side->posted == side->count ? AR_NEVER
                         : network_random(3)         ? fixture_now_ns
                                                     : fixture_now_ns + network_random(200 * AR_US);
}

static void post_receive(struct side *side)
{
    const uint32_t index = side->receives_posted++;
    const struct request *request = &side->peer->requests[index];

    if (takes_receive(request))
        FIXTURE_CHECK(fixture_post_receive(&side->end, index, request->destination,
                                           is_reliable ? request->length : MAX_BYTES) == 0);
    if (side->receives_posted == side->peer->count)
        side->next_receive_ns = AR_NEVER;
    else if (is_reliable && !network_random(10))
        side->next_receive_ns = fixture_now_ns + network_random(3 * AR_MS);
}

/* Checks that a request of `side` has had its whole effect. */
static void check_effect(const struct side *side, const struct request *request, uint32_t at)
{
    const struct side *source = is_rd_atomic(request) ? side->peer : side;
    const uint8_t *found = source->peer->end.memory + at;

    if (is_atomic(request))
        FIXTURE_CHECK(memcmp(found, &request->counter, 8) == 0);
    else
        FIXTURE_CHECK(memcmp(found, patterns[source - sides] + request->source, request->length) ==
                      0);
}

static void check_arrival(struct side *side, const struct ibv_wc *wc)
{
    const struct request *requests = side->peer->requests;
    const uint32_t index = is_reliable ? wc->wr_id : wc->imm_data;

    FIXTURE_CHECK(index >= side->delivered && index < side->peer->posted);
    /* Writes that went before it have landed, and no message was skipped. */
    for (; is_reliable && side->delivered < index; side->delivered++) {
        const struct request *earlier = &requests[side->delivered];
        FIXTURE_CHECK(!takes_receive(earlier));
        if (!is_rd_atomic(earlier))
            check_effect(side->peer, earlier, earlier->destination);
    }
    side->delivered = index + 1;
    FIXTURE_CHECK(wc->byte_len == requests[index].length);
    FIXTURE_CHECK(requests[index].opcode == IBV_WR_SEND ? !(wc->wc_flags & IBV_WC_WITH_IMM)
                                                        : wc->imm_data == index);
    check_effect(side->peer, &requests[index], requests[wc->wr_id].destination);
}

static void check_failure(const struct side *side, enum ibv_wc_status status)
{
    const struct ibv_qp_attr *attr = &side->attr;

    if (status == IBV_WC_RNR_RETRY_EXC_ERR) {
        FIXTURE_CHECK(attr->rnr_retry != ENDLESS);
        FIXTURE_CHECK(ar_counter_read(&fixture_device, AR_COUNT_RNR_RETRIES) - start_rnr_retries >=
                      attr->rnr_retry);
        return;
    }
    FIXTURE_CHECK(status == IBV_WC_RETRY_EXC_ERR);
    /* With all of its retries, a QP gives up only on a peer that is out of reach. */
    FIXTURE_CHECK(
        fixture_now_ns >= weather.blackout_ns || !side->peer->end.transport.qp ||
        (attr->retry_cnt < ENDLESS && network_totals.harmed - start_harmed > attr->retry_cnt));
    FIXTURE_CHECK(!attr->retry_cnt || fixture_now_ns - side->activity_ns >=
                                          (attr->retry_cnt + 1) * ar_ack_timeout_ns(attr->timeout));
}

static void check_completion(struct side *side, const struct ibv_wc *wc)
{
    FIXTURE_CHECK(wc->wr_id >= side->completed && wc->wr_id < side->posted);
    if (side->failure) {
        FIXTURE_CHECK(wc->status == IBV_WC_WR_FLUSH_ERR && wc->wr_id == side->completed++);
        return;
    }
    for (; side->completed <= wc->wr_id; side->completed++) {
        const struct request *request = &side->requests[side->completed];
        const bool is_last = side->completed == wc->wr_id;

        FIXTURE_CHECK(is_last ? request->signaled || wc->status : !request->signaled);
        if (is_last && wc->status)
            check_failure(side, side->failure = wc->status);
        else if (is_reliable)
            check_effect(side, request, request->destination);
    }
}

static void act(struct side *side)
{
    struct ibv_wc wc;

    while (side->next_receive_ns <= fixture_now_ns)
        post_receive(side);
    while (side->next_post_ns <= fixture_now_ns)
        post_request(side);
    while (ibv_poll_cq(side->end.send_cq, 1, &wc) == 1)
        check_completion(side, &wc);
    while (ibv_poll_cq(side->end.recv_cq, 1, &wc) == 1) {
        FIXTURE_CHECK(!wc.status || (wc.status == IBV_WC_WR_FLUSH_ERR && side->failure));
        if (!wc.status)
            check_arrival(side, &wc);
    }
}

static void play(void)
{
    const uint64_t limit_ns = fixture_now_ns + 600 * AR_SECOND;

    for (;;) {
        uint64_t next_ns = network_deadline();
        for (const struct side *side = sides; side < sides + 2; side++)
            next_ns = ar_min(ar_min(next_ns, fixture_deadline(&side->end)),
                             ar_min(side->next_post_ns, side->next_receive_ns));
        if (next_ns == AR_NEVER)
            return;
        FIXTURE_CHECK(next_ns < limit_ns);
        fixture_now_ns = ar_max(fixture_now_ns, next_ns);
        network_deliver();
        for (struct side *side = sides; side < sides + 2; side++) {
            fixture_settle(&side->end, true);
            act(side);
            fixture_tick(&side->end);
            act(side);
        }
    }
}

static void check_end(const struct side *side)
{
    uint64_t atomics = 0;
    uint64_t counter;

    FIXTURE_CHECK(side->completed == side->count);
    FIXTURE_CHECK(memcmp(side->end.memory, patterns[side - sides], PATTERN_BYTES) == 0);
    for (uint32_t i = 0; i < side->count; i++) {
        atomics += is_atomic(&side->requests[i]);
        if (takes_receive(&side->requests[i]) && !side->failure &&
            (is_reliable || (network_totals.harmed == start_harmed && !~weather.blackout_ns)))
            FIXTURE_CHECK(side->peer->delivered > i);
    }
    memcpy(&counter, side->peer->end.memory + COUNTER_OFFSET, 8);
    FIXTURE_CHECK(side->failure ? counter <= atomics : counter == atomics);
}

static void carry(struct fixture_end *end, const struct ar_frame *frame)
{
    network_send(&ar_container_of(end, struct side, end)->peer->end, frame);
}

static void choose_conditions(void)
{
    const enum ibv_mtu mtu = IBV_MTU_256 + network_random(5);

    /* UC cannot tell a message that comes late or twice from a new one. */
    weather = (struct weather){
        .loss = network_random(5) ? network_random(101) : 0,
        .duplication = is_reliable && network_random(2) ? network_random(50) : 0,
        .reordering = is_reliable && network_random(2) ? network_random(50) : 0,
        .corruption = network_random(2) ? network_random(20) : 0,
        .latency_ns = 2 * AR_US + network_random(network_random(4) ? 50 * AR_US : 5 * AR_MS),
        .blackout_ns = network_random(12) ? AR_NEVER : fixture_now_ns + network_random(AR_MS),
    };
    network_set_weather(&weather);
    for (size_t i = 0; i < 2; i++) {
        struct ibv_qp_attr *attr = &sides[i].attr;

        sides[i] = (struct side){.peer = &sides[!i], .attr = fixture_defaults()};
        sides[i].memory_bytes = AREA_OFFSET;
        attr->path_mtu = mtu;
        attr->sq_psn =
            network_random(2) ? AR_PSN_MASK - network_random(40) : network_random(1 << 24);
        attr->max_rd_atomic = 1 + network_random(8);
        attr->min_rnr_timer = 1 + network_random(16);
        attr->timeout = 1 + network_random(16);
        attr->retry_cnt = network_random(6) ? ENDLESS : network_random(ENDLESS);
        attr->rnr_retry = network_random(12) ? ENDLESS : network_random(ENDLESS);
    }
}

static void run(uint64_t seed)
{
    static const enum ibv_qp_type kinds[][2] = {
        {IBV_QPT_UC, IBV_QPT_UC}, {IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV}, {IBV_QPT_RC, IBV_QPT_RC}};

    network_reset(seed);

    const enum ibv_qp_type *types = kinds[ar_min(network_random(10), 2)];
    is_reliable = types[0] != IBV_QPT_UC;
    choose_conditions();
    start_harmed = network_totals.harmed;
    start_rnr_retries = ar_counter_read(&fixture_device, AR_COUNT_RNR_RETRIES);
    plan_requests(&sides[0], REQUESTS);
    plan_requests(&sides[1], types[0] == types[1] ? network_random(REQUESTS) : 0);
    for (size_t i = 0; i < 2; i++) {
        fixture_open(&sides[i].end, types[i], sides[i].memory_bytes, carry);
        memcpy(sides[i].end.memory, patterns[i], PATTERN_BYTES);
    }
    for (struct side *side = sides; side < sides + 2; side++) {
        side->attr.dest_qp_num = side->peer->end.qp->qp_num;
        side->attr.rq_psn = side->peer->attr.sq_psn;
        side->attr.max_dest_rd_atomic = side->peer->attr.max_rd_atomic;
        side->next_post_ns = side->count ? fixture_now_ns : AR_NEVER;
        side->next_receive_ns = side->peer->count ? fixture_now_ns : AR_NEVER;
        fixture_connect(&side->end, side->attr);
    }
    play();
    check_end(&sides[0]);
    check_end(&sides[1]);
    outcomes[sides[0].failure ?: sides[1].failure]++;
    fixture_close(&sides[0].end);
    fixture_close(&sides[1].end);
}

int main(int argc, char **argv)
{
    static char context[40];

    FIXTURE_CHECK(argc == 3);

    const uint64_t first = strtoull(argv[1], NULL, 10);
    const uint64_t runs = strtoull(argv[2], NULL, 10);
    for (size_t i = 0; i < sizeof(patterns); i++)
        patterns[i % 2][i / 2] = 1 + network_random(255);
    fixture_context = context;
    for (uint64_t seed = first; seed < first + runs; seed++) {
        snprintf(context, sizeof(context), "(seed %" PRIu64 ")", seed);
        run(seed);
    }
    printf("%" PRIu64 " runs: %" PRIu64 " whole, %" PRIu64 " out of retries, %" PRIu64
           " out of RNR retries; %" PRIu64 " packets, %" PRIu64 " harmed\n",
           runs, outcomes[IBV_WC_SUCCESS], outcomes[IBV_WC_RETRY_EXC_ERR],
           outcomes[IBV_WC_RNR_RETRY_EXC_ERR], network_totals.packets, network_totals.harmed);
    return 0;
}
