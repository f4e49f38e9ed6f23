/* Many connections: one after another without leaks, and at once without a descriptor each. */
#include <malloc.h>
#include <sys/resource.h>

#include "support.h"

struct footprint {
    size_t descriptors;
    size_t threads;
    size_t heap_bytes;
    uint64_t mapped_kib;
};

static struct footprint footprint(void)
{
    const struct mallinfo2 heap = mallinfo2();

    return (struct footprint){
        .descriptors = proc_entries("/proc/self/fd", NULL),
        .threads = proc_entries("/proc/self/task", NULL),
        .heap_bytes = heap.uordblks + heap.hblkhd,
        .mapped_kib = proc_field("/proc/self/status", "VmSize:", 10),
    };
}

/* All QPs share one CQ, since librdmacm would give each two completion channels. */
static void add_small_qp(struct rdma_cm_id *id)
{
    static struct ibv_cq *cq;

    if (!cq)
        CHECK(cq = ibv_create_cq(id->verbs, 16, NULL, NULL, 0));

    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    CHECK_OK(rdma_create_qp(id, NULL, &init));
}

static void connect_and_close(union location server, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        struct rdma_cm_id *id =
            initiator() ? route_to(RDMA_PS_TCP, server) : EXPECT(CONNECT_REQUEST).event.id;

        add_small_qp(id);
        CHECK_OK(initiator() ? rdma_connect(id, NULL) : rdma_accept(id, NULL));
        EXPECT(ESTABLISHED);
        hang_up(id);
        destroy(id);
    }
    MEET();
}

static union location server_address(void)
{
    const uint16_t port = target() ? port_of(listen_at(RDMA_PS_TCP, host(0), 0)) : 0;

    return host((uint16_t)exchange_number(port));
}

/* The slack is for malloc's caches. The smallest leak in each connection is over twice as much. */
static bool is_back_to(const struct footprint *before)
{
    const struct footprint now = footprint();

    note("descriptors %zu -> %zu, threads %zu -> %zu, heap %zu -> %zu, mapped KiB %llu -> %llu",
         before->descriptors, now.descriptors, before->threads, now.threads, before->heap_bytes,
         now.heap_bytes, (unsigned long long)before->mapped_kib,
         (unsigned long long)now.mapped_kib);
#ifndef __SANITIZE_ADDRESS__
    if (now.mapped_kib > before->mapped_kib + 16 * KIB)
        return false;
#endif
    return now.descriptors <= before->descriptors && now.threads <= before->threads &&
           now.heap_bytes <= before->heap_bytes + 128 * KIB;
}

CASE(ten_thousand_in_a_row_leak_nothing, 2, 300)
{
    const union location server = server_address();

    connect_and_close(server, 500);

    const struct footprint before = footprint();
    connect_and_close(server, 10000);
    AWAIT(is_back_to(&before));
}

PAIR(a_thousand_at_once_on_one_channel)
{
    enum {
        COUNT = 1000,
        DESCRIPTOR_LIMIT = 1024
    };
    static struct rdma_cm_id *ids[COUNT];

    CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTOR_LIMIT, DESCRIPTOR_LIMIT}));

    const union location server = server_address();
    const size_t descriptors = footprint().descriptors;
    for (size_t i = 0; i < COUNT && initiator(); i++)
        add_small_qp(ids[i] = route_to(RDMA_PS_TCP, server));
    for (size_t i = 0; i < COUNT && initiator(); i++)
        CHECK_OK(rdma_connect(ids[i], NULL));
    for (size_t i = 0; i < COUNT && target(); i++)
        add_small_qp(ids[i] = EXPECT(CONNECT_REQUEST).event.id);
    for (size_t i = 0; i < COUNT && target(); i++)
        CHECK_OK(rdma_accept(ids[i], NULL));
    for (size_t i = 0; i < COUNT; i++)
        EXPECT(ESTABLISHED);
    CHECK(footprint().descriptors < descriptors + 20);
    MEET();
    for (size_t i = 0; i < COUNT && initiator(); i++)
        destroy(ids[i]);
    for (size_t i = 0; i < COUNT && target(); i++)
        destroy(EXPECT(DISCONNECTED).event.id);
}

/* They are more than the backlog, and more than a socket holds while the server is stopped. */
PAIR(thousands_ask_a_stopped_server_at_once)
{
    static struct rdma_cm_id *ids[3000];
    const union location server = server_address();

    only_anyrdma();
    for (size_t i = 0; i < ar_countof(ids) && initiator(); i++)
        ids[i] = route_to(RDMA_PS_TCP, server);
    if (initiator()) {
        stop_peer();
        for (size_t i = 0; i < ar_countof(ids); i++)
            CHECK_OK(rdma_connect(ids[i], without_qp()));
        continue_peer();
    }
    MEET();
    for (size_t i = 0; i < ar_countof(ids) && target(); i++)
        ids[i] = EXPECT(CONNECT_REQUEST).event.id;
    for (size_t i = 0; i < ar_countof(ids); i++)
        CHECK_OK(target() ? rdma_accept(ids[i], without_qp())
                          : rdma_establish(EXPECT(CONNECT_RESPONSE).event.id));
    for (size_t i = 0; i < ar_countof(ids) && target(); i++)
        EXPECT(ESTABLISHED);
}

SOLO(synchronous_ids_give_their_descriptors_back)
{
    struct rdma_cm_id *id;

    channel();
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){200, 200}));

    const struct footprint before = footprint();
    for (int i = 0; i < 2000; i++) {
        CHECK_OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
        destroy(id);
    }
    AWAIT(footprint().descriptors <= before.descriptors);
}

SOLO(an_endpoint_takes_three_descriptors)
{
    union location address = host(9);
    struct rdma_addrinfo info = {.ai_port_space = RDMA_PS_TCP,
                                 .ai_qp_type = IBV_QPT_RC,
                                 .ai_dst_addr = &address.any,
                                 .ai_dst_len = sizeof(address.ipv4)};
    static struct rdma_cm_id *ids[20];
    size_t first = 0;

    for (size_t i = 0; i < ar_countof(ids); i++) {
        struct ibv_qp_init_attr init = {.cap = {1, 1, 1, 1, 0}};

        CHECK_OK(rdma_create_ep(&ids[i], &info, NULL, &init));
        first = first ?: footprint().descriptors;
        CHECK(footprint().descriptors <= first + 3 * i);
    }
}

/* librdmacm indexes ids by handle, in a table that never shrinks: 8 bytes for each new handle. */
SOLO(ids_in_a_row_reuse_their_handles)
{
    struct rdma_cm_id *id;

    channel();

    const size_t before = footprint().heap_bytes;
    for (int i = 0; i < 40000; i++) {
        CHECK_OK(rdma_create_id(channel(), &id, NULL, RDMA_PS_TCP));
        destroy(id);
    }
    CHECK(footprint().heap_bytes < before + 128 * KIB);
}
