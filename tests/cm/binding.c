/* Binding: ports, wildcards, reuse and port spaces, within a process and between two. */
#include <stdio.h>
#include <unistd.h>

#include "support.h"

static struct rdma_cm_id *bound(enum rdma_port_space space, union location address)
{
    struct rdma_cm_id *id = new_id(space);

    CHECK_OK(bind_to(id, address));
    return id;
}

static struct rdma_cm_id *reusing(void)
{
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

    CHECK_OK(set_int_option(id, RDMA_OPTION_ID_REUSEADDR, 1));
    return id;
}

static union location wildcard(uint16_t port)
{
    return parse_address("0.0.0.0", port);
}

SOLO(an_address_selects_the_device)
{
    need_interface(host(0));
    struct rdma_cm_id *id = bound(RDMA_PS_TCP, host(0));

    CHECK(id->verbs);
    CHECK_EQ(id->port_num, 1);
    CHECK(port_of(id) >= 32768);
    CHECK(same_address(rdma_get_local_addr(id), host(port_of(id))));
    CHECK_FAILS(bind_to(id, host(0)), EINVAL);
}

SOLO(the_wildcard_selects_none)
{
    struct rdma_cm_id *id = bound(RDMA_PS_TCP, wildcard(0));

    CHECK(!id->verbs);
    CHECK(port_of(id) != 0);
}

SOLO(loopback_acts_as_a_wildcard)
{
    struct rdma_cm_id *id = bound(RDMA_PS_TCP, parse_address("127.0.0.1", 0));

    CHECK(!id->verbs);
    CHECK(same_address(rdma_get_local_addr(id), parse_address("127.0.0.1", port_of(id))));
    CHECK_FAILS(bind_to(new_id(RDMA_PS_TCP), host(port_of(id))), EADDRNOTAVAIL);
    CHECK_OK(rdma_listen(id, 1));
    CHECK_OK(rdma_connect(route_to(RDMA_PS_TCP, host(port_of(id))), without_qp()));
    CHECK(EXPECT(CONNECT_REQUEST).event.id->verbs);
}

SOLO(ipv6_addresses_that_linux_refuses)
{
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
    union location mapped = parse_address("::ffff:0.0.0.0", 0);

    mapped.ipv6.sin6_addr.s6_addr32[3] = host(0).ipv4.sin_addr.s_addr;
    CHECK_FAILS(bind_to(id, mapped), EADDRNOTAVAIL);
    CHECK_FAILS(bind_to(id, parse_address("fe80::1", 0)), EINVAL);
    CHECK_FAILS(rdma_resolve_addr(id, NULL, &mapped.any, 1000), ENETUNREACH);
}

SOLO(reuse_can_be_allowed_after_resolving)
{
    struct rdma_cm_id *id = route_to(RDMA_PS_TCP, host(9));

    CHECK_EQ(bind_to(reusing(), host(port_of(id))), -1);
    CHECK_OK(set_int_option(id, RDMA_OPTION_ID_REUSEADDR, 1));
    CHECK_OK(bind_to(reusing(), host(port_of(id))));
}

/* test_network.py runs it on a host with few. */
SOLO(an_ephemeral_port_serves_each_destination_once)
{
    const uint64_t count = setting("EPHEMERAL_PORTS", 0);

    if (!count)
        skip("it needs a host with few ephemeral ports");
    for (uint16_t port = 1; port <= 3; port++) {
        union location destination = host(port);

        for (uint64_t i = 0; i < count; i++)
            CHECK(port_of(route_to(RDMA_PS_TCP, destination)) - 40000U < count);
        CHECK_FAILS(rdma_resolve_addr(new_id(RDMA_PS_TCP), NULL, &destination.any, 1000),
                    EADDRNOTAVAIL);
    }
    CHECK_FAILS(bind_to(new_id(RDMA_PS_TCP), host(0)), EADDRNOTAVAIL);
}

SOLO(listening_binds_an_unbound_id)
{
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

    CHECK_OK(rdma_listen(id, 1));
    CHECK(port_of(id) != 0);
    CHECK(same_address(rdma_get_local_addr(id), wildcard(port_of(id))));
    CHECK_FAILS(rdma_listen(id, 1), EINVAL);
}

SOLO(a_foreign_address_is_refused)
{
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

    CHECK_FAILS(bind_to(id, parse_address("198.51.100.7", 0)), EADDRNOTAVAIL);
    CHECK_OK(bind_to(id, host(0)));
}

SOLO(an_unknown_port_space_is_refused)
{
    struct rdma_cm_id *id;

    CHECK_FAILS(rdma_create_id(channel(), &id, NULL, 0x1234), EINVAL);
}

static void check_taken(uint16_t port)
{
    CHECK_FAILS(bind_to(new_id(RDMA_PS_TCP), host(port)), EADDRINUSE);
    CHECK_FAILS(bind_to(reusing(), host(port)), EADDRINUSE);
    CHECK_FAILS(bind_to(new_id(RDMA_PS_TCP), wildcard(port)), EADDRNOTAVAIL);
}

PAIR(a_port_is_taken_until_its_id_goes)
{
    need_interface(host(0));
    struct rdma_cm_id *id = target() ? bound(RDMA_PS_TCP, host(0)) : NULL;
    const uint16_t theirs = (uint16_t)exchange_number(id ? port_of(id) : 0);
    const uint16_t port = id ? port_of(id) : theirs;

    check_taken(port);
    MEET();
    if (id)
        destroy(id);
    MEET();
    if (initiator())
        bound(RDMA_PS_TCP, host(port));
}

PAIR(a_port_from_resolving_is_taken_too)
{
    need_interface(host(0));
    const uint16_t mine = port_of(route_to(RDMA_PS_TCP, host(9)));

    CHECK_FAILS(bind_to(new_id(RDMA_PS_TCP), host((uint16_t)exchange_number(mine))), EADDRINUSE);
}

SOLO(port_spaces_are_separate)
{
    need_interface(host(0));
    const uint16_t port = port_of(bound(RDMA_PS_TCP, host(0)));

    bound(RDMA_PS_UDP, host(port));
    bound(RDMA_PS_IB, host(port));
    CHECK_FAILS(bind_to(new_id(RDMA_PS_UDP), host(port)), EADDRINUSE);
}

PAIR(ephemeral_ports_are_unique_on_the_host)
{
    enum {
        COUNT = 600
    };
    static uint16_t ports[2][COUNT];
    static bool used[UINT16_MAX + 1];

    for (size_t i = 0; i < COUNT; i++)
        ports[0][i] = port_of(bound(RDMA_PS_TCP, host(0)));
    exchange(ports[0], ports[1], sizeof(ports[0]));
    for (size_t i = 0; i < 2 * COUNT; i++) {
        CHECK(!used[ports[i % 2][i / 2]]);
        used[ports[i % 2][i / 2]] = true;
    }
}

static struct rdma_cm_id *with_ephemeral_port(size_t way)
{
    if (way == 0)
        return route_to(RDMA_PS_TCP, host(9));

    struct rdma_cm_id *id = bound(RDMA_PS_TCP, wildcard(0));
    union location destination = host(9);
    CHECK_OK(rdma_resolve_addr(id, NULL, &destination.any, 1000));
    EXPECT(ADDR_RESOLVED);
    return id;
}

PAIR(each_of_many_ephemeral_ports_is_taken_and_freed_alone)
{
    static struct rdma_cm_id *ids[100];
    static uint16_t ports[2][ar_countof(ids)];

    for (size_t i = 0; i < ar_countof(ids); i++)
        ports[0][i] = port_of(ids[i] = with_ephemeral_port(i % 2));
    exchange(ports[0], ports[1], sizeof(ports[0]));
    for (size_t i = 0; i < ar_countof(ids); i++)
        for (size_t j = 0; j < ar_countof(ids); j++)
            CHECK(ports[0][i] != ports[1][j]);
    for (size_t i = 0; i < ar_countof(ids); i += 3)
        destroy(ids[i]);
    MEET();
    for (size_t i = 0; i < ar_countof(ids); i++)
        CHECK_EQ(bind_to(new_id(RDMA_PS_TCP), host(ports[1][i])), i % 3 ? -1 : 0);
}

static size_t lock_count;

static void count_locks(int fd)
{
    char path[64];
    char line[256];

    snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", fd);
    FILE *file = fopen(path, "re");
    while (file && fgets(line, sizeof(line), file))
        lock_count += strncmp(line, "lock:", 5) == 0;
    if (file)
        fclose(file);
}

/* The kernel walks all of a host's locks for each new one. */
SOLO(ephemeral_ports_take_few_locks)
{
    for (size_t i = 0; i < 2000; i++)
        with_ephemeral_port(i % 2);
    proc_entries("/proc/self/fd", count_locks);
    CHECK(lock_count < 200);
}

PAIR(a_shared_port_takes_no_listener)
{
    need_interface(host(0));
    struct rdma_cm_id *id = reusing();

    if (target())
        CHECK_OK(bind_to(id, host(0)));
    const uint16_t port = (uint16_t)exchange_number(port_of(id));
    if (initiator()) {
        CHECK_OK(bind_to(id, host(port)));
        CHECK_FAILS(bind_to(new_id(RDMA_PS_TCP), host(port)), EADDRINUSE);
        CHECK_FAILS(rdma_listen(id, 1), EADDRINUSE);
    }
    MEET();
    if (target())
        destroy(id);
    MEET();
    if (initiator()) {
        CHECK_OK(rdma_listen(id, 1));
        check_taken(port);
    }
}

PAIR(a_shared_port_is_held_by_its_last_user)
{
    need_interface(host(0));
    struct rdma_cm_id *first = reusing();

    CHECK_OK(bind_to(first, host(0)));
    const uint16_t port = port_of(first);
    CHECK_OK(bind_to(reusing(), host(port)));
    destroy(first);
    CHECK_FAILS(bind_to(new_id(RDMA_PS_TCP), host((uint16_t)exchange_number(port))), EADDRINUSE);
}

SOLO(an_ipv6_wildcard_takes_ipv4_unless_told_not_to)
{
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
    const uint16_t port = port_of(bound(RDMA_PS_TCP, wildcard(0)));

    CHECK_OK(set_int_option(id, RDMA_OPTION_ID_AFONLY, 0));
    CHECK_FAILS(bind_to(id, parse_address("::", port)), EADDRNOTAVAIL);
    CHECK_OK(set_int_option(id, RDMA_OPTION_ID_AFONLY, 1));
    CHECK_OK(bind_to(id, parse_address("::", port)));
}

SOLO(two_addresses_share_a_port)
{
    need_interface(host(0));
    need_interface(host6(0));
    const uint16_t port = port_of(bound(RDMA_PS_TCP, host6(0)));

    bound(RDMA_PS_TCP, host(port));
}

PAIR(one_of_two_simultaneous_binds_wins)
{
    for (int round = 0; round < 30; round++) {
        struct rdma_cm_id *id = bound(RDMA_PS_TCP, host(0));
        const uint16_t mine = port_of(id);

        destroy(id);
        id = new_id(RDMA_PS_TCP);
        const uint16_t theirs = (uint16_t)exchange_number(mine);
        const bool won = bind_to(id, host(initiator() ? mine : theirs)) == 0;
        CHECK_EQ(exchange_number(won) + won, 1);
        destroy(id);
    }
}

SOLO(closing_a_channel_frees_its_ports)
{
    for (int round = 0; round < 50; round++) {
        struct rdma_event_channel *other = rdma_create_event_channel();
        static struct rdma_cm_id *orphans[50];

        CHECK(other);
        CHECK_OK(rdma_create_id(other, &orphans[round], NULL, RDMA_PS_TCP));
        CHECK_OK(bind_to(orphans[round], host(0)));
        rdma_destroy_event_channel(other);
        destroy(bound(RDMA_PS_TCP, host(port_of(orphans[round]))));
    }
}

SOLO(options_are_checked)
{
    struct rdma_cm_id *id = listen_at(RDMA_PS_TCP, host(0), 1);
    uint8_t byte = 1;

    CHECK_FAILS(set_int_option(id, RDMA_OPTION_ID_REUSEADDR, 1), EINVAL);
    CHECK_FAILS(set_int_option(id, RDMA_OPTION_ID_AFONLY, 1), EINVAL);
    CHECK_FAILS(set_int_option(id, RDMA_OPTION_ID_TOS, 1), EINVAL);
    CHECK_FAILS(set_int_option(id, 99, 1), ENOSYS);
    CHECK_FAILS(rdma_set_option(id, 7, 0, &byte, 1), ENOSYS);
    CHECK_FAILS(
        rdma_set_option(new_id(RDMA_PS_UDP), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &byte, 1),
        EINVAL);
}
