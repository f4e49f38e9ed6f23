/*
 * Stands between a command on a host and the caller's standard descriptors, as an ssh connection
 * does. The command gets pipes, or a terminal of its own, and these close when the caller ends.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <termios.h>

enum {
    AR_STANDARD_FDS = 3
};

struct ar_relay {
    int command_fds[AR_STANDARD_FDS];
    int terminal_fd; /* the master of the command's; -1 with pipes */
    int finish_fd;
    bool is_raw;
    struct termios own_modes;
    struct ar_relay_stream {
        int from;
        int to;
        const struct ar_relay *relay;
        pthread_t thread;
    } streams[AR_STANDARD_FDS];
};

void ar_relay_open(struct ar_relay *relay, bool has_terminal);
/* Once `command_fds` have been passed on. */
void ar_relay_start(struct ar_relay *relay);
/* Gives the command's terminal the size of ours. */
void ar_relay_resize(const struct ar_relay *relay);
/* Passes on the output that is waiting, or all of it up to its end. */
void ar_relay_finish(const struct ar_relay *relay, bool awaits_end);
void ar_relay_restore_terminal(const struct ar_relay *relay);
