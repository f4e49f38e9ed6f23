/* Episodes of rdma_cm calls among a few ids without QPs. Most calls are the one that is due. */
#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

#include "trace.h"

enum {
    STEPS = 36,
    FIRST_IDS = 4,
    IDS = 8,
    PATIENCE_MS = 3000,
    QUIET_MS = 40,
};

enum call {
    BIND,
    LISTEN,
    RESOLVE_ADDRESS,
    RESOLVE_ROUTE,
    CONNECT,
    ACCEPT,
    REJECT,
    ESTABLISH,
    DISCONNECT,
    NOTIFY,
    SET_OPTION,
    DESTROY,
    CALLS,
};

static struct episode {
    uint32_t seed;
    uint32_t last_qpn;
    bool is_over;
    enum rdma_port_space space;
    struct rdma_event_channel *channel;
    struct slot {
        struct rdma_cm_id *id;
        enum call due;
        bool awaits_answer;
    } slots[IDS];
} now;

/* Each episode has two ports and QP numbers of its own, which late messages do not reach. */
static uint16_t port_of(uint32_t choice)
{
    return choice ? (uint16_t)(10000 + now.seed % 10000 * 2 + choice) : 0;
}

static struct sockaddr_in pick_address(bool is_source, uint32_t port)
{
    static const char *const names[] = {"own", "0.0.0.0", "127.0.0.1", "198.51.100.7"};
    const uint32_t choice = is_source ? PICK(0, 0, 0, 1, 1, 2, 3) : 0;
    struct sockaddr_in address = {AF_INET, htons(port_of(port)), own_address, {0}};

    inet_aton(names[choice], &address.sin_addr);
    say(CALL, "%s:%u", names[choice], port);
    return address;
}

static struct rdma_conn_param pick_parameters(uint8_t most_bytes)
{
    static const uint8_t data[256] = {1, 2, 3};
    struct rdma_conn_param param = {.private_data = data};

    param.private_data_len = one_in(10) ? most_bytes + 1 : (uint8_t)PICK(0, 3, most_bytes);
    param.responder_resources = (uint8_t)below(3);
    param.initiator_depth = (uint8_t)below(3);
    param.retry_count = param.rnr_retry_count = (uint8_t)below(9);
    now.last_qpn += !one_in(12);
    param.qp_num = (now.seed % 10000 + 1) << 8 | now.last_qpn;
    say(CALL, "qp=%u bytes=%u", now.last_qpn, param.private_data_len);
    return param;
}

static void create(struct slot *slot)
{
    say(CALL, "new,");
    CHECK_OK(rdma_create_id(now.channel, &slot->id, slot, now.space));
    slot->due = slot == now.slots || one_in(4) ? BIND : RESOLVE_ADDRESS;
}

static int resolve_address(struct rdma_cm_id *id)
{
    struct sockaddr_in to = pick_address(false, one_in(8) ? 2 : 1);

    if (!one_in(5))
        return rdma_resolve_addr(id, NULL, (void *)&to, PATIENCE_MS);

    struct sockaddr_in from = pick_address(true, below(3));
    return rdma_resolve_addr(id, (void *)&from, (void *)&to, PATIENCE_MS);
}

static int set_option(struct rdma_cm_id *id)
{
    const int name = (int)below(RDMA_OPTION_ID_ACK_TIMEOUT + 2);
    const bool is_byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;
    const size_t size = is_byte != one_in(8) ? 1 : sizeof(int);
    int value = name == RDMA_OPTION_ID_ACK_TIMEOUT ? 14 : !one_in(4);

    say(CALL, "%d=%d bytes=%zu", name, value, size);
    return rdma_set_option(id, RDMA_OPTION_ID, name, &value, size);
}

/* Returns -1 and errno, or 0. */
static int make_call(struct slot *slot, enum call call)
{
    const bool is_lookup = now.space == RDMA_PS_UDP;
    struct rdma_cm_id *id = slot->id;
    struct rdma_conn_param param;
    struct sockaddr_in address;
    uint32_t earlier_qpn;
    int timeout_ms;

    switch (call) {
    case BIND:
        address = pick_address(true, slot == now.slots ? 1 : below(3));
        return rdma_bind_addr(id, (void *)&address);
    case LISTEN:
        return rdma_listen(id, IDS);
    case RESOLVE_ADDRESS:
        return resolve_address(id);
    case RESOLVE_ROUTE:
        timeout_ms = one_in(10) ? 0 : PATIENCE_MS;
        say(CALL, "ms=%d", timeout_ms);
        return rdma_resolve_route(id, timeout_ms);
    case CONNECT:
        param = pick_parameters(is_lookup ? 180 : 56);
        return rdma_connect(id, &param);
    case ACCEPT:
        earlier_qpn = now.last_qpn;
        param = pick_parameters(is_lookup ? 136 : 196);
        /* A stale reply makes the client repeat its request, at a time of its own choice. */
        now.is_over = now.last_qpn == earlier_qpn;
        return rdma_accept(id, &param);
    case REJECT:
        param = pick_parameters(is_lookup ? 136 : 148);
        return rdma_reject(id, param.private_data, param.private_data_len);
    case ESTABLISH:
        return rdma_establish(id);
    case DISCONNECT:
        return rdma_disconnect(id);
    case NOTIFY:
        return rdma_notify(id, IBV_EVENT_COMM_EST);
    case SET_OPTION:
        return set_option(id);
    default:
        slot->id = NULL;
        return rdma_destroy_id(id);
    }
}

/* NULL if all are taken. */
static struct slot *slot_for_request(struct rdma_cm_id *id)
{
    for (struct slot *slot = now.slots + FIRST_IDS; slot < now.slots + IDS; slot++) {
        if (!slot->id) {
            slot->id = id;
            return id->context = slot;
        }
    }
    return NULL;
}

static void describe(const struct rdma_cm_event *event, char *text, size_t size)
{
    const struct rdma_conn_param *conn = &event->param.conn;
    const size_t used = strlen(text);
    const bool has_qp =
        now.space == RDMA_PS_TCP && (event->event == RDMA_CM_EVENT_CONNECT_REQUEST ||
                                     event->event == RDMA_CM_EVENT_CONNECT_RESPONSE);

    snprintf(text + used, size - used, "%s(%d,data=%u/%u,qp=%u,depths=%u/%u,retries=%u/%u)",
             rdma_event_str(event->event) + strlen("RDMA_CM_EVENT_"), event->status,
             conn->private_data ? *(const uint8_t *)conn->private_data : 0, conn->private_data_len,
             has_qp ? conn->qp_num & 0xff : 0, has_qp ? conn->responder_resources : 0,
             has_qp ? conn->initiator_depth : 0, has_qp ? conn->retry_count : 0,
             has_qp ? conn->rnr_retry_count : 0);
}

static enum call due_after(enum rdma_cm_event_type type)
{
    switch (type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return RESOLVE_ROUTE;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return CONNECT;
    case RDMA_CM_EVENT_CONNECT_REQUEST:
        return ACCEPT;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
        return ESTABLISH;
    case RDMA_CM_EVENT_ESTABLISHED:
    case RDMA_CM_EVENT_DISCONNECTED:
        return now.space == RDMA_PS_TCP ? DISCONNECT : DESTROY;
    default:
        return DESTROY;
    }
}

/* Events are listed by id, since their order between ids is a matter of time. */
static void observe(int wait_ms)
{
    char texts[IDS][256] = {0};
    struct rdma_cm_event *event;

    while (poll(&(struct pollfd){now.channel->fd, POLLIN, 0}, 1, wait_ms) == 1) {
        CHECK_OK(rdma_get_cm_event(now.channel, &event));

        struct rdma_cm_id *id = event->id;
        struct slot *slot = event->listen_id ? slot_for_request(id) : id->context;
        if (event->event != RDMA_CM_EVENT_TIMEWAIT_EXIT)
            wait_ms = QUIET_MS;
        if (slot && event->event != RDMA_CM_EVENT_TIMEWAIT_EXIT) {
            describe(event, texts[slot - now.slots], sizeof(*texts));
            slot->due = due_after(event->event);
            slot->awaits_answer = false;
        }
        CHECK_OK(rdma_ack_cm_event(event));
        if (!slot)
            CHECK_OK(rdma_destroy_id(id));
    }
    for (size_t i = 0; i < IDS; i++) {
        if (*texts[i])
            say(EVENTS, "id%zu:%s", i, texts[i]);
        if (now.slots[i].id && now.slots[i].id->verbs)
            say(STATES, "id%zu:device", i);
    }
    end_step();
}

/* Returns how long an event may take. */
static int step(struct slot *slot)
{
    static const char *const names[CALLS] = {
        "bind",   "listen",    "resolve-address", "resolve-route", "connect",    "accept",
        "reject", "establish", "disconnect",      "notify",        "set-option", "destroy"};
    enum call call = one_in(5) ? below(CALLS) : slot->due;

    /* librdmacm would crash. */
    if (!slot->id->verbs && call >= RESOLVE_ROUTE && call <= DISCONNECT)
        call = SET_OPTION;
    /* Linux 6.1 would then hang in rdma_destroy_id. */
    if (slot->awaits_answer && call >= ACCEPT && call <= ESTABLISH)
        call = SET_OPTION;
    if (slot->id->route.addr.src_sin.sin_addr.s_addr == htonl(INADDR_LOOPBACK))
        say(CALL, "at 127.0.0.1,");
    say(CALL, "%s, due %s:", names[call], names[slot->due]);
    if (!say_result(make_call(slot, call) ? errno : 0))
        return call >= CONNECT && call <= DISCONNECT ? QUIET_MS : 0;
    slot->awaits_answer =
        call != DESTROY && (slot->awaits_answer || call == CONNECT || call == ACCEPT);
    if (call == BIND)
        slot->due = slot == now.slots || one_in(2) ? LISTEN : RESOLVE_ADDRESS;
    else if (call != SET_OPTION)
        slot->due = call == ESTABLISH                      ? DISCONNECT
                    : call == REJECT || call == DISCONNECT ? DESTROY
                                                           : SET_OPTION;
    if (call >= RESOLVE_ADDRESS && call <= CONNECT)
        return PATIENCE_MS;
    return call <= LISTEN || call == SET_OPTION ? 0 : QUIET_MS;
}

void run_cm_episode(uint32_t seed)
{
    now = (struct episode){seed, .space = one_in(5) ? RDMA_PS_UDP : RDMA_PS_TCP};
    CHECK(now.channel = rdma_create_event_channel());
    for (int steps = 0; steps < STEPS && !now.is_over;) {
        /* The first id starts by becoming the listener. */
        const size_t index = steps < 2 ? 0 : below(IDS);
        struct slot *slot = &now.slots[index];

        if (slot->id ? slot->due == SET_OPTION && !one_in(5) : index >= FIRST_IDS)
            continue;
        say(CALL, "%s: id%zu", now.space == RDMA_PS_TCP ? "TCP" : "UDP", index);
        if (!slot->id)
            create(slot);
        observe(step(slot));
        steps++;
    }
    for (size_t i = 0; i < IDS; i++)
        CHECK(!now.slots[i].id || !rdma_destroy_id(now.slots[i].id));
    rdma_destroy_event_channel(now.channel);
}
