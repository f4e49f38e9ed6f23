/*
 * A member connects to each other one, and repeats a round: it writes a pattern, sends a message
 * that describes it, adds one to a counter, and reads the pattern back. The target checks the
 * message's number and the written bytes; the initiator checks the counter and what it has read.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "soak.h"

/* rdma_cm would repeat a request for over a minute, ever more rarely. */
#define CONNECT_PATIENCE_NS (100 * AR_MS)

enum {
    SERVICE_PORT = 7471,
    MOST_BYTES = 256 << 10,
    ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
             IBV_ACCESS_REMOTE_ATOMIC,
};

struct message {
    uint64_t round;
    uint64_t seed;
    uint64_t length;
};

struct memory {
    uint64_t counter;
    struct message message;
    uint64_t data[2][MOST_BYTES / 8]; /* the target's take turns, so one can be checked */
};

struct greeting {
    uint64_t address;
    uint32_t rkey;
    int32_t member;
};

struct connection {
    struct rdma_cm_id *id; /* NULL while there is none */
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    struct memory *memory;
    struct greeting peer;
    struct link *link; /* NULL at the target */
    uint64_t rounds;
    uint64_t began_ns;    /* 0 once it is established */
    uint64_t good_since;  /* the link's disturbances before the last thing that succeeded */
    uint64_t round_since; /* ... and before this round */
};

static struct board *board;
static int self;
static uint64_t random_state;
static struct rdma_event_channel *events;
static struct ibv_comp_channel *completions;
static struct ibv_pd *pd;
static struct connection outgoing[MEMBERS];
static struct connection incoming[MEMBERS];

static struct sockaddr *address_of(int member)
{
    static struct sockaddr_in address;

    address = (struct sockaddr_in){
        AF_INET, htons(SERVICE_PORT), {htonl(10U << 24 | 91 << 16 | (uint32_t)(member + 2))}, {0}};
    return (struct sockaddr *)&address;
}

static void check_pattern(const uint64_t *words, const struct message *message)
{
    uint64_t state = message->seed;

    for (uint64_t at = 0; at < message->length / 8; at++)
        if (words[at] != draw(&state))
            FAIL("a wrong byte: in word %" PRIu64 " of round %" PRIu64, at, message->round);
    board->bytes += message->length;
}

/* False if the initiator has given up. Peers reach shared and private memory by different ways. */
static bool equip(struct connection *connection)
{
    const int sharing = draw(&random_state) % 2 ? MAP_SHARED : MAP_PRIVATE;
    struct ibv_qp_init_attr init = {.cap = {4, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};

    connection->memory =
        mmap(NULL, sizeof(struct memory), PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    CHECK(connection->mr = ibv_reg_mr(pd, connection->memory, sizeof(struct memory), ACCESS));
    CHECK(connection->cq = ibv_create_cq(pd->context, 8, connection, completions, 0));
    CHECK_OK(ibv_req_notify_cq(connection->cq, 0));
    init.send_cq = init.recv_cq = connection->cq;
    CHECK_OK(rdma_set_option(connection->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
                             &board->timeout, sizeof(board->timeout)));
    return rdma_create_qp(connection->id, pd, &init) == 0;
}

/* With rdma_connect or rdma_accept. */
static int greet(const struct connection *connection,
                 int (*verb)(struct rdma_cm_id *id, struct rdma_conn_param *param))
{
    const struct greeting greeting = {(uintptr_t)connection->memory, connection->mr->rkey, self};

    return verb(connection->id, &(struct rdma_conn_param){&greeting, sizeof(greeting), 2, 2,
                                                          .retry_count = 7, .rnr_retry_count = 7});
}

static void drop(struct connection *connection)
{
    if (connection->cq) {
        if (connection->id->qp)
            rdma_destroy_qp(connection->id);
        CHECK_OK(ibv_destroy_cq(connection->cq));
        CHECK_OK(ibv_dereg_mr(connection->mr));
        munmap(connection->memory, sizeof(struct memory));
    }
    if (connection->id)
        CHECK_OK(rdma_destroy_id(connection->id));
    *connection = (struct connection){0};
}

static bool was_disturbed(const struct connection *connection)
{
    return connection->good_since % 2 || connection->link->disturbances != connection->good_since;
}

static void take_failure(struct connection *connection, const char *what)
{
    if (connection->link && !was_disturbed(connection))
        FAIL("an error on a healthy link, from node%d to node%d: %s", self + 2,
             (int)(connection - outgoing) + 2, what);
    if (connection->link)
        connection->link->failures++;
    drop(connection);
}

static void await_message(const struct connection *connection)
{
    struct ibv_sge sge = {(uintptr_t)&connection->memory->message, sizeof(struct message),
                          connection->mr->lkey};
    struct ibv_recv_wr *bad;

    CHECK_OK(ibv_post_recv(connection->id->qp, &(struct ibv_recv_wr){.sg_list = &sge, .num_sge = 1},
                           &bad));
}

static void begin_round(struct connection *connection)
{
    struct memory *own = connection->memory;
    const struct memory *theirs = (const struct memory *)(uintptr_t)connection->peer.address;
    const uint64_t most_words = (MOST_BYTES / 8) >> draw(&random_state) % 15;
    const uint32_t length = (uint32_t)(1 + draw(&random_state) % most_words) * 8;
    const uint32_t lkey = connection->mr->lkey;
    const uint32_t rkey = connection->peer.rkey;
    const uint64_t place = (uintptr_t)theirs->data[connection->rounds % 2];
    uint64_t state = draw(&random_state);
    struct ibv_sge sges[] = {{(uintptr_t)own->data[0], length, lkey},
                             {(uintptr_t)&own->message, sizeof(own->message), lkey},
                             {(uintptr_t)&own->counter, 8, lkey},
                             {(uintptr_t)own->data[1], length, lkey}};
    struct ibv_send_wr list[] = {
        {0, list + 1, sges, 1, IBV_WR_RDMA_WRITE, .wr.rdma = {place, rkey}},
        {0, list + 2, sges + 1, 1, .opcode = IBV_WR_SEND},
        {0, list + 3, sges + 2, 1, IBV_WR_ATOMIC_FETCH_AND_ADD,
         .wr.atomic = {(uintptr_t)&theirs->counter, 1, 0, rkey}},
        {0, NULL, sges + 3, 1, IBV_WR_RDMA_READ, IBV_SEND_SIGNALED, .wr.rdma = {place, rkey}}};
    struct ibv_send_wr *bad;

    own->message = (struct message){connection->rounds, state, length};
    for (uint32_t at = 0; at < length / 8; at++)
        own->data[0][at] = draw(&state);
    connection->round_since = connection->link->disturbances;
    CHECK_OK(ibv_post_send(connection->id->qp, list, &bad));
}

static void finish_round(struct connection *connection)
{
    const struct memory *memory = connection->memory;

    CHECK_EQ(memory->message.round, connection->rounds);
    if (!connection->link) {
        check_pattern(memory->data[connection->rounds++ % 2], &memory->message);
        await_message(connection);
        return;
    }
    CHECK_EQ(memory->counter, connection->rounds++);
    check_pattern(memory->data[1], &memory->message);
    connection->good_since = connection->round_since;
    connection->link->rounds++;
    begin_round(connection);
}

static void take_completion(void)
{
    struct connection *connection;
    struct ibv_cq *cq;
    struct ibv_wc wc;

    /* The CQ of an event may have been destroyed since. */
    if (ibv_get_cq_event(completions, &cq, (void **)&connection))
        return;
    ibv_ack_cq_events(cq, 1);
    CHECK_OK(ibv_req_notify_cq(cq, 0));
    /* Only one can be waiting, and one that follows at once has an event of its own. */
    if (ibv_poll_cq(cq, 1, &wc) != 1)
        return;
    if (wc.status == IBV_WC_SUCCESS)
        finish_round(connection);
    else if (wc.status == IBV_WC_RETRY_EXC_ERR || wc.status == IBV_WC_WR_FLUSH_ERR)
        take_failure(connection, ibv_wc_status_str(wc.status));
    else
        FAIL("no failure of the network gives this: %s", ibv_wc_status_str(wc.status));
}

static void accept_request(struct rdma_cm_id *id, struct greeting peer)
{
    struct connection *connection = &incoming[peer.member];

    drop(connection);
    connection->id = id;
    id->context = connection;

    const bool is_wanted = equip(connection);
    if (is_wanted)
        await_message(connection);
    if (!is_wanted || greet(connection, rdma_accept))
        drop(connection);
}

static void take_event(void)
{
    struct rdma_cm_event *event;
    struct greeting greeting = {0};

    if (rdma_get_cm_event(events, &event))
        return;

    const enum rdma_cm_event_type type = event->event;
    struct rdma_cm_id *id = event->id;
    struct connection *connection = id->context;
    if (event->param.conn.private_data_len >= sizeof(greeting))
        memcpy(&greeting, event->param.conn.private_data, sizeof(greeting));
    rdma_ack_cm_event(event);
    if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
        accept_request(id, greeting);
    } else if (type == RDMA_CM_EVENT_ADDR_RESOLVED) {
        CHECK_OK(rdma_resolve_route(id, 1000));
    } else if (type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
        CHECK(equip(connection));
        CHECK_OK(greet(connection, rdma_connect));
    } else if (type != RDMA_CM_EVENT_ESTABLISHED) {
        take_failure(connection, rdma_event_str(type));
    } else if (connection->link) {
        connection->peer = greeting;
        connection->began_ns = 0;
        begin_round(connection);
    }
}

static void keep_connected(int member)
{
    struct connection *connection = &outgoing[member];

    if (connection->began_ns && ar_now_ns() > connection->began_ns + CONNECT_PATIENCE_NS &&
        was_disturbed(connection))
        drop(connection);
    if (connection->id)
        return;
    connection->link = &board->links[self][member];
    connection->good_since = connection->link->disturbances;
    connection->began_ns = ar_now_ns();
    CHECK_OK(rdma_create_id(events, &connection->id, connection, RDMA_PS_TCP));
    CHECK_OK(rdma_resolve_addr(connection->id, NULL, address_of(member), 1000));
}

void be_member(struct board *shared, int number)
{
    struct rdma_cm_id *listener;

    board = shared;
    self = number;
    random_state = board->seed + (uint64_t)number;
    CHECK(events = rdma_create_event_channel());
    CHECK_OK(rdma_create_id(events, &listener, NULL, RDMA_PS_TCP));
    CHECK_OK(rdma_bind_addr(listener, address_of(self)));
    CHECK_OK(rdma_listen(listener, 0));
    CHECK(pd = ibv_alloc_pd(listener->verbs));
    CHECK(completions = ibv_create_comp_channel(listener->verbs));
    CHECK_OK(fcntl(events->fd, F_SETFL, O_NONBLOCK) | fcntl(completions->fd, F_SETFL, O_NONBLOCK));
    board->listening[self] = getpid();
    for (;;) {
        struct pollfd waits[] = {{events->fd, POLLIN, 0}, {completions->fd, POLLIN, 0}};

        for (int member = 0; member < MEMBERS; member++)
            if (member != self)
                keep_connected(member);
        poll(waits, 2, 10);
        if (waits[0].revents)
            take_event();
        if (waits[1].revents)
            take_completion();
    }
}
