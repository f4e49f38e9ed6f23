/* The kernel's commands written by hand: bad ones, and those that only an old librdmacm uses. */
#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>

#include "harness/harness.h"

static int fd;

static void open_channel(void)
{
    CHECK((fd = open("/dev/infiniband/rdma_cm", O_RDWR | O_CLOEXEC)) >= 0);
}

/* Returns 0, or -1 and errno. */
static int run(uint32_t number, const void *command, uint16_t size, uint16_t response_size)
{
    struct {
        struct rdma_ucm_cmd_hdr header;
        char body[512];
    } whole = {.header = {number, size, response_size}};

    memcpy(whole.body, command, size);
    return write(fd, &whole, sizeof(whole.header) + size) < 0 ? -1 : 0;
}

#define RUN(name, command, response_size) \
    run(RDMA_USER_CM_CMD_##name, &(command), sizeof(command), response_size)

static uint32_t create_id(void)
{
    uint32_t handle;
    const struct rdma_ucm_create_id command = {
        .uid = 77, .response = (uintptr_t)&handle, .ps = RDMA_PS_TCP};

    CHECK_OK(RUN(CREATE_ID, command, sizeof(handle)));
    return handle;
}

SOLO(garbled_ones_are_refused)
{
    const struct rdma_ucm_cmd_hdr cut_short = {.cmd = RDMA_USER_CM_CMD_DISCONNECT, .in = 400};
    const struct rdma_ucm_disconnect stranger = {.id = 0x7654321};
    struct rdma_ucm_create_id create = {.ps = RDMA_PS_TCP};
    uint32_t handle;

    open_channel();
    CHECK_FAILS(write(fd, &cut_short, 3), EINVAL);
    CHECK_FAILS(write(fd, &cut_short, sizeof(cut_short)), EINVAL);
    CHECK_FAILS(run(999, &stranger, sizeof(stranger), 0), EINVAL);
    CHECK_FAILS(RUN(GET_OPTION, stranger, 0), ENOSYS);
    CHECK_FAILS(RUN(DISCONNECT, stranger, 0), ENOENT);
    CHECK_FAILS(RUN(CREATE_ID, create, sizeof(handle)), EFAULT);
    create.response = (uintptr_t)&handle;
    CHECK_FAILS(RUN(CREATE_ID, create, 0), ENOSPC);
}

SOLO(an_id_answers_only_to_its_channel)
{
    open_channel();

    const struct rdma_ucm_listen command = {.id = create_id()};
    open_channel();
    CHECK_EQ(RUN(LISTEN, command, 0), -1);
}

static void expect_raw_event(uint32_t type)
{
    struct rdma_ucm_event_resp event;
    const struct rdma_ucm_get_event command = {.response = (uintptr_t)&event};

    CHECK_OK(RUN(GET_EVENT, command, sizeof(event)));
    CHECK_EQ(event.uid, 77);
    CHECK_EQ(event.event, type);
}

SOLO(those_for_ip_alone_still_work)
{
    enum {
        ADDR_RESOLVED = 0,
        ROUTE_RESOLVED = 2,
        UNTOUCHED = 0x5a5a5a5a
    };
    struct sockaddr_in address = {.sin_family = AF_INET};
    struct rdma_ucm_query_route_resp route = {.ibdev_index = UNTOUCHED};

    memcpy(&address.sin_addr, &dev.gid.raw[12], sizeof(address.sin_addr));
    if (!IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)&dev.gid))
        skip("the GID is no IPv4 address");
    open_channel();

    struct rdma_ucm_bind_ip bind = {.id = create_id()};
    struct rdma_ucm_resolve_ip resolve = {.id = bind.id, .timeout_ms = 30000};
    const struct rdma_ucm_resolve_route find = {.id = bind.id, .timeout_ms = 30000};
    const struct rdma_ucm_query query = {.response = (uintptr_t)&route, .id = bind.id};
    memcpy(&bind.addr, &address, sizeof(address));
    address.sin_port = htons(7);
    memcpy(&resolve.dst_addr, &address, sizeof(address));
    CHECK_OK(RUN(BIND_IP, bind, 0));
    CHECK_OK(RUN(RESOLVE_IP, resolve, 0));
    expect_raw_event(ADDR_RESOLVED);
    CHECK_OK(RUN(RESOLVE_ROUTE, find, 0));
    expect_raw_event(ROUTE_RESOLVED);
    /* An old librdmacm has no room for the index. */
    CHECK_OK(RUN(QUERY_ROUTE, query, offsetof(struct rdma_ucm_query_route_resp, ibdev_index)));
    CHECK_EQ(route.ibdev_index, UNTOUCHED);
    CHECK_EQ(route.node_guid, dev.limits.node_guid);
    CHECK_EQ(route.num_paths, 1);
    CHECK_OK(memcmp(&route.dst_addr, &address, sizeof(address)));
    CHECK_OK(memcmp(route.ib_route[0].dgid, &dev.gid, sizeof(dev.gid)));
}
