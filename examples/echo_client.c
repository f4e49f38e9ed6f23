/* Sends each line of its input, and prints what comes back. Usage: echo_client HOST PORT */
#include <anyrdma/anyrdma.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

static struct anyrdma_port *port;
static struct anyrdma_channel *channel;

static void clean_up(void)
{
    anyrdma_channel_close(channel, 0);
    anyrdma_port_close(port);
}

static void check(int status)
{
    if (status < 0)
        errx(1, "%s", anyrdma_error_message());
}

int main(int argc, char **argv)
{
    char *line = NULL;
    size_t capacity = 0;

    if (argc != 3)
        errx(2, "usage: echo_client HOST PORT");
    atexit(clean_up);
    check(anyrdma_port_open(NULL, &port));
    check(anyrdma_channel_connect(port, argv[1], argv[2], NULL, &channel));

    for (ssize_t length; (length = getline(&line, &capacity, stdin)) >= 0;) {
        const void *reply;
        size_t reply_length;

        check(anyrdma_channel_send(channel, line, (size_t)length, ANYRDMA_FOREVER));
        check(anyrdma_channel_receive(channel, &reply, &reply_length, ANYRDMA_FOREVER));
        if (fwrite(reply, 1, reply_length, stdout) != reply_length || fflush(stdout))
            err(1, "cannot write");
    }
    free(line);

    const int status = anyrdma_channel_close(channel, ANYRDMA_FOREVER);

    channel = NULL;
    check(status);
    return 0;
}
