/* Event channels as descriptors, synchronous ids, migration, threads and fork. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "support.h"

/* Leaves one event on the id's channel. */
static struct rdma_cm_id *start_resolving(struct rdma_event_channel *on)
{
    union location address = host(7);
    struct rdma_cm_id *id;

    CHECK_OK(rdma_create_id(on, &id, NULL, RDMA_PS_TCP));
    CHECK_OK(rdma_resolve_addr(id, NULL, &address.any, PATIENCE_MS));
    AWAIT(has_event(on, 100));
    return id;
}

SOLO(polls_and_does_not_block)
{
    struct epoll_event ready = {.events = EPOLLIN};
    const int epoll = epoll_create1(0);
    struct rdma_cm_event *event;

    CHECK(fcntl(channel()->fd, F_GETFD) & FD_CLOEXEC);
    CHECK(!(fcntl(channel()->fd, F_GETFL) & O_NONBLOCK));
    CHECK_OK(fcntl(channel()->fd, F_SETFL, O_NONBLOCK));
    CHECK_OK(epoll_ctl(epoll, EPOLL_CTL_ADD, channel()->fd, &ready));
    CHECK_FAILS(rdma_get_cm_event(channel(), &event), EAGAIN);
    CHECK_EQ(epoll_wait(epoll, &ready, 1, 0), 0);
    start_resolving(channel());
    CHECK_EQ(epoll_wait(epoll, &ready, 1, 0), 1);
    CHECK_EQ(ready.events, EPOLLIN);
    EXPECT(ADDR_RESOLVED);
    CHECK_EQ(epoll_wait(epoll, &ready, 1, 0), 0);
}

SOLO(works_through_a_duplicate)
{
    const int copy = dup(channel()->fd);
    struct rdma_cm_id *id = start_resolving(channel());

    CHECK_OK(close(channel()->fd));
    channel()->fd = copy;
    CHECK(EXPECT(ADDR_RESOLVED).event.id == id);
}

SOLO(duplicate_is_found_without_a_free_descriptor)
{
    const int copy = dup(channel()->fd);
    struct rdma_cm_id *id = start_resolving(channel());
    struct rlimit limit;

    CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, limit.rlim_max}));
    while (dup(STDERR_FILENO) >= 0)
        continue;
    CHECK_OK(close(channel()->fd));
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
    channel()->fd = copy;
    CHECK(EXPECT(ADDR_RESOLVED).event.id == id);
}

SOLO(other_pipes_still_refuse_writes)
{
    int ends[2];

    channel();
    CHECK_OK(pipe(ends));
    CHECK_FAILS(write(ends[0], pattern(0), 64), EBADF);
    CHECK_FAILS(write(-1, pattern(0), 64), EBADF);
}

SOLO(a_program_raises_its_own_event)
{
    enum {
        USER_EVENT = 18
    };
    int (*raise_event)(struct rdma_cm_id *, int, int, uint64_t) =
        dlsym(RTLD_DEFAULT, "rdma_write_cm_event");
    const uint64_t argument = 0x1122334455667788;
    struct rdma_cm_event *event;

    if (!raise_event)
        skip("this librdmacm has no rdma_write_cm_event");
    CHECK_OK(raise_event(new_id(RDMA_PS_TCP), USER_EVENT, 5, argument));
    CHECK_OK(rdma_get_cm_event(channel(), &event));
    CHECK_EQ(event->event, USER_EVENT);
    CHECK_EQ(event->status, 5);
    CHECK_OK(memcmp(&event->param, &argument, sizeof(argument)));
    rdma_ack_cm_event(event);
}

SOLO(destroying_an_id_withdraws_its_events)
{
    struct rdma_cm_id *first = start_resolving(channel());
    struct rdma_cm_id *second = start_resolving(channel());

    destroy(first);
    CHECK(EXPECT(ADDR_RESOLVED).event.id == second);
    CHECK(!has_event(channel(), 0));
    destroy(start_resolving(channel()));
    CHECK(!has_event(channel(), 0));
}

SOLO(holds_thousands_of_events)
{
    static struct rdma_cm_id *ids[5000];

    for (size_t i = 0; i < ar_countof(ids); i++)
        ids[i] = start_resolving(channel());
    for (size_t i = 0; i < ar_countof(ids); i++)
        CHECK(EXPECT(ADDR_RESOLVED).event.id == ids[i]);
    CHECK(!has_event(channel(), 0));
}

static void close_in_way(int fd, int way)
{
    if (way == 0)
        CHECK_OK(close(fd));
    else if (way == 1)
        CHECK_EQ(dup2(STDERR_FILENO, fd), fd);
    else
        closefrom(fd);
}

SOLO(ends_with_its_last_descriptor)
{
    static struct rdma_event_channel *orphans[3];
    static struct rdma_cm_id *ids[3];

    channel();
    for (int way = 0; way < 3; way++) {
        CHECK(orphans[way] = rdma_create_event_channel());
        CHECK_OK(rdma_create_id(orphans[way], &ids[way], NULL, RDMA_PS_TCP));
        CHECK_OK(bind_to(ids[way], host(0)));

        const union location address = host(port_of(ids[way]));
        const int copy = fcntl(orphans[way]->fd, F_DUPFD, 200);
        CHECK_OK(close(orphans[way]->fd));
        CHECK_FAILS(dup2(-1, copy), EBADF);
        CHECK_EQ(bind_to(new_id(RDMA_PS_TCP), address), -1);
        close_in_way(copy, way);
        CHECK_OK(bind_to(new_id(RDMA_PS_TCP), address));
    }
}

SOLO(a_file_that_takes_its_number_is_left_alone)
{
    struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, host(0), 0);
    const int number = channel()->fd;
    const int timer = timerfd_create(CLOCK_MONOTONIC, 0);

    channel()->fd = dup(number);
    CHECK_EQ(syscall(SYS_dup3, timer, number, 0), number);
    CHECK_OK(rdma_connect(route_to(RDMA_PS_TCP, host(port_of(listener))), without_qp()));
    EXPECT(CONNECT_REQUEST);
    start_resolving(channel());
    CHECK(!is_readable(timer, 0));
    CHECK_FAILS(write(timer, pattern(0), 64), EINVAL);
}

static void ignore(int signal_number)
{
    (void)signal_number;
}

SOLO(a_signal_ends_the_wait)
{
    const struct itimerval often = {{.tv_usec = 5000}, {.tv_usec = 5000}};
    struct rdma_event_channel *from = channel();
    struct rdma_cm_event *event;

    CHECK_OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL));
    CHECK_OK(setitimer(ITIMER_REAL, &often, NULL));
    CHECK_FAILS(rdma_get_cm_event(from, &event), EINTR);
    CHECK_OK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
}

/* librdmacm loses an allocation when a thread is cancelled while it waits. */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:rdma_get_cm_event";
}

static _Atomic uint32_t events_taken;

static void *take_events(void *from)
{
    for (struct rdma_cm_event *event; rdma_get_cm_event(from, &event) == 0; events_taken++)
        rdma_ack_cm_event(event);
    return NULL;
}

SOLO(threads_share_a_channel_and_can_be_cancelled)
{
    enum {
        THREADS = 3,
        COUNT = 300
    };
    union location address = host(7);
    pthread_t threads[THREADS];
    void *result;

    for (size_t i = 0; i < THREADS; i++)
        CHECK_OK(pthread_create(&threads[i], NULL, take_events, channel()));
    for (uint32_t i = 0; i < COUNT; i++)
        CHECK_OK(rdma_resolve_addr(new_id(RDMA_PS_TCP), NULL, &address.any, PATIENCE_MS));
    AWAIT(events_taken == COUNT);
    for (size_t i = 0; i < THREADS; i++) {
        CHECK_OK(pthread_cancel(threads[i]));
        CHECK_OK(pthread_join(threads[i], &result));
        CHECK(result == PTHREAD_CANCELED);
    }
    start_resolving(channel());
    EXPECT(ADDR_RESOLVED);
}

static _Atomic pid_t waiter;

static void *wait_once(void *from)
{
    struct rdma_cm_event *event;

    waiter = gettid();
    if (rdma_get_cm_event(from, &event) != 0)
        return NULL;
    rdma_ack_cm_event(event);
    return event;
}

static bool sleeps(pid_t thread)
{
    char path[64];
    char state = 0;

    snprintf(path, sizeof(path), "/proc/self/task/%d/stat", thread);
    FILE *file = fopen(path, "re");
    CHECK(file && fscanf(file, "%*d %*s %c", &state) == 1);
    fclose(file);
    return state == 'S';
}

/* The waiter may be woken for an event that is gone, along with its channel, before it runs. */
SOLO(a_wait_outlasts_its_channel)
{
    static struct rdma_event_channel copy;
    union location address = host(7);
    pthread_t thread;
    void *result;

    for (int round = 0; round < 30; round++) {
        struct rdma_event_channel *doomed = rdma_create_event_channel();
        struct rdma_cm_id *id;

        CHECK(doomed);
        CHECK_OK(rdma_create_id(doomed, &id, NULL, RDMA_PS_TCP));
        copy = *doomed;
        waiter = 0;
        CHECK_OK(pthread_create(&thread, NULL, wait_once, &copy));
        AWAIT(waiter && sleeps(waiter));
        sleep_us(1000);
        CHECK_OK(rdma_resolve_addr(id, NULL, &address.any, PATIENCE_MS));
        destroy(id);
        rdma_destroy_event_channel(doomed);
        sleep_us(1000);
        pthread_cancel(thread);
        CHECK_OK(pthread_join(thread, &result));
        CHECK(result);
    }
}

SOLO(migration_takes_queued_events_along)
{
    struct rdma_event_channel *other = rdma_create_event_channel();
    struct rdma_cm_id *resident = start_resolving(other);
    struct rdma_cm_id *migrant = start_resolving(channel());

    CHECK_OK(rdma_migrate_id(migrant, other));
    CHECK(!has_event(channel(), 0));
    CHECK(expect_on(other, RDMA_CM_EVENT_ADDR_RESOLVED, 0).event.id == resident);
    CHECK(expect_on(other, RDMA_CM_EVENT_ADDR_RESOLVED, 0).event.id == migrant);
    CHECK_OK(rdma_resolve_route(migrant, PATIENCE_MS));
    expect_on(other, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
    destroy(migrant);
    destroy(resident);
    rdma_destroy_event_channel(other);
}

PAIR(a_listener_migrates_with_its_requests)
{
    only_anyrdma(); /* Linux 6.1 loses the request */
    struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);

    if (initiator()) {
        establish(id);
        return;
    }

    struct rdma_event_channel *other = rdma_create_event_channel();
    AWAIT(has_event(channel(), 100));
    CHECK_OK(rdma_migrate_id(id, other));
    id = expect_on(other, RDMA_CM_EVENT_CONNECT_REQUEST, 0).event.id;
    add_qp(id);
    CHECK_OK(rdma_accept(id, NULL));
    expect_on(other, RDMA_CM_EVENT_ESTABLISHED, 0);
    CHECK(!has_event(channel(), 0));
}

static struct rdma_cm_id *endpoint(union location address, enum ibv_qp_type type, bool passive)
{
    struct ibv_qp_init_attr init = {.cap = {4, 4, 1, 1, 0}, .sq_sig_all = 1};
    struct rdma_addrinfo info = {.ai_port_space = type == IBV_QPT_RC ? RDMA_PS_TCP : RDMA_PS_IB,
                                 .ai_qp_type = type};
    struct rdma_cm_id *id;

    if (type == IBV_QPT_XRC_RECV)
        init.cap = (struct ibv_qp_cap){0};
    if (type == IBV_QPT_XRC_SEND)
        init.cap.max_recv_wr = init.cap.max_recv_sge = 0;
    if (passive) {
        info.ai_flags = RAI_PASSIVE;
        info.ai_src_addr = &address.any;
        info.ai_src_len = sizeof(address.ipv4);
    } else {
        info.ai_dst_addr = &address.any;
        info.ai_dst_len = sizeof(address.ipv4);
    }
    CHECK_OK(rdma_create_ep(&id, &info, NULL, &init));
    return id;
}

static void connect_synchronously(enum ibv_qp_type type)
{
    struct rdma_cm_id *id;

    if (initiator()) {
        const union location server = host((uint16_t)exchange_number(0));

        id = endpoint(server, type, false);
        CHECK_FAILS(rdma_connect(id, NULL), ECONNREFUSED);
        rdma_destroy_ep(id);
        id = endpoint(server, type, false);
        CHECK_OK(rdma_connect(id, NULL));
    } else {
        struct rdma_cm_id *listener = endpoint(host(0), type, true);

        CHECK_OK(rdma_listen(listener, 0));
        exchange_number(port_of(listener));
        CHECK_OK(rdma_get_request(listener, &id));
        rdma_destroy_ep(id);
        CHECK_OK(rdma_get_request(listener, &id));
        CHECK_OK(rdma_accept(id, NULL));
        rdma_destroy_ep(listener);
    }
    CHECK_EQ(id->qp->qp_type, type);
    exchange_messages(id);
    CHECK_OK(rdma_disconnect(id));
    CHECK_EQ(id->event->event, RDMA_CM_EVENT_DISCONNECTED);
    rdma_destroy_ep(id);
}

PAIR(synchronous_ids)
{
    connect_synchronously(IBV_QPT_RC);
}

PAIR(synchronous_ids_with_uc)
{
    connect_synchronously(IBV_QPT_UC);
}

PAIR(synchronous_ids_with_xrc)
{
    struct ibv_srq_init_attr srq = {.attr = {.max_wr = 1, .max_sge = 1}};
    struct rdma_cm_id *id;
    uint32_t number = 0;
    uint64_t word = initiator() ? 0x1122334455667788 : 0;

    only_anyrdma(); /* Soft-RoCE has no XRC */
    if (initiator()) {
        id = endpoint(host((uint16_t)exchange_number(0)), IBV_QPT_XRC_SEND, false);
    } else {
        struct rdma_cm_id *listener = endpoint(host(0), IBV_QPT_XRC_RECV, true);

        CHECK_OK(rdma_listen(listener, 0));
        exchange_number(port_of(listener));
        CHECK_OK(rdma_get_request(listener, &id));
        CHECK_OK(rdma_create_srq(id, NULL, &srq));
        CHECK_OK(ibv_get_srq_num(id->srq, &number));
    }

    struct ibv_mr *mr = rdma_reg_msgs(id, &word, sizeof(word));
    CHECK(mr);
    CHECK_OK(initiator() ? rdma_connect(id, NULL) : rdma_accept(id, NULL));
    if (target())
        CHECK_OK(rdma_post_recv(id, NULL, &word, sizeof(word), mr));

    struct ibv_sge sge = {(uintptr_t)&word, sizeof(word), mr->lkey};
    struct ibv_send_wr send = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND};
    struct ibv_send_wr *bad;
    send.qp_type.xrc.remote_srqn = (uint32_t)exchange_number(number);
    if (initiator())
        CHECK_OK(ibv_post_send(id->qp, &send, &bad));
    CHECK_EQ(next_wc(initiator() ? id->send_cq : id->recv_cq).status, IBV_WC_SUCCESS);
    CHECK_EQ(word, 0x1122334455667788);
}

static void use_rdma_cm_in_child(void *argument)
{
    struct rdma_cm_id *listener = argument;
    struct rdma_event_channel *own = rdma_create_event_channel();
    struct rdma_cm_event *event;
    struct rdma_cm_id *id;

    CHECK_FAILS(rdma_get_cm_event(channel(), &event), EACCES);
    CHECK_FAILS(rdma_destroy_id(listener), EACCES);
    CHECK(own);
    CHECK_OK(rdma_create_id(own, &id, NULL, RDMA_PS_TCP));
    CHECK_FAILS(bind_to(id, host(port_of(listener))), EADDRINUSE);
    CHECK_OK(bind_to(id, host(0)));
}

PAIR(a_forked_child_leaves_its_parent_alone)
{
    need_interface(host(0));
    struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);

    if (target()) {
        AWAIT(has_event(channel(), 100));
        expect_child_success(start_child(use_rdma_cm_in_child, id));
    }
    exchange_messages(establish(id));
}
