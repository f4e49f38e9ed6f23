/*
 * Usage: proxy_ring_corruptor SOCKET
 *
 * A client with a stray pointer. It fills its ring with datagrams while it overwrites its shared
 * memory at random, and comes back whenever the proxy drops it. It prints a line each time.
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memfd.h"
#include "base/sys.h"
#include "proxy/call.h"
#include "proxy/packet_ring.h"

static void corrupt_rings(int socket, const int *fds, const struct ar_proxy_reply *welcome)
{
    static const uint8_t payload[1024];
    const size_t size = ar_packet_rings_size(welcome->ring_bytes);
    const struct ar_packet packet = {.opcode = AR_SERVICE_UD | AR_SEND_ONLY,
                                     .source_qpn = welcome->block << AR_BLOCK_BITS,
                                     .dest_qpn = welcome->block << AR_BLOCK_BITS,
                                     .payload = payload,
                                     .payload_length = sizeof(payload)};
    const union ibv_gid loopback = {.raw = {[10] = 0xff, 0xff, 127, 0, 0, 1}};
    const struct ar_address address = {.sgid = loopback, .dgid = loopback, .ifindex = 1};
    uint8_t head[AR_MAX_HEAD_BYTES];
    const struct ar_frame frame = ar_packet_build(&packet, head);
    uint8_t *memory = ar_memfd_map(fds[AR_PROXY_FD_FILE], size, true);
    struct pollfd hang_up = {.fd = socket, .events = POLLIN};
    struct ar_packet_ring outbound;
    struct ar_packet_ring inbound;

    if (!memory)
        exit(EXIT_FAILURE);
    ar_packet_rings_attach((struct ar_packet_rings *)memory, welcome->ring_bytes, &outbound,
                           &inbound);
    while (poll(&hang_up, 1, 1) == 0) {
        while (ar_packet_ring_put(&outbound, AR_PROXY_PACKET, &address, &frame))
            continue;
        ar_packet_ring_publish(&outbound);
        for (int i = 0; i < 100; i++)
            memory[(size_t)lrand48() % (i ? size : sizeof(struct ar_packet_rings))] =
                (uint8_t)lrand48();
        ar_bell_ring(fds[AR_PROXY_FD_BELL]);
    }
    munmap(memory, size);
}

int main(int argc, char **argv)
{
    const struct ar_proxy_request request = {.verb = AR_PROXY_OPEN, .port = AR_PORT};

    srand48(1);
    while (argc == 2) {
        struct ar_proxy_reply welcome;
        int fds[AR_MAX_ATTACHED];
        const int socket = ar_proxy_dial(argv[1], request, &welcome, fds);

        if (socket < 0 || ar_proxy_reply_error(&welcome))
            break;
        corrupt_rings(socket, fds, &welcome);
        dprintf(STDOUT_FILENO, "dropped\n");
        ar_sys_close(socket);
        ar_sys_close(fds[AR_PROXY_FD_FILE]);
        ar_sys_close(fds[AR_PROXY_FD_BELL]);
    }
    return EXIT_FAILURE;
}
