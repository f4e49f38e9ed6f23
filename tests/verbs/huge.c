/* Messages of 1 GiB. */
#include "harness/harness.h"

#define GIB (1024 * MIB)

/* Without a shadow copy, which would double the memory. */
static struct end *connect_huge(void)
{
    static struct buffer buffer;

    NEED(dev.port.max_msg_sz >= GIB, "messages of 1 GiB");
    if (proc_field("/proc/meminfo", "MemAvailable:", 10) < 3 * GIB / KIB)
        skip("less than 3 GiB of memory is free");
    buffer = (struct buffer){.bytes = map_pages(GIB + 16), .size = GIB + 16, .seed = 7 + rank};
    write_pattern(buffer.bytes, buffer.size, buffer.seed, 0);
    register_buffer(&buffer, FULL_ACCESS);
    return CONNECT(.buffer = &buffer);
}

/* Both processes call it once a gibibyte has moved from offset 1 to offset 3. */
static void check_destination(const struct end *end, bool is_destination)
{
    const struct buffer *buffer = end->buffer;

    MEET();
    if (is_destination) {
        CHECK_PATTERN(buffer->bytes, 3, buffer->seed, 0);
        CHECK_PATTERN(buffer->bytes + 3, GIB, end->peer.memory.seed, 1);
        CHECK_PATTERN(buffer->bytes + 3 + GIB, 13, buffer->seed, 3 + GIB);
    }
}

PAIR(send)
{
    struct end *end = connect_huge();

    if (initiator()) {
        PERFORM(end, SEND, .local = 1, .length = GIB);
    } else {
        POST_RECV(end, 1, 3, GIB + 5);
        CHECK_EQ(EXPECT_WC(end->recv_cq, 1, SUCCESS).byte_len, GIB);
    }
    check_destination(end, target());
}

PAIR(write)
{
    struct end *end = connect_huge();

    if (initiator())
        PERFORM(end, RDMA_WRITE, .local = 1, .remote = 3, .length = GIB);
    check_destination(end, target());
}

PAIR(read)
{
    struct end *end = connect_huge();

    if (initiator())
        CHECK_EQ(PERFORM(end, RDMA_READ, .local = 3, .remote = 1, .length = GIB).byte_len, GIB);
    check_destination(end, initiator());
}

PAIR(one_byte_more_than_the_port_allows)
{
    struct end *end = connect_huge();
    const size_t half = dev.port.max_msg_sz / 2;
    struct ibv_sge list[] = {sge_of(end->buffer, 0, half), sge_of(end->buffer, 0, half + 1)};

    if (initiator())
        PERFORM_FAILS(end, LOC_LEN_ERR, RDMA_WRITE, .list = list, .count = 2);
}
