/* The steering filter, run by the kernel over sockets that share a loopback port. */
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <unistd.h>

#include "link/roce/filter.h"
#include "link/roce/management.h"

#include <cmocka.h>

enum {
    SOCKETS = 300,
    FALLBACK = 7,
    USUAL_RULES = 1024, /* they fit the smallest net.core.optmem_max */
};

static struct pollfd sockets[SOCKETS];
static struct sockaddr_in name = {.sin_family = AF_INET};
static struct ar_seats seats;
static struct ar_filter filter;

static uint32_t block_at(uint32_t position)
{
    return 1 + position * 1237 % (AR_BLOCK_COUNT - 2);
}

static int open_sockets(void **state)
{
    socklen_t size = sizeof(name);

    (void)state;
    name.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    memset(seats.positions, 0xff, sizeof(seats.positions));
    for (; seats.count < SOCKETS; seats.count++) {
        const int fd = socket(AF_INET, SOCK_DGRAM, 0);

        if (setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){1}, sizeof(int)) ||
            bind(fd, (struct sockaddr *)&name, size) ||
            getsockname(fd, (struct sockaddr *)&name, &size))
            return -1;
        sockets[seats.count] = (struct pollfd){fd, POLLIN, 0};
        seats.positions[block_at(seats.count)] = seats.count;
    }
    return 0;
}

static void install(uint32_t most_rules)
{
    ar_filter_write(&filter, &seats, FALLBACK, most_rules);
    assert_true(filter.length <= most_rules);

    const struct sock_fprog program = {filter.length, filter.rules};
    const int result =
        setsockopt(sockets->fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof(program));
    if (result && errno == ENOPROTOOPT)
        skip(); /* under an emulator */
    assert_int_equal(result, 0);
}

static uint32_t position_reached_by(struct ar_packet packet)
{
    uint8_t bytes[AR_MAX_PACKET_BYTES];
    uint8_t head[AR_MAX_HEAD_BYTES];
    const struct ar_frame frame = ar_packet_build(&packet, head);
    uint32_t position = 0;

    ar_frame_flatten(&frame, bytes);
    sendto(sockets->fd, bytes, ar_frame_length(&frame), 0, (struct sockaddr *)&name, sizeof(name));
    assert_int_equal(poll(sockets, SOCKETS, 30000), 1);
    while (!sockets[position].revents)
        position++;
    assert_int_equal(read(sockets[position].fd, bytes, sizeof(bytes)), ar_frame_length(&frame));
    return position;
}

static uint32_t position_for(uint32_t block)
{
    return position_reached_by(
        (struct ar_packet){.opcode = AR_ACKNOWLEDGE, .dest_qpn = block << AR_BLOCK_BITS | 0x123});
}

/* Of a MAD that has `value` in the word at `offset` of its body. */
static uint32_t position_for_mad(uint8_t kind, size_t offset, uint32_t value)
{
    uint8_t mad[AR_MAD_BYTES] = {[17] = kind};
    const uint32_t word = htonl(value);

    memcpy(mad + 24 + offset, &word, sizeof(word));
    return position_reached_by(ar_management_packet(mad, 0));
}

#define TEST(name) static void name(void **state __attribute__((unused)))

TEST(each_packet_reaches_its_block_or_its_position)
{
    install(USUAL_RULES);
    assert_int_equal(filter.end_block, AR_BLOCK_COUNT);
    for (uint32_t position = 0; position < SOCKETS; position++) {
        const struct ar_packet search = {.opcode = AR_SEARCH_OPCODE, .psn = 0xab0000 | position};

        assert_int_equal(position_for(block_at(position)), position);
        assert_int_equal(position_reached_by(search), position);
    }
    assert_int_equal(position_for(block_at(SOCKETS)), FALLBACK);
}

TEST(blocks_that_find_no_room_go_to_the_fallback)
{
    install(256);
    assert_in_range(filter.end_block, 1, AR_BLOCK_COUNT / 2);
    for (uint32_t position = 0; position < SOCKETS; position++)
        assert_int_equal(position_for(block_at(position)),
                         block_at(position) < filter.end_block ? position : FALLBACK);
}

TEST(a_mad_reaches_its_listener_or_the_owner_of_its_id)
{
    seats.ports[seats.port_count++] = (struct ar_steered_port){7471, 280};
    seats.ports[seats.port_count++] = (struct ar_steered_port){7472, 3};
    install(USUAL_RULES);
    assert_int_equal(position_for_mad(0x10, 12, 0x01060000 | 7471), 280);
    assert_int_equal(position_for_mad(0x17, 12, 0x01110000 | 7472), 3);
    for (uint8_t kind = 0x11; kind <= 0x16; kind++)
        assert_int_equal(position_for_mad(kind, 4, block_at(kind) << 20 | 0xfffff), kind);
    assert_int_equal(position_for_mad(0x18, 0, block_at(299) << 20 | 1), 299);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_packet_reaches_its_block_or_its_position),
        cmocka_unit_test(blocks_that_find_no_room_go_to_the_fallback),
        cmocka_unit_test(a_mad_reaches_its_listener_or_the_owner_of_its_id),
    };

    return cmocka_run_group_tests(tests, open_sockets, NULL);
}
