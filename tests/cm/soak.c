/* Workers connect, read checked data and hang up, over and over, while they are killed at random.
 */
#include "harness/supervisor.h"
#include "support.h"

enum {
    DATA_BYTES = 3000,
    MAX_CALLS = 256,
};

/* The private data of a request. */
struct greeting {
    int client;
    uint32_t client_life;
    int server;
    uint32_t server_life;
    uint32_t seed;
};

/* The private data of a reply. */
struct window {
    uint64_t address;
    uint32_t key;
};

/* One end of a connection. */
struct call {
    struct rdma_cm_id *id; /* NULL if the slot is free */
    struct ibv_mr *mr;
    struct greeting greeting;
    bool is_read;
    uint8_t data[DATA_BYTES];
};

static _Atomic uint64_t *listeners; /* of each worker: its life, above its port */
static struct call calls[MAX_CALLS];
static struct call *const outgoing = calls;

static bool has_lost_peer(const struct call *call)
{
    const struct greeting *greeting = &call->greeting;

    return call == outgoing ? is_cut_off(greeting->server, greeting->server_life)
                            : is_cut_off(greeting->client, greeting->client_life);
}

static void drop(struct call *call)
{
    /* librdmacm frees its PD with the last id, and loses it if a region is left. */
    if (call->id->qp)
        rdma_destroy_qp(call->id);
    if (call->mr)
        CHECK_OK(rdma_dereg_mr(call->mr));
    destroy(call->id);
    *call = (struct call){0};
}

static void register_data(struct call *call)
{
    CHECK(call->mr = rdma_reg_read(call->id, call->data, DATA_BYTES));
}

static void dial(int other)
{
    const uint64_t listener = listeners[other];
    union location address = host((uint16_t)listener);

    outgoing->greeting =
        (struct greeting){me, my_life, other, (uint32_t)(listener >> 32), (uint32_t)draw(&dice)};
    if (has_lost_peer(outgoing))
        return;
    CHECK_OK(rdma_create_id(channel(), &outgoing->id, outgoing, RDMA_PS_TCP));
    CHECK_OK(rdma_resolve_addr(outgoing->id, NULL, &address.any, PATIENCE_MS));
}

static void send_request(struct call *call)
{
    struct rdma_conn_param param = {.private_data = &call->greeting,
                                    .private_data_len = sizeof(call->greeting),
                                    .initiator_depth = 1,
                                    .retry_count = 7};

    add_qp(call->id);
    register_data(call);
    CHECK_OK(rdma_connect(call->id, &param));
}

static void answer(struct rdma_cm_id *id, const void *private_data)
{
    struct call *call = outgoing + 1;

    while (call->id)
        CHECK(++call < calls + MAX_CALLS);
    call->id = id;
    id->context = call;
    memcpy(&call->greeting, private_data, sizeof(call->greeting));
    CHECK(call->greeting.client >= 0 && call->greeting.client < WORKERS);
    write_pattern(call->data, DATA_BYTES, call->greeting.seed, 0);
    register_data(call);

    const struct window window = {(uintptr_t)call->data, call->mr->rkey};
    struct rdma_conn_param param = {
        .private_data = &window, .private_data_len = sizeof(window), .responder_resources = 1};
    /* The client may have given up on an earlier owner of the port. */
    if (try_add_qp(id) || rdma_accept(id, &param)) {
        CHECK(has_lost_peer(call) || call->greeting.server != me ||
              call->greeting.server_life != my_life);
        drop(call);
    }
}

static void read_and_hang_up(struct call *call, const void *private_data)
{
    struct window window;
    struct ibv_wc wc;

    memcpy(&window, private_data, sizeof(window));
    CHECK_OK(rdma_post_read(call->id, NULL, call->data, DATA_BYTES, call->mr, 0, window.address,
                            window.key));
    UNTIL(poll_one(call->id->send_cq, &wc)) {
        if (has_lost_peer(call))
            return;
    }
    if (wc.status != IBV_WC_SUCCESS) {
        if (!has_lost_peer(call))
            FAIL("a read from a live peer ended in \"%s\"", ibv_wc_status_str(wc.status));
        return;
    }
    CHECK_PATTERN(call->data, DATA_BYTES, call->greeting.seed, 0);
    call->is_read = true;
    count_work();
    if (draw_below(&dice, 4))
        CHECK_OK(rdma_disconnect(call->id));
    else
        drop(call);
}

static void handle(const struct seen *seen)
{
    const struct rdma_cm_event *event = &seen->event;
    struct call *call = event->id->context;

    switch (event->event) {
    case RDMA_CM_EVENT_CONNECT_REQUEST:
        answer(event->id, seen->data);
        break;
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        CHECK_OK(rdma_resolve_route(call->id, PATIENCE_MS));
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        send_request(call);
        break;
    case RDMA_CM_EVENT_ESTABLISHED:
        if (call == outgoing)
            read_and_hang_up(call, seen->data);
        break;
    default:
        /* It is the client who knows whether a connection has done its work. */
        if (call == outgoing && !has_lost_peer(call) &&
            !(call->is_read && event->event == RDMA_CM_EVENT_DISCONNECTED))
            FAIL("a connection to a live peer got %s with status %d", rdma_event_str(event->event),
                 event->status);
        drop(call);
    }
}

static void serve(void)
{
    if (has_event(channel(), 1)) {
        const struct seen seen = take_event(channel());

        handle(&seen);
    }
    /* On the wire, nothing tells of a death. */
    for (struct call *call = calls; call < calls + MAX_CALLS; call++) {
        if (call->id && has_lost_peer(call))
            drop(call);
    }
}

static void start(void)
{
    listeners[me] = (uint64_t)my_life << 32 | port_of(listen_at(RDMA_PS_TCP, host(0), 0));
}

static void step(int other)
{
    if (!outgoing->id)
        dial(other);
    serve();
}

SOLO(workers_connect_and_are_killed)
{
    static const struct job job = {start, step, serve, "connections", 20};

    listeners = common_memory(WORKERS * sizeof(*listeners));
    supervise_workers(&job);
}
