#include "cluster/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cluster/protocol.h"

enum {
    MOST_WAITING_BYTES = 128 << 10, /* more than a pipe or a terminal holds */
};

static void open_terminal(struct ar_relay *relay)
{
    int slave;

    relay->is_raw = tcgetattr(STDIN_FILENO, &relay->own_modes) == 0;
    if (openpty(&relay->terminal_fd, &slave, NULL, relay->is_raw ? &relay->own_modes : NULL, NULL))
        ar_cli_fail(AR_EXIT_LOST, "cannot make a terminal for the command: %m");
    ar_relay_resize(relay);
    for (int fd = 0; fd < AR_STANDARD_FDS; fd++)
        relay->command_fds[fd] = slave;
    relay->streams[0] = (struct ar_relay_stream){STDIN_FILENO, .to = relay->terminal_fd};
    relay->streams[1] = (struct ar_relay_stream){relay->terminal_fd, .to = STDOUT_FILENO};
}

static void open_pipe(struct ar_relay *relay, int standard)
{
    const bool is_input = standard == STDIN_FILENO;
    int ends[2];

    if (pipe(ends))
        ar_cli_fail(AR_EXIT_LOST, "cannot make a pipe for the command: %m");
    relay->command_fds[standard] = ends[!is_input];
    relay->streams[standard] = (struct ar_relay_stream){is_input ? standard : ends[0],
                                                        .to = is_input ? ends[1] : standard};
}

void ar_relay_open(struct ar_relay *relay, bool has_terminal)
{
    *relay = (struct ar_relay){.terminal_fd = -1, .finish_fd = eventfd(0, 0)};
    if (relay->finish_fd < 0)
        ar_cli_fail(AR_EXIT_LOST, "cannot relay the command's output: %m");
    if (has_terminal)
        open_terminal(relay);
    for (int standard = 0; !has_terminal && standard < AR_STANDARD_FDS; standard++)
        open_pipe(relay, standard);
}

static bool has_pipes(const struct ar_relay *relay)
{
    return relay->terminal_fd < 0;
}

/* The caller's descriptors may be non-blocking. */
static bool write_all(int fd, const char *data, size_t size)
{
    while (size) {
        const ssize_t written = write(fd, data, size);

        if (written < 0 && errno != EAGAIN)
            return false;
        if (written < 0) {
            poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1);
        } else {
            data += written;
            size -= (size_t)written;
        }
    }
    return true;
}

/* The command cannot be told by closing its terminal, which is its input too. */
static void die_of_broken_pipe(const struct ar_relay *relay)
{
    ar_relay_restore_terminal(relay);
    signal(SIGPIPE, SIG_DFL);
    raise(SIGPIPE);
}

/* It polls first, since reading a terminal from the background would stop us at once. */
static void *copy(void *argument)
{
    const struct ar_relay_stream *stream = argument;
    struct pollfd waits[] = {{stream->from, POLLIN, 0}, {stream->relay->finish_fd, POLLIN, 0}};
    ssize_t left = MOST_WAITING_BYTES;
    char data[64 << 10];

    while (left > 0 && poll(waits, 2, -1) > 0 && waits[0].revents) {
        const ssize_t size = read(stream->from, data, sizeof(data));

        if (size < 0 && errno == EAGAIN)
            continue;
        if (size <= 0)
            break;
        if (!write_all(stream->to, data, (size_t)size)) {
            if (stream->from == stream->relay->terminal_fd)
                die_of_broken_pipe(stream->relay);
            break;
        }
        left -= waits[1].revents ? size : 0;
    }
    if (has_pipes(stream->relay))
        close(stream->from == STDIN_FILENO ? stream->to : stream->from);
    return NULL;
}

static int stream_count(const struct ar_relay *relay)
{
    return has_pipes(relay) ? AR_STANDARD_FDS : 2;
}

void ar_relay_start(struct ar_relay *relay)
{
    struct termios raw = relay->own_modes;

    signal(SIGPIPE, SIG_IGN);
    /* A terminal stays open, since the command may close it and open it again. */
    for (int fd = 0; has_pipes(relay) && fd < AR_STANDARD_FDS; fd++)
        close(relay->command_fds[fd]);
    for (int number = 0; number < stream_count(relay); number++) {
        struct ar_relay_stream *stream = &relay->streams[number];

        stream->relay = relay;
        if ((errno = pthread_create(&stream->thread, NULL, copy, stream)))
            ar_cli_fail(AR_EXIT_LOST, "cannot relay the command's output: %m");
    }
    cfmakeraw(&raw);
    if (relay->is_raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
}

void ar_relay_resize(const struct ar_relay *relay)
{
    struct winsize size;

    if (!has_pipes(relay) && ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0)
        ioctl(relay->terminal_fd, TIOCSWINSZ, &size);
}

void ar_relay_finish(const struct ar_relay *relay, bool awaits_end)
{
    if (!awaits_end)
        eventfd_write(relay->finish_fd, 1);
    for (int number = STDOUT_FILENO; number < stream_count(relay); number++)
        pthread_join(relay->streams[number].thread, NULL);
}

void ar_relay_restore_terminal(const struct ar_relay *relay)
{
    if (relay->is_raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &relay->own_modes);
}
