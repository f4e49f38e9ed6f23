#include "support.h"

#include <arpa/inet.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MESSAGE_BYTES = 200,
};

union location parse_address(const char *text, uint16_t port)
{
    union location address = {.storage = {0}};

    if (strchr(text, ':')) {
        address.ipv6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        CHECK_EQ(inet_pton(AF_INET6, text, &address.ipv6.sin6_addr), 1);
    } else {
        address.ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        CHECK_EQ(inet_pton(AF_INET, text, &address.ipv4.sin_addr), 1);
    }
    return address;
}

union location host(uint16_t port)
{
    const char *text = getenv("VERBS_TEST_ADDRESS");
    char first_gid[INET_ADDRSTRLEN] = "127.0.0.1";

    if (dev.gid.raw[10] == 0xff && !dev.gid.global.subnet_prefix && dev.is_local)
        inet_ntop(AF_INET, dev.gid.raw + 12, first_gid, sizeof(first_gid));
    return parse_address(text ? text : first_gid, port);
}

void need_interface(union location address)
{
    if (address.any.sa_family == AF_INET ? ntohl(address.ipv4.sin_addr.s_addr) == INADDR_LOOPBACK
                                         : IN6_IS_ADDR_LOOPBACK(&address.ipv6.sin6_addr))
        skip("the host has only a loopback address, which acts as a wildcard");
}

union location host6(uint16_t port)
{
    const char *text = getenv("VERBS_TEST_ADDRESS6");
    const union location address = parse_address(text ? text : "::1", 0);
    const int fd = socket(AF_INET6, SOCK_DGRAM, 0);

    if (fd < 0 || bind(fd, &address.any, sizeof(address.ipv6)) != 0)
        skip("the host has no IPv6 address");
    close(fd);
    return parse_address(text ? text : "::1", port);
}

bool same_address(const void *actual, union location expected)
{
    const size_t size =
        expected.any.sa_family == AF_INET ? sizeof(expected.ipv4) : sizeof(expected.ipv6);

    return memcmp(actual, &expected, size) == 0;
}

struct rdma_event_channel *channel(void)
{
    static struct rdma_event_channel *made;

    if (!made)
        CHECK(made = rdma_create_event_channel());
    return made;
}

struct rdma_cm_id *new_id(enum rdma_port_space space)
{
    struct rdma_cm_id *id;

    CHECK_OK(rdma_create_id(channel(), &id, NULL, space));
    return id;
}

int bind_to(struct rdma_cm_id *id, union location address)
{
    return rdma_bind_addr(id, &address.any);
}

int set_int_option(struct rdma_cm_id *id, int name, int value)
{
    return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof(value));
}

uint16_t port_of(struct rdma_cm_id *id)
{
    return ntohs(rdma_get_src_port(id));
}

struct rdma_cm_id *listen_at(enum rdma_port_space space, union location address, int backlog)
{
    struct rdma_cm_id *id = new_id(space);

    CHECK_OK(bind_to(id, address));
    CHECK_OK(rdma_listen(id, backlog));
    return id;
}

struct rdma_cm_id *route_to(enum rdma_port_space space, union location address)
{
    struct rdma_cm_id *id = new_id(space);

    CHECK_OK(rdma_resolve_addr(id, NULL, &address.any, PATIENCE_MS));
    CHECK(EXPECT(ADDR_RESOLVED).event.id == id);
    CHECK_OK(rdma_resolve_route(id, PATIENCE_MS));
    CHECK(EXPECT(ROUTE_RESOLVED).event.id == id);
    return id;
}

void destroy(struct rdma_cm_id *id)
{
    if (id->qp)
        rdma_destroy_qp(id);
    CHECK_OK(rdma_destroy_id(id));
}

bool has_event(const struct rdma_event_channel *from, int wait_ms)
{
    struct pollfd readable = {.fd = from->fd, .events = POLLIN};

    return poll(&readable, 1, wait_ms) == 1;
}

struct seen take_event(struct rdma_event_channel *from)
{
    struct rdma_cm_event *event;
    struct seen seen = {0};

    if (rdma_get_cm_event(from, &event))
        fail("could not get an event");
    seen.event = *event;
    if (event->event != RDMA_CM_EVENT_MULTICAST_JOIN && event->param.conn.private_data)
        memcpy(seen.data, event->param.conn.private_data, event->param.conn.private_data_len);
    rdma_ack_cm_event(event);
    return seen;
}

struct seen expect_on(struct rdma_event_channel *from, enum rdma_cm_event_type type, int status)
{
    struct seen seen;

    do {
        if (!has_event(from, PATIENCE_MS))
            fail("waited in vain for %s", rdma_event_str(type));
        seen = take_event(from);
    } while (seen.event.event == RDMA_CM_EVENT_TIMEWAIT_EXIT && seen.event.event != type);
    if (seen.event.event != type || seen.event.status != status)
        fail("got %s with status %d, not %s with %d", rdma_event_str(seen.event.event),
             seen.event.status, rdma_event_str(type), status);
    return seen;
}

const uint8_t *pattern(unsigned salt)
{
    static uint8_t bytes[512];

    for (size_t i = 0; i < sizeof(bytes); i++)
        bytes[i] = (uint8_t)(i % 251 + 1);
    return bytes + salt;
}

void check_private_data(const struct seen *seen, unsigned salt, size_t size, size_t full_size)
{
    CHECK_EQ(seen->event.param.conn.private_data_len, full_size);
    CHECK_OK(memcmp(seen->data, pattern(salt), size));
    for (size_t i = size; i < full_size; i++)
        CHECK_EQ(seen->data[i], 0);
}

int try_add_qp(struct rdma_cm_id *id)
{
    struct ibv_qp_init_attr init = {
        .cap = {.max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = id->qp_type,
        .sq_sig_all = 1,
    };

    return rdma_create_qp(id, NULL, &init);
}

void add_qp(struct rdma_cm_id *id)
{
    CHECK_OK(try_add_qp(id));
}

struct ibv_qp_attr attributes_of(struct ibv_qp *qp)
{
    return query_qp(qp, (IBV_QP_DEST_QPN << 1) - 1);
}

void exchange_messages(struct rdma_cm_id *id)
{
    uint8_t buffer[2][MESSAGE_BYTES] = {0};
    struct ibv_mr *mr = rdma_reg_msgs(id, buffer, sizeof(buffer));

    CHECK(mr);
    memcpy(buffer[0], pattern(initiator()), MESSAGE_BYTES);
    CHECK_OK(rdma_post_recv(id, NULL, buffer[1], MESSAGE_BYTES, mr));
    MEET();
    CHECK_OK(rdma_post_send(id, NULL, buffer[0], MESSAGE_BYTES, mr, 0));
    CHECK_EQ(next_wc(id->send_cq).status, IBV_WC_SUCCESS);
    CHECK_EQ(next_wc(id->recv_cq).status, IBV_WC_SUCCESS);
    CHECK_OK(memcmp(buffer[1], pattern(target()), MESSAGE_BYTES));
    CHECK_OK(rdma_dereg_mr(mr));
    MEET();
}

struct rdma_cm_id *rendezvous_at(enum rdma_port_space space, union location (*address)(uint16_t))
{
    if (initiator())
        return route_to(space, address((uint16_t)exchange_number(0)));

    struct rdma_cm_id *listener = listen_at(space, address(0), 0);
    exchange_number(port_of(listener));
    return listener;
}

struct rdma_cm_id *rendezvous(enum rdma_port_space space)
{
    return rendezvous_at(space, host);
}

struct rdma_cm_id *request(struct rdma_cm_id *id)
{
    if (target())
        id = EXPECT(CONNECT_REQUEST).event.id;
    add_qp(id);
    if (initiator())
        CHECK_OK(rdma_connect(id, NULL));
    return id;
}

struct rdma_cm_id *establish(struct rdma_cm_id *id)
{
    id = request(id);
    if (target())
        CHECK_OK(rdma_accept(id, NULL));
    CHECK(EXPECT(ESTABLISHED).event.id == id);
    return id;
}

void hang_up(struct rdma_cm_id *id)
{
    if (initiator())
        CHECK_OK(rdma_disconnect(id));
    CHECK(EXPECT(DISCONNECTED).event.id == id);
    if (target())
        CHECK_OK(rdma_disconnect(id));
}

struct rdma_conn_param *without_qp(void)
{
    static struct rdma_conn_param param;
    static uint32_t count;

    param = (struct rdma_conn_param){.qp_num = 0x100000 * (1 + (uint32_t)rank) + ++count};
    return &param;
}
