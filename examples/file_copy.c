/*
 * Copies a file over RDMA, with a progress bar.
 *
 *     file_copy receive FILE PORT [ADDRESS]
 *     file_copy send FILE HOST PORT
 *
 * The sender reads the file straight into registered buffers and lends them to the channel, so the
 * receiver's device fetches the bytes with no copy in between. The messages are the file's size,
 * its pieces, an empty one for the end, and an empty one back once the copy is stored.
 */
#include <anyrdma/anyrdma.h>
#include <endian.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    PIECE_SIZE = 256 << 10,
    PIECES = 8,
    BAR_WIDTH = 40,
};

static struct anyrdma_port *port;
static struct anyrdma_pool *pool;
static struct anyrdma_scm *scm;
static struct anyrdma_channel *channel;

/* The channel goes first, since the peer may still be reading from the pool. */
static void clean_up(void)
{
    anyrdma_channel_close(channel, 0);
    anyrdma_scm_destroy(scm);
    anyrdma_pool_destroy(pool);
    anyrdma_port_close(port);
}

static int check(int status)
{
    if (status < 0)
        errx(1, "%s", anyrdma_error_message());
    return status;
}

static void close_channel(void)
{
    const int status = anyrdma_channel_close(channel, ANYRDMA_FOREVER);

    channel = NULL;
    check(status);
}

static void show_progress(uint64_t done, uint64_t total)
{
    static int shown = -1;
    const int percent = done < total ? (int)(100.0 * (double)done / (double)total) : 100;
    char bar[BAR_WIDTH + 1] = "";

    if (percent == shown || !isatty(STDERR_FILENO))
        return;
    shown = percent;
    memset(bar, '#', (size_t)(percent * BAR_WIDTH / 100));
    fprintf(stderr, "\r[%-*s] %3d%% of %.1f MiB%s", BAR_WIDTH, bar, percent,
            (double)total / (1 << 20), percent == 100 ? "\n" : "");
}

static void send_pieces(FILE *file, uint64_t total)
{
    struct anyrdma_buffer *pieces[PIECES];
    uint64_t done = 0;

    for (size_t i = 0; i < PIECES; i++)
        check(anyrdma_pool_get(pool, &pieces[i]));
    for (size_t i = 0;; i = (i + 1) % PIECES) {
        /* Loans come back in order, so this piece is free unless all are out. */
        if (anyrdma_channel_loans(channel) == PIECES)
            check(anyrdma_channel_flush(channel, ANYRDMA_FOREVER));

        const size_t length = fread(pieces[i]->data, 1, PIECE_SIZE, file);

        if (length == 0)
            break;
        check(anyrdma_channel_send_registered(channel, pieces[i]->data, length, pieces[i]->rkey,
                                              ANYRDMA_FOREVER));
        done += length;
        show_progress(done, total);
    }
    check(anyrdma_channel_flush(channel, ANYRDMA_FOREVER));
    for (size_t i = 0; i < PIECES; i++)
        check(anyrdma_pool_put(pool, pieces[i]));
}

static void send_file(const char *path, const char *host, const char *service)
{
    const struct anyrdma_pool_options options = {
        .struct_size = sizeof(options),
        .buffer_size = PIECE_SIZE,
        .max_buffers = PIECES,
        .access = IBV_ACCESS_REMOTE_READ,
    };
    struct stat about;
    const void *receipt;
    size_t length;
    FILE *file = fopen(path, "rb");

    if (!file || fstat(fileno(file), &about))
        err(1, "cannot open %s", path);

    const uint64_t size = htobe64((uint64_t)about.st_size);

    check(anyrdma_pool_create(anyrdma_port_pd(port), &options, &pool));
    check(anyrdma_channel_connect(port, host, service, NULL, &channel));
    check(anyrdma_channel_send(channel, &size, sizeof(size), ANYRDMA_FOREVER));
    send_pieces(file, (uint64_t)about.st_size);
    if (ferror(file))
        errx(1, "cannot read %s", path);
    fclose(file);
    check(anyrdma_channel_send(channel, NULL, 0, ANYRDMA_FOREVER));
    check(anyrdma_channel_receive(channel, &receipt, &length, ANYRDMA_FOREVER));
    close_channel();
}

static void receive_pieces(FILE *file, const char *path)
{
    const void *data;
    size_t length;
    uint64_t size;

    check(anyrdma_channel_receive(channel, &data, &length, ANYRDMA_FOREVER));
    if (length != sizeof(size))
        errx(1, "the peer is not sending a file");
    memcpy(&size, data, sizeof(size));
    for (uint64_t done = 0; length;) {
        check(anyrdma_channel_receive(channel, &data, &length, ANYRDMA_FOREVER));
        if (fwrite(data, 1, length, file) != length)
            err(1, "cannot write %s", path);
        done += length;
        show_progress(done, be64toh(size));
    }
}

static void receive_file(const char *path, const char *service, const char *address)
{
    struct anyrdma_connection *request;

    check(anyrdma_scm_create(port, NULL, &scm));

    const int tcp_port = check(anyrdma_scm_listen(scm, address, service));
    FILE *file = fopen(path, "wbx"); /* never over a file that exists */

    if (!file)
        err(1, "cannot create %s", path);
    fprintf(stderr, "Listening on port %d\n", tcp_port);
    check(anyrdma_scm_next_request(scm, ANYRDMA_FOREVER, &request));
    check(anyrdma_channel_accept(request, NULL, &channel));
    anyrdma_scm_destroy(scm);
    scm = NULL;
    receive_pieces(file, path);
    if (fclose(file))
        err(1, "cannot write %s", path);
    check(anyrdma_channel_send(channel, NULL, 0, ANYRDMA_FOREVER));
    close_channel();
}

int main(int argc, char **argv)
{
    const int sending = argc == 5 && strcmp(argv[1], "send") == 0;

    if (!sending && (argc < 4 || argc > 5 || strcmp(argv[1], "receive") != 0))
        errx(2, "usage: file_copy receive FILE PORT [ADDRESS] | file_copy send FILE HOST PORT");
    atexit(clean_up);
    check(anyrdma_port_open(NULL, &port));
    if (sending)
        send_file(argv[2], argv[3], argv[4]);
    else
        receive_file(argv[2], argv[3], argv[4]);
    return 0;
}
