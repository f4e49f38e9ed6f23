/*
 * A member of a crowd. The two ends of a connection take turns: each does some checked requests,
 * and passes the turn on with a message. So one lost completion or event stalls the connection for
 * good, and that is noticed. A member never waits for one peer. Every third always sleeps, since a
 * poll would make up for a lost event; the others poll and sleep by turns. It has a CQ for each
 * connection if its number is even, or else one for all.
 */
#include <poll.h>

#include "crowd.h"
#include "harness/footprint.h"
#include "harness/supervisor.h"

#define LONGEST_PAUSE_NS (4 * AR_SECOND)

enum {
    MAX_CALLS = 8 * MOST_MEMBERS,
    SLOT = 64 * 1024,
    MOST_TURNS = 64,
    QUEUE_DEPTH = 4,
    NAP_MS = 50,
    LOCAL_ACK_TIMEOUT = 10, /* 4 ms: on shared memory, no time-out may count against a live peer */
};

/* The private data of a request and of a reply. */
struct greeting {
    uint64_t connection;
    uint64_t address;
    uint32_t key;
    uint32_t client, client_life;
    uint32_t server, server_life;
};

struct memory {
    uint8_t inbox[SLOT];
    uint8_t outbox[SLOT];
    uint8_t for_writes[SLOT];
    uint8_t read_back[SLOT];
    uint64_t counter;
    uint64_t fetched;
};

/* One end of a connection. */
static struct call {
    struct rdma_cm_id *id; /* NULL if the slot is free */
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    struct memory *memory;
    struct greeting greeting; /* with the peer's memory */
    bool is_client;
    bool is_established;
    bool is_closing;
    bool has_turn;
    uint32_t pending; /* requests */
    uint32_t turns_left;
    uint32_t seed;
    uint32_t length;
    uint64_t additions;
    uint64_t posted_ns;
    uint64_t advanced_ns;
    uint64_t pauses_until_ns; /* or 0 */
} calls[MAX_CALLS];

static struct call *calls_end = calls; /* none is used from here on */
static struct call *outgoing[MOST_MEMBERS];
static uint32_t number;
static struct member *self;
static struct ibv_pd *pd;
static struct ibv_comp_channel *completions;
static struct ibv_cq *common_cq;
static bool sleeps;

#define FOR_EACH_CALL(call)                                          \
    for (struct call * (call) = calls; (call) < calls_end; (call)++) \
        if ((call)->id)

static uint32_t peer_number(const struct call *call)
{
    return call->is_client ? call->greeting.server : call->greeting.client;
}

static bool has_lost_an_end(const struct call *call)
{
    const struct greeting *greeting = &call->greeting;

    return crowd->members[greeting->client].life != greeting->client_life ||
           crowd->members[greeting->server].life != greeting->server_life;
}

static _Atomic uint64_t *closed_mark(const struct call *call)
{
    return &crowd->members[call->greeting.client].closed[call->greeting.server];
}

static bool is_ending(const struct call *call)
{
    return has_lost_an_end(call) || *closed_mark(call) >= call->greeting.connection;
}

static _Noreturn void fail_call(const struct call *call, const char *what, int status)
{
    fail("member %u, the %s of member %u: %s (%d); established %d, closing %d, ending %d, peer "
         "killed %d, has the turn %d, %u pending, %s",
         number, call->is_client ? "client" : "server", peer_number(call), what, status,
         call->is_established, call->is_closing, is_ending(call), has_lost_an_end(call),
         call->has_turn, call->pending, sleeps ? "sleeping" : "polling");
}

static struct call *new_call(struct rdma_cm_id *id, struct greeting greeting, bool is_client)
{
    struct call *call = calls;

    while (call->id)
        CHECK(++call < calls + MAX_CALLS);
    if (call == calls_end)
        calls_end++;
    *call = (struct call){
        .id = id, .greeting = greeting, .is_client = is_client, .advanced_ns = ar_now_ns()};
    id->context = call;
    return call;
}

static void drop(struct call *call)
{
    destroy(call->id);
    if (call->cq && call->cq != common_cq)
        CHECK_OK(ibv_destroy_cq(call->cq));
    if (call->mr) {
        CHECK_OK(ibv_dereg_mr(call->mr));
        CHECK_OK(munmap(call->memory, sizeof(*call->memory)));
    }
    if (call->is_client)
        outgoing[call->greeting.server] = NULL;
    *call = (struct call){0};
}

static void hang_up_call(struct call *call)
{
    for (uint64_t mark = *closed_mark(call); mark < call->greeting.connection;)
        atomic_compare_exchange_weak(closed_mark(call), &mark, call->greeting.connection);
    call->is_closing = true;
    CHECK_OK(rdma_disconnect(call->id));
}

/* Requests. */

static uint64_t id_of(const struct call *call)
{
    return call->greeting.connection * MAX_CALLS + (uint64_t)(call - calls);
}

static void post_receive(struct call *call)
{
    struct ibv_sge sge = {(uintptr_t)call->memory->inbox, SLOT, call->mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = id_of(call), .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad;

    CHECK_OK(ibv_post_recv(call->id->qp, &wr, &bad));
}

static void post_request(struct call *call, enum ibv_wr_opcode opcode, void *data, uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)data, length, call->mr->lkey};
    struct ibv_send_wr wr = {.wr_id = id_of(call),
                             .sg_list = &sge,
                             .num_sge = 1,
                             .opcode = opcode,
                             .imm_data = call->seed};
    struct ibv_send_wr *bad;

    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        wr.wr.atomic.remote_addr = call->greeting.address + offsetof(struct memory, counter);
        wr.wr.atomic.compare_add = 1;
        wr.wr.atomic.rkey = call->greeting.key;
    } else {
        wr.wr.rdma.remote_addr = call->greeting.address + offsetof(struct memory, for_writes);
        wr.wr.rdma.rkey = call->greeting.key;
    }
    CHECK_OK(ibv_post_send(call->id->qp, &wr, &bad));
    call->pending++;
}

/* A long run has bursts and lulls, and leaves some CPU time to the soaks beside it. */
static bool pauses(struct call *call)
{
    if (!call->pauses_until_ns && crowd->has_lulls && draw_below(&dice, 4) == 0)
        call->pauses_until_ns = ar_now_ns() + draw_below(&dice, LONGEST_PAUSE_NS);
    if (ar_now_ns() >= call->pauses_until_ns)
        call->pauses_until_ns = 0;
    return call->pauses_until_ns;
}

static void take_turn(struct call *call)
{
    struct memory *memory = call->memory;

    if (!call->is_established || call->is_closing || !call->has_turn || call->pending)
        return;
    if (call->is_client && pauses(call))
        return;
    if (call->is_client && (!call->turns_left-- || crowd->rests)) {
        hang_up_call(call);
        return;
    }
    call->has_turn = false;
    call->seed = (uint32_t)draw(&dice);
    call->length = 1 + (uint32_t)draw_below(&dice, (uint64_t)SLOT >> draw_below(&dice, 14));
    call->posted_ns = ar_now_ns();
    write_pattern(memory->outbox, call->length, call->seed, 0);
    if (draw_below(&dice, 3) == 0) {
        post_request(call, IBV_WR_RDMA_WRITE, memory->outbox, call->length);
        post_request(call, IBV_WR_RDMA_READ, memory->read_back, call->length);
    }
    if (draw_below(&dice, 4) == 0)
        post_request(call, IBV_WR_ATOMIC_FETCH_AND_ADD, &memory->fetched, sizeof(uint64_t));
    post_request(call, IBV_WR_SEND_WITH_IMM, memory->outbox, call->length);
}

static void handle_error(struct call *call, enum ibv_wc_status status)
{
    /* The error that caused a flush is reported by itself, here or at the peer. */
    if (status != IBV_WC_WR_FLUSH_ERR && !call->is_closing && !is_ending(call))
        fail_call(call, ibv_wc_status_str(status), (int)((ar_now_ns() - call->posted_ns) / AR_MS));
}

static void complete(const struct ibv_wc *wc)
{
    struct call *call = &calls[wc->wr_id % MAX_CALLS];

    if (!call->id || id_of(call) != wc->wr_id)
        return;
    if (wc->status != IBV_WC_SUCCESS) {
        handle_error(call, wc->status);
        return;
    }
    if (wc->opcode == IBV_WC_RECV) {
        CHECK(!call->has_turn);
        CHECK_PATTERN(call->memory->inbox, wc->byte_len, wc->imm_data, 0);
        post_receive(call);
        call->has_turn = true;
    } else {
        CHECK(call->pending--);
        self->requests++;
    }
    if (wc->opcode == IBV_WC_RDMA_READ)
        CHECK_PATTERN(call->memory->read_back, call->length, call->seed, 0);
    if (wc->opcode == IBV_WC_FETCH_ADD)
        CHECK_EQ(call->memory->fetched, call->additions++);
    call->advanced_ns = ar_now_ns();
    take_turn(call);
}

/* It takes all that is there before it answers any, or the answers could keep it here for ever. */
static void drain(struct ibv_cq *cq)
{
    static struct ibv_wc taken[MAX_CALLS * (QUEUE_DEPTH + 1)];
    const int count = ibv_poll_cq(cq, ar_countof(taken), taken);

    CHECK(count >= 0);
    for (int i = 0; i < count; i++)
        complete(&taken[i]);
}

static void arm_and_drain(struct ibv_cq *cq)
{
    CHECK_OK(ibv_req_notify_cq(cq, 0));
    drain(cq);
}

static void visit_cqs(void (*visit)(struct ibv_cq *cq))
{
    if (common_cq)
        visit(common_cq);
    FOR_EACH_CALL(call)
    if (call->cq && call->cq != common_cq)
        visit(call->cq);
}

/* Connections. */

static struct ibv_cq *make_cq(int calls_served)
{
    struct ibv_cq *cq =
        ibv_create_cq(pd->context, calls_served * (QUEUE_DEPTH + 1), NULL, completions, 0);

    CHECK(cq);
    CHECK_OK(ibv_req_notify_cq(cq, 0));
    return cq;
}

/* Fails only if the request has been withdrawn. */
static int equip_and_greet(struct call *call)
{
    struct ibv_cq *cq = call->cq = common_cq ?: make_cq(1);
    struct ibv_qp_init_attr init = {.send_cq = cq,
                                    .recv_cq = cq,
                                    .cap = {QUEUE_DEPTH, 1, 1, 1, 0},
                                    .qp_type = IBV_QPT_RC,
                                    .sq_sig_all = 1};
    struct greeting greeting = call->greeting;
    struct rdma_conn_param param = {.private_data = &greeting,
                                    .private_data_len = sizeof(greeting),
                                    .responder_resources = 2,
                                    .initiator_depth = 2,
                                    .retry_count = 7,
                                    .rnr_retry_count = 7};
    uint8_t timeout = LOCAL_ACK_TIMEOUT;

    call->memory = (struct memory *)map_pages(sizeof(*call->memory));
    CHECK(call->mr = ibv_reg_mr(pd, call->memory, sizeof(*call->memory), FULL_ACCESS));
    greeting.address = (uintptr_t)call->memory;
    greeting.key = call->mr->rkey;
    if (dev.is_local)
        CHECK_OK(rdma_set_option(call->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
                                 sizeof(timeout)));
    if (rdma_create_qp(call->id, pd, &init))
        return -1;
    post_receive(call);
    return call->is_client ? rdma_connect(call->id, &param) : rdma_accept(call->id, &param);
}

static void dial(uint32_t server)
{
    const uint64_t listener = crowd->members[server].listener;
    union location address = host((uint16_t)listener);
    struct rdma_cm_id *id;

    if (listener >> 32 != crowd->members[server].life)
        return;

    const struct greeting greeting = {.connection = ++crowd->last_connection,
                                      .client = number,
                                      .client_life = my_life,
                                      .server = server,
                                      .server_life = (uint32_t)(listener >> 32)};
    CHECK_OK(rdma_create_id(channel(), &id, NULL, RDMA_PS_TCP));
    outgoing[server] = new_call(id, greeting, true);
    outgoing[server]->turns_left = (uint32_t)draw_below(&dice, MOST_TURNS >> draw_below(&dice, 6));
    CHECK_OK(rdma_resolve_addr(id, NULL, &address.any, PATIENCE_MS));
}

static void handle_event(const struct seen *seen)
{
    const struct rdma_cm_event *event = &seen->event;
    struct call *call = event->id->context;
    struct greeting greeting;

    memcpy(&greeting, seen->data, sizeof(greeting));
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
        call = new_call(event->id, greeting, false);
    call->advanced_ns = ar_now_ns();
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        CHECK_OK(rdma_resolve_route(call->id, PATIENCE_MS));
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        CHECK_OK(equip_and_greet(call));
        break;
    case RDMA_CM_EVENT_CONNECT_REQUEST:
        /* It may be meant for an earlier owner of the port. */
        if (has_lost_an_end(call) || equip_and_greet(call)) {
            if (!has_lost_an_end(call))
                fail_call(call, "cannot accept", errno);
            drop(call);
        }
        break;
    case RDMA_CM_EVENT_ESTABLISHED:
        call->is_established = true;
        if (call->is_client) {
            CHECK_EQ(greeting.connection, call->greeting.connection);
            call->greeting = greeting;
            call->has_turn = true;
            self->connections++;
        }
        take_turn(call);
        break;
    default:
        if (!has_lost_an_end(call) &&
            !(event->event == RDMA_CM_EVENT_DISCONNECTED && !event->status && is_ending(call)))
            fail_call(call, rdma_event_str(event->event), event->status);
        drop(call);
    }
}

/* Returns whether it has any connection. Even one whose peer was killed must get its event. */
static bool tend_calls(void)
{
    const uint64_t now_ns = ar_now_ns();
    bool has_any = false;

    self->alive_ns = now_ns;
    for (uint32_t other = 0; other < crowd->size && !crowd->rests; other++)
        if (other != number && (other + number) % 2 == (other < number) && !outgoing[other])
            dial(other);
    FOR_EACH_CALL(call)
    {
        const uint64_t resumed_ns =
            ar_max(self->resumed_ns, crowd->members[peer_number(call)].resumed_ns);

        if (ar_max(call->advanced_ns, resumed_ns) < now_ns - ar_min(now_ns, HANG_NS))
            fail_call(call, "the connection hangs, or an event was lost", 0);
        if (call->pauses_until_ns)
            take_turn(call);
        has_any = true;
    }
    return has_any;
}

/* While it sleeps, it polls no CQ without an event. */
static void serve(void)
{
    struct pollfd channels[] = {{channel()->fd, POLLIN, 0}, {completions->fd, POLLIN, 0}};
    struct ibv_cq *cq;
    void *context;

    CHECK(poll(channels, sleeps ? 2 : 1, sleeps ? NAP_MS : 0) >= 0);
    if (!sleeps)
        visit_cqs(drain);
    if (channels[1].revents) {
        CHECK_OK(ibv_get_cq_event(completions, &cq, &context));
        ibv_ack_cq_events(cq, 1);
        self->events++;
        arm_and_drain(cq);
    }
    if (channels[0].revents) {
        const struct seen seen = take_event(channel());

        handle_event(&seen);
    }
}

void play_member(uint32_t own_number, uint32_t life)
{
    number = own_number;
    my_life = life;
    self = &crowd->members[number];
    dice = test_seed() + ((uint64_t)life << 32 | number);

    struct ibv_context **contexts = rdma_get_devices(NULL);
    CHECK(contexts && contexts[0]);
    CHECK(pd = ibv_alloc_pd(contexts[0]));
    CHECK(completions = ibv_create_comp_channel(contexts[0]));
    if (number % 2)
        common_cq = make_cq(MAX_CALLS);
    self->listener = (uint64_t)life << 32 | port_of(listen_at(RDMA_PS_TCP, host(0), 0));
    for (uint64_t change_ns = 0;; serve()) {
        if (!tend_calls() && crowd->rests)
            self->heap_kib = own_heap_kib() + 1;
        if (ar_now_ns() < change_ns || (sleeps && number % 3 == 0))
            continue;
        sleeps = !sleeps;
        change_ns = ar_now_ns() + draw_below(&dice, sleeps ? 2 * AR_SECOND : 100 * AR_MS);
        if (sleeps)
            visit_cqs(arm_and_drain);
    }
}
