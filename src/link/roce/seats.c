#include "link/roce/seats.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/sys.h"
#include "base/versions.h"
#include "core/host/bus.h"

#define SEAT_SOCKET "seat/"

enum {
    SEAT_WORDS = sizeof(struct ar_seat) / sizeof(uint16_t),
    NAME_BYTES = 108,
};

/* The name has four hexadecimal digits for each word. */
union seat_words {
    struct ar_seat seat;
    uint16_t words[SEAT_WORDS];
};

int ar_seat_publish(const struct ar_host *host, const struct ar_seat *seat)
{
    const union seat_words from = {*seat};
    char digits[4 * SEAT_WORDS + 1];

    for (size_t i = 0; i < SEAT_WORDS; i++)
        snprintf(digits + 4 * i, 5, "%04x", from.words[i]);
    return ar_host_claim_name(host, SEAT_SOCKET "%s", digits);
}

static bool parse(const char *digits, struct ar_seat *seat)
{
    union seat_words to;

    if (strspn(digits, "0123456789abcdef") < (size_t)4 * SEAT_WORDS)
        return false;
    for (size_t i = 0; i < SEAT_WORDS; i++, digits += 4) {
        const char word[5] = {digits[0], digits[1], digits[2], digits[3]};

        to.words[i] = (uint16_t)strtoul(word, NULL, 16);
    }
    *seat = to.seat;
    return true;
}

static void add_port(struct ar_seats *seats, uint16_t port, uint16_t position)
{
    uint32_t at = 0;

    while (at < seats->port_count && seats->ports[at].port != port)
        at++;
    if (at == seats->port_count && at < AR_MOST_STEERED_PORTS)
        seats->ports[seats->port_count++] = (struct ar_steered_port){port, position};
    else if (at < seats->port_count && seats->ports[at].position != position)
        seats->ports[at].position = AR_NO_POSITION;
}

static void add_seat(struct ar_seats *seats, const struct ar_seat *seat, uint32_t own_block)
{
    seats->count++;
    for (size_t i = 0; i < AR_DEVICE_BLOCKS && seat->version != ar_versions.handover; i++)
        seats->stranger = seat->blocks[i] % AR_BLOCK_COUNT ?: seats->stranger;
    if (seat->position >= AR_BLOCK_COUNT)
        return;
    if (seat->blocks[own_block % AR_DEVICE_BLOCKS] != own_block)
        seats->is_taken[seat->position] = true;
    for (size_t i = 0; i < AR_DEVICE_BLOCKS; i++)
        if (seat->blocks[i] && seat->blocks[i] < AR_BLOCK_COUNT)
            seats->positions[seat->blocks[i]] = seat->position;
    for (size_t i = 0; i < AR_SEAT_PORTS; i++)
        if (seat->ports[i])
            add_port(seats, seat->ports[i], seat->position);
}

bool ar_seats_read(const struct ar_host *host, uint32_t own_block, struct ar_seats *seats)
{
    const int fd = ar_own_fd(ar_sys_open("/proc/thread-self/net/unix", O_RDONLY));
    char start[NAME_BYTES];
    const int start_length =
        snprintf(start, sizeof(start), " @%s" SEAT_SOCKET, host->socket_prefix);
    char text[8192];
    size_t kept = 0;
    ssize_t length = -1;

    memset(seats, 0, sizeof(*seats));
    memset(seats->positions, 0xff, sizeof(seats->positions));
    while (fd >= 0 && (length = ar_sys_read(fd, text + kept, sizeof(text) - kept)) > 0) {
        const char *const end = text + kept + length;
        char *line = text;

        for (char *line_end; (line_end = memchr(line, '\n', end - line)); line = line_end + 1) {
            struct ar_seat seat;

            *line_end = '\0';

            const char *name = strstr(line, start);
            if (name && parse(name + start_length, &seat))
                add_seat(seats, &seat, own_block);
        }
        kept = end - line;
        memmove(text, line, kept);
    }
    ar_sys_close(fd);
    return length == 0;
}
