/* Sends every message back, to one client after another. Usage: echo_server PORT [ADDRESS] */
#include <anyrdma/anyrdma.h>
#include <err.h>
#include <stdio.h>

static void serve(struct anyrdma_connection *request)
{
    struct anyrdma_channel *channel;
    int status = anyrdma_channel_accept(request, NULL, &channel);

    while (status == 0) {
        const void *message;
        size_t length;

        status = anyrdma_channel_receive(channel, &message, &length, ANYRDMA_FOREVER);
        if (status == 0)
            status = anyrdma_channel_send(channel, message, length, ANYRDMA_FOREVER);
    }
    if (status != -EPIPE) /* which is how a channel ends well */
        warnx("%s", anyrdma_error_message());
    anyrdma_channel_close(channel, 0);
}

int main(int argc, char **argv)
{
    struct anyrdma_port *port;
    struct anyrdma_scm *scm;
    struct anyrdma_connection *request;

    if (argc < 2 || argc > 3)
        errx(2, "usage: echo_server PORT [ADDRESS]");
    if (anyrdma_port_open(NULL, &port) || anyrdma_scm_create(port, NULL, &scm))
        errx(1, "%s", anyrdma_error_message());

    const int tcp_port = anyrdma_scm_listen(scm, argv[2], argv[1]);

    if (tcp_port < 0)
        errx(1, "%s", anyrdma_error_message());
    fprintf(stderr, "Listening on port %d\n", tcp_port);
    while (anyrdma_scm_next_request(scm, ANYRDMA_FOREVER, &request) == 0)
        serve(request);
    errx(1, "%s", anyrdma_error_message());
}
