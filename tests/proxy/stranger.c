/*
 * Usage: stranger SOURCE HOST PORT version|garbage|oversized|packet|nothing
 *
 * Calls a proxy as another host's would, sends one message or none, and prints how the channel
 * ends.
 */
#include <anyrdma/anyrdma.h>
#include <arpa/inet.h>
#include <stdio.h>
#include <unistd.h>

#include "harness/check.h"
#include "proxy/adapter/batch.h"

static int send_message(struct anyrdma_channel *channel, const char *kind)
{
    static uint8_t message[AR_BATCH_BYTES + 4];
    const size_t length = strcmp(kind, "oversized") ? AR_BATCH_ALIGNMENT : sizeof(message);

    dprintf(STDOUT_FILENO, "connected\n");
    message[1] = strcmp(kind, "garbage") ? AR_BTH_BYTES : AR_BATCH_ALIGNMENT;
    return strcmp(kind, "nothing") ? anyrdma_channel_send(channel, message, length, ANYRDMA_FOREVER)
                                   : 0;
}

int main(int argc, char **argv)
{
    struct sockaddr_in source = {.sin_family = AF_INET};
    uint8_t hello[AR_BATCH_HELLO_BYTES];
    const struct anyrdma_connection_options connection = {.struct_size = sizeof(connection),
                                                          .private_data = hello,
                                                          .private_length = sizeof(hello),
                                                          .source = (struct sockaddr *)&source};
    const struct anyrdma_channel_options options = {.struct_size = sizeof(options),
                                                    .connection = &connection};
    struct anyrdma_port *port;
    struct anyrdma_channel *channel;
    const void *data;
    size_t length;

    CHECK(argc == 5 && inet_pton(AF_INET, argv[1], &source.sin_addr) == 1);
    memcpy(hello, ar_batch_hello, sizeof(hello));
    hello[sizeof(hello) - 1] += strcmp(argv[4], "version") == 0;
    CHECK_OK(anyrdma_port_open(NULL, &port));

    const int status =
        anyrdma_channel_connect(port, argv[2], argv[3], &options, &channel)
            ?: send_message(channel, argv[4])
?: anyrdma_channel_receive(channel, &data, &length, ANYRDMA_FOREVER);
    printf("ended: %s\n", strerrorname_np(-status));
    anyrdma_channel_close(channel, 0);
    anyrdma_port_close(port);
    return 0;
}
