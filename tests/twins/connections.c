/* Programs that connect with rdma_cm, and count on the timing of its events. */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>

#include "end.h"

enum {
    CONNECTIONS = 64,
    RESOLVE_MS = 60000,
};

struct connection {
    struct rdma_cm_id *id;
    struct ibv_mr *mr;
};

static struct message message;

static struct rdma_cm_id *await_event(struct rdma_event_channel *channel,
                                      enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event;

    EXPECT(await_readable(channel->fd, patience_ms(true)), "no %s came", rdma_event_str(type));
    CHECK_OK(rdma_get_cm_event(channel, &event));
    EXPECT(event->event == type, "got %s", rdma_event_str(event->event));

    struct rdma_cm_id *id = event->id;
    CHECK_OK(rdma_ack_cm_event(event));
    return id;
}

static struct rdma_cm_id *create_id(void)
{
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *id;

    CHECK(channel);
    CHECK_OK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    return id;
}

static void destroy_id(struct rdma_cm_id *id)
{
    struct rdma_event_channel *channel = id->channel;

    CHECK_OK(rdma_destroy_id(id));
    rdma_destroy_event_channel(channel);
}

static struct connection open_connection(struct rdma_cm_id *id)
{
    struct ibv_qp_init_attr init = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};

    CHECK_OK(rdma_create_qp(id, NULL, &init));

    struct ibv_mr *mr = ibv_reg_mr(id->pd, &message, sizeof(message), IBV_ACCESS_LOCAL_WRITE);
    CHECK(mr);
    return (struct connection){id, mr};
}

static struct ibv_sge sge_of_message(struct connection connection)
{
    return (struct ibv_sge){(uintptr_t)&message, sizeof(message), connection.mr->lkey};
}

static void close_connection(struct connection connection)
{
    meet();
    CHECK_OK(rdma_disconnect(connection.id));
    await_event(connection.id->channel, RDMA_CM_EVENT_DISCONNECTED);
    rdma_destroy_qp(connection.id);
    CHECK_OK(ibv_dereg_mr(connection.mr));
}

/* Connects to the address that the server tells it, and sends one message. */
static void visit(uint32_t round)
{
    struct rdma_cm_id *id = create_id();
    struct sockaddr_in address;

    hear(&address, sizeof(address));
    CHECK_OK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, RESOLVE_MS));
    await_event(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK_OK(rdma_resolve_route(id, RESOLVE_MS));
    await_event(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);

    const struct connection connection = open_connection(id);
    struct ibv_sge sge = sge_of_message(connection);
    CHECK_OK(rdma_connect(id, &(struct rdma_conn_param){.retry_count = 7, .rnr_retry_count = 7}));
    await_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
    fill(&message, round);
    post_wr(id->qp, (struct ibv_send_wr){.sg_list = &sge,
                                         .num_sge = 1,
                                         .opcode = IBV_WR_SEND,
                                         .send_flags = IBV_SEND_SIGNALED});
    await_one(id->send_cq);
    close_connection(connection);
    destroy_id(id);
}

/* To a free port. */
static struct rdma_cm_id *bind_listener(void)
{
    struct rdma_cm_id *listener = create_id();
    struct sockaddr_in address = {.sin_family = AF_INET};

    CHECK(inet_pton(AF_INET, getenv("TWINS_SERVER") ?: "127.0.0.1", &address.sin_addr) == 1);
    CHECK_OK(rdma_bind_addr(listener, (struct sockaddr *)&address));
    return listener;
}

static void invite(struct rdma_cm_id *listener)
{
    tell(rdma_get_local_addr(listener), sizeof(struct sockaddr_in));
}

static struct connection accept_next(struct rdma_cm_id *listener)
{
    const struct connection connection =
        open_connection(await_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST));

    post_receive_into(connection.id->qp, sge_of_message(connection), 0);
    CHECK_OK(rdma_accept(connection.id, &(struct rdma_conn_param){.rnr_retry_count = 7}));
    return connection;
}

static void visit_often(bool mended UNUSED)
{
    for (uint32_t round = 1; round <= CONNECTIONS; round++)
        visit(round);
}

/* After brpc 3480: it has no use for a message that comes before the connection is established. */
static void data_before_established(bool mended)
{
    struct rdma_cm_id *listener = bind_listener();

    CHECK_OK(rdma_listen(listener, 1));
    for (uint32_t round = 1; round <= CONNECTIONS; round++) {
        invite(listener);

        const struct connection connection = accept_next(listener);
        await_one(connection.id->recv_cq);
        if (!mended)
            EXPECT(await_readable(listener->channel->fd, 0), "a message came before ESTABLISHED");
        await_event(listener->channel, RDMA_CM_EVENT_ESTABLISHED);
        expect_message(&message, round);
        close_connection(connection);
        CHECK_OK(rdma_destroy_id(connection.id));
    }
    destroy_id(listener);
}

static void visit_a_few_times(bool mended UNUSED)
{
    for (uint32_t round = 1; round <= FEW_ROUNDS; round++)
        visit(round);
}

/* Gives out its address, and listens only when the rest of its start is done. */
static void late_listener(bool mended)
{
    for (uint32_t round = 1; round <= FEW_ROUNDS; round++) {
        struct rdma_cm_id *listener = bind_listener();

        if (mended)
            CHECK_OK(rdma_listen(listener, 1));
        invite(listener);
        work_us(40000);
        if (!mended)
            CHECK_OK(rdma_listen(listener, 1));

        const struct connection connection = accept_next(listener);
        await_event(listener->channel, RDMA_CM_EVENT_ESTABLISHED);
        await_one(connection.id->recv_cq);
        expect_message(&message, round);
        close_connection(connection);
        CHECK_OK(rdma_destroy_id(connection.id));
        destroy_id(listener);
    }
}

const struct program connection_programs[] = {
    {"data_before_established", visit_often, data_before_established},
    {"late_listener", visit_a_few_times, late_listener},
    {0},
};
