/* Sends every message back, to many clients at once. Usage: echo_server PORT [ADDRESS] */
#include <anyrdma/anyrdma.h>
#include <err.h>
#include <stdio.h>

/* Never waits: a client that does not read its echoes is not read either, and holds up nobody. */
static int echo(struct anyrdma_channel *channel)
{
    const void *message;
    size_t length;
    int status = anyrdma_channel_wait(channel, ANYRDMA_CHANNEL_WRITABLE, 0);

    if (status == -EAGAIN)
        return anyrdma_channel_watch(channel, ANYRDMA_CHANNEL_WRITABLE);
    if (status > 0)
        status = anyrdma_channel_watch(channel, ANYRDMA_CHANNEL_READABLE);
    if (status == 0)
        status = anyrdma_channel_receive(channel, &message, &length, 0);
    if (status == 0)
        status = anyrdma_channel_send(channel, message, length, 0);
    anyrdma_channel_release(channel);
    return status == -EAGAIN ? 0 : status;
}

static void serve_until_failure(struct anyrdma_group *group, const char *address,
                                const char *service)
{
    const struct anyrdma_channel_options join = {.struct_size = sizeof join, .group = group};
    const int tcp_port = anyrdma_group_listen(group, address, service);
    struct anyrdma_group_event event;

    if (tcp_port < 0)
        return;
    fprintf(stderr, "Listening on port %d\n", tcp_port);
    while (anyrdma_group_next_event(group, ANYRDMA_FOREVER, &event, sizeof event) == 0) {
        int status = event.request ? anyrdma_channel_accept(event.request, &join, &event.channel)
                                   : echo(event.channel);

        if (status && status != -EPIPE) /* which is how a channel ends well */
            warnx("%s", anyrdma_error_message());
        if (status)
            anyrdma_channel_close(event.channel, 0);
    }
}

int main(int argc, char **argv)
{
    struct anyrdma_port *port;
    struct anyrdma_group *group = NULL;

    if (argc < 2 || argc > 3)
        errx(2, "usage: echo_server PORT [ADDRESS]");
    if (anyrdma_port_open(NULL, &port) == 0 && anyrdma_group_create(port, NULL, &group) == 0)
        serve_until_failure(group, argv[2], argv[1]);
    warnx("%s", anyrdma_error_message());
    anyrdma_group_destroy(group);
    anyrdma_port_close(port);
    return 1;
}
