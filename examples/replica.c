/*
 * A replicated register, which answers while a majority of its replicas does (the algorithm of
 * Attiya, Bar-Noy and Dolev, for one writer at a time). replica_failures.sh puts it to the test.
 *
 * Usage: replica serve FILE | replica get HOST... | replica put VALUE HOST...
 */
#include <anyrdma/anyrdma.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SERVICE "7471"

enum {
    PATIENCE_MS = 1000
};

/* The one message. A replica keeps the newer of it and its own, and answers with that. */
struct record {
    uint64_t version;
    char value[56];
};

static struct anyrdma_port *port;
static struct anyrdma_group *group;

static void clean_up(void)
{
    anyrdma_group_destroy(group);
    anyrdma_port_close(port);
}

static int answer(struct anyrdma_channel *channel, int file)
{
    struct record own = {0};
    struct record offered;
    const void *message;
    size_t length;
    const int status = anyrdma_channel_receive(channel, &message, &length, 0);

    if (status || length != sizeof offered)
        return status == -EAGAIN ? 0 : -1;
    memcpy(&offered, message, sizeof offered);
    if (pread(file, &own, sizeof own, 0) < 0)
        err(1, "cannot read the record");
    if (offered.version > own.version) {
        own = offered;
        if (pwrite(file, &own, sizeof own, 0) != sizeof own)
            err(1, "cannot store the record");
    }
    return anyrdma_channel_send(channel, &own, sizeof own, 0);
}

static _Noreturn void serve(const char *path)
{
    const int file = open(path, O_RDWR | O_CREAT | O_DSYNC, 0600);
    struct anyrdma_group_event event;

    if (file < 0)
        err(1, "cannot open %s", path);
    if (anyrdma_group_create(port, NULL, &group) || anyrdma_group_listen(group, NULL, SERVICE) < 0)
        errx(1, "%s", anyrdma_error_message());
    if (puts("ready") < 0 || fflush(stdout))
        err(1, "cannot write");
    while (anyrdma_group_next_event(group, ANYRDMA_FOREVER, &event, sizeof event) == 0) {
        const struct anyrdma_channel_options join = {.struct_size = sizeof join, .group = group};

        if (event.request ? anyrdma_channel_accept(event.request, &join, &event.channel)
                          : answer(event.channel, file))
            anyrdma_channel_close(event.channel, 0);
    }
    errx(1, "%s", anyrdma_error_message());
}

/* Offers the record to each replica, and replaces it with the newest that they have. */
static void ask_all(char **hosts, int count, struct record *record)
{
    const struct anyrdma_channel_options options = {.struct_size = sizeof options,
                                                    .timeout_ms = PATIENCE_MS};
    const struct record offered = *record;
    int answers = 0;

    for (char **host = hosts; host < hosts + count; host++) {
        struct anyrdma_channel *channel = NULL;
        struct record theirs;
        const void *reply;
        size_t length;

        if (anyrdma_channel_connect(port, *host, SERVICE, &options, &channel) ||
            anyrdma_channel_send(channel, &offered, sizeof offered, PATIENCE_MS) ||
            anyrdma_channel_receive(channel, &reply, &length, PATIENCE_MS)) {
            warnx("%s: %s", *host, anyrdma_error_message());
        } else if (length == sizeof theirs) {
            memcpy(&theirs, reply, sizeof theirs);
            *record = theirs.version > record->version ? theirs : *record;
            answers++;
        }
        anyrdma_channel_close(channel, 0);
    }
    if (2 * answers <= count)
        errx(1, "no majority: %d of %d replicas answered", answers, count);
}

int main(int argc, char **argv)
{
    const int first_host = argc > 3 && strcmp(argv[1], "put") == 0 ? 3 : 2;
    struct record record = {0};

    if (argc < 3 ||
        (first_host == 2 && strcmp(argv[1], "get") != 0 && strcmp(argv[1], "serve") != 0))
        errx(2, "usage: replica serve FILE | replica get HOST... | replica put VALUE HOST...");
    if (first_host == 3 && strlen(argv[2]) >= sizeof record.value)
        errx(2, "a value can have %zu bytes", sizeof record.value - 1);
    atexit(clean_up);
    if (anyrdma_port_open(NULL, &port))
        errx(1, "%s", anyrdma_error_message());
    if (strcmp(argv[1], "serve") == 0)
        serve(argv[2]);

    ask_all(argv + first_host, argc - first_host, &record);
    if (first_host == 3) {
        record = (struct record){record.version + 1, ""};
        memcpy(record.value, argv[2], strlen(argv[2]));
    }
    /* A reader too leaves what it returns with a majority, so that no later one gets less. */
    ask_all(argv + first_host, argc - first_host, &record);
    printf("%.*s\n", (int)sizeof record.value, record.value);
    return 0;
}
