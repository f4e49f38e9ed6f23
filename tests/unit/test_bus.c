/* The bus, with many more members than it keeps sockets for. All are in this process. */
#include <errno.h>
#include <sys/resource.h>

#include "base/sys.h"
#include "base/tuning.h"
#include "core/host/bus.h"
#include "core/process/progress.h"
#include "hosts.h"
#include "unit.h"

enum {
    MEMBERS = AR_BUS_SOCKETS + 4,
    ROUNDS = 20,
    BURST = 2000, /* several times what a socket holds */
};

struct numbered {
    struct ar_bus_header header;
    uint32_t serial;
};

static struct member {
    struct ar_bus *bus;
    uint32_t block;
    struct ar_bus_service service;
    struct ar_bus_connection *connections[MEMBERS];
    uint32_t sent[MEMBERS];
    _Atomic uint32_t received[MEMBERS];
} members[MEMBERS];

static _Atomic uint32_t faults;
static _Atomic uint32_t refusals_left;

static enum ar_bus_verdict receive(struct ar_bus_connection *connection, void *message, size_t size,
                                   const int fds[AR_MAX_ATTACHED])
{
    struct member *member = ar_container_of(connection->service, struct member, service);
    const struct numbered *numbered = message;

    (void)fds;
    if (refusals_left) {
        refusals_left--;
        return AR_BUS_LATER;
    }
    faults +=
        size != sizeof(*numbered) || numbered->serial != member->received[connection->block - 1];
    member->received[connection->block - 1]++;
    return AR_BUS_TAKEN;
}

static void hung_up(struct ar_bus_connection *connection)
{
    (void)connection;
    faults++;
}

static int join_all(void **state)
{
    static struct unit_host host;
    uint32_t max_qps = 1;

    (void)state;
    unit_host_init(&host, 1);
    assert_int_equal(ar_progress_start(), 0);
    for (struct member *member = members; member < members + MEMBERS; member++) {
        member->service =
            (struct ar_bus_service){.id = AR_BUS_CM, .receive = receive, .hung_up = hung_up};
        assert_int_equal(ar_bus_open(&host.host, &member->bus, &member->block, &max_qps), 0);
        ar_bus_add_service(member->bus, &member->service);
    }
    for (struct member *member = members; member < members + MEMBERS; member++)
        for (uint32_t to = 0; to < MEMBERS; to++)
            assert_non_null(member->connections[to] = ar_bus_connect(member->bus, &member->service,
                                                                     members[to].block, to % 2));
    return 0;
}

static void send_next(uint32_t from, uint32_t to)
{
    struct numbered message = {.serial = members[from].sent[to]++};

    faults += ar_bus_send(members[from].connections[to], &message.header, sizeof(message), NULL,
                          AR_BUS_SURELY) != 0;
}

static void expect_all_in_order(void)
{
    for (uint32_t from = 0; from < MEMBERS; from++)
        for (uint32_t to = 0; to < MEMBERS; to++)
            assert_eventually(members[to].received[from] == members[from].sent[to]);
    assert_int_equal(faults, 0);
}

/* Two of these share each member's sockets. */
static void *send_to_half(void *first)
{
    for (uint32_t round = 0; round < ROUNDS; round++)
        for (uint32_t from = 0; from < MEMBERS; from++)
            for (uint32_t to = (uint32_t)(uintptr_t)first; to < MEMBERS; to += 2)
                send_next(from, to);
    return NULL;
}

static void order_outlasts_the_sockets(void **state)
{
    const pthread_t other = start_thread(send_to_half, (void *)1);

    (void)state;
    send_to_half(NULL);
    join_thread(other);
    expect_all_in_order();
}

static void more_than_a_socket_holds_waits_for_its_reader(void **state)
{
    (void)state;
    ar_progress_pause();
    for (uint32_t i = 0; i < BURST; i++)
        send_next(0, 1);
    ar_progress_resume();
    expect_all_in_order();
}

static void message_that_is_put_off_keeps_its_place(void **state)
{
    (void)state;
    ar_progress_pause();
    refusals_left = 5;
    for (uint32_t i = 0; i < BURST; i++)
        send_next(2, 3);
    ar_progress_resume();
    expect_all_in_order();
    assert_int_equal(refusals_left, 0);
}

static void message_in_a_closed_socket_counts_as_unread(void **state)
{
    bool has_unread = true;

    (void)state;
    ar_progress_pause();
    for (uint32_t to = 1; to < MEMBERS; to++)
        send_next(0, to);
    for (uint32_t to = 1; to < MEMBERS; to++)
        has_unread &= ar_bus_has_unread(members[0].connections[to]);
    ar_progress_resume();
    assert_true(has_unread);
    for (uint32_t to = 1; to < MEMBERS; to++) {
        assert_eventually(({
            ar_progress_pause();
            has_unread = ar_bus_has_unread(members[0].connections[to]);
            ar_progress_resume();
            !has_unread;
        }));
    }
    expect_all_in_order();
}

static void host_takes_4094_devices(void **state)
{
    static const struct ar_host_ops no_ops;
    static struct unit_host host;
    static int names[AR_BLOCK_COUNT];
    const uint32_t last = 4094;
    struct rlimit limit;
    struct ar_bus *bus;
    uint32_t max_qps = 1;
    uint32_t block = 0;

    (void)state;
    if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur < 2 * (rlim_t)AR_BLOCK_COUNT)
        skip();
    unit_host_init(&host, 2);
    host.host.ops = &no_ops;
    for (uint32_t i = 1; i < last; i++)
        assert_true((names[i] = ar_host_claim_name(&host.host, AR_BUS_SOCKET "%u", i)) >= 0);
    assert_int_equal(ar_bus_open(&host.host, &bus, &block, &max_qps), 0);
    assert_int_equal(block, last);
    block = 0;
    assert_int_equal(ar_bus_open(&host.host, &bus, &block, &max_qps), EBUSY);
    for (uint32_t i = 1; i < last; i++)
        ar_sys_close(names[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(order_outlasts_the_sockets),
        cmocka_unit_test(more_than_a_socket_holds_waits_for_its_reader),
        cmocka_unit_test(message_that_is_put_off_keeps_its_place),
        cmocka_unit_test(message_in_a_closed_socket_counts_as_unread),
        cmocka_unit_test(host_takes_4094_devices),
    };
    struct rlimit limit;

    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    return cmocka_run_group_tests(tests, join_all, NULL);
}
