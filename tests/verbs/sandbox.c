/* Processes under restrictions, and in namespaces of their own. */
#include <arpa/inet.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "harness/harness.h"

#define SIZE (512 * KIB)

static void enter_namespaces(int kinds)
{
    if (unshare(kinds) && unshare(kinds | CLONE_NEWUSER))
        skip("this user may not create namespaces");
}

static void trade(struct end *end)
{
    for (size_t length = 5; length < SIZE / 4; length *= 12) {
        POST_RECV(end, 1, SIZE / 4, length);
        POST(end, RDMA_WRITE, .local = 1, .remote = SIZE / 2, .length = length, .unsignaled = true);
        PERFORM(end, SEND, .local = 2, .length = length);
        PERFORM(end, RDMA_READ, .local = 3 * SIZE / 4, .remote = 3, .length = length);
        EXPECT_MESSAGE(end, 1, SIZE / 4, length, 2);
        expect_from_peer(end, SIZE / 2, length, 1);
        expect_from_peer(end, 3 * SIZE / 4, length, 3);
        VERIFY(end->buffer);
        MEET();
    }
}

static void trade_afresh(void *argument)
{
    (void)argument;
    open_device();
    trade(CONNECT(.size = SIZE));
}

PAIR(process_vm_calls_become_forbidden)
{
    struct end *end = CONNECT(.size = SIZE);

    trade(end);
    forbid(SYS_process_vm_readv, EPERM);
    forbid(SYS_process_vm_writev, initiator() ? EPERM : ENOSYS);
    store_bytes(end->buffer, 0, SIZE, end->buffer->seed, 0);
    MEET();
    trade(end);
}

PAIR(membarrier_is_forbidden_on_one_side)
{
    if (target())
        forbid(SYS_membarrier, EPERM);
    expect_child_success(start_child(trade_afresh, NULL));
}

static void trade_as_first_process(void *argument)
{
    enter_namespaces(CLONE_NEWPID);
    expect_child_success(start_child(trade_afresh, argument));
}

PAIR(peers_in_different_pid_namespaces)
{
    expect_child_success(start_child(trade_as_first_process, NULL));
}

static void meet_as_strangers(void *argument)
{
    (void)argument;
    if (initiator() && setuid(65534))
        skip("only root can become another user");
    open_device();

    struct end *end = CONNECT(.size = SIZE, .impatient = true);
    PERFORM_FAILS(end, RETRY_EXC_ERR, RDMA_WRITE, .length = SIZE);
    MEET();
    VERIFY(end->buffer);
}

PAIR(another_user_gets_no_access)
{
    only_local_link();
    expect_child_success(start_child(meet_as_strangers, NULL));
}

static void configure(const char *interface, unsigned long command, struct ifreq request)
{
    const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface);
    CHECK_OK(ioctl(fd, command, &request));
    close(fd);
}

static int find_gid(const union ibv_gid *wanted)
{
    union ibv_gid gid;

    for (int i = 0; i < dev.port.gid_tbl_len; i++) {
        if (ibv_query_gid(dev.context, PORT, i, &gid) == 0 && !memcmp(&gid, wanted, sizeof(gid)))
            return i;
    }
    return -1;
}

/* The table may pass through other states on its way, with an event for each. */
static void await_gid_change(const union ibv_gid *gid, bool present)
{
    struct ibv_async_event event;

    do {
        CHECK(is_readable(dev.context->async_fd, PATIENCE_NS / AR_MS));
        CHECK_OK(ibv_get_async_event(dev.context, &event));
        CHECK(event.event_type == IBV_EVENT_GID_CHANGE && event.element.port_num == PORT);
        ibv_ack_async_event(&event);
    } while ((find_gid(gid) >= 0) != present);
}

static void change_addresses(void *argument)
{
    const union ibv_gid gid = {.raw = {[10] = 0xff, 0xff, 10, 77, 2, 1}};
    struct sockaddr_in address = {.sin_family = AF_INET};
    struct ifreq request = {0};

    (void)argument;
    enter_namespaces(CLONE_NEWNET);
    configure("lo", SIOCSIFFLAGS, (struct ifreq){.ifr_flags = IFF_UP});
    open_device();

    struct end *end = NEW_END();
    join_ends(end, end);
    memcpy(&address.sin_addr, gid.raw + 12, 4);
    memcpy(&request.ifr_addr, &address, sizeof(address));
    configure("lo:1", SIOCSIFADDR, request);
    await_gid_change(&gid, true);
    /* Entries that are in use keep their places. */
    CHECK_EQ(find_gid(&dev.gid), dev.gid_index);
    configure("lo:1", SIOCSIFFLAGS, (struct ifreq){0});
    await_gid_change(&gid, false);
    PERFORM(end, RDMA_WRITE, .length = 0);
}

SOLO(gid_table_follows_the_addresses)
{
    only_local_link();
    if (dev.port.link_layer != IBV_LINK_LAYER_ETHERNET)
        skip("only an Ethernet port takes its GIDs from addresses");
    expect_child_success(start_child(change_addresses, NULL));
}
