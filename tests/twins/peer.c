#include "peer.h"

#include <poll.h>
#include <sys/socket.h>

#include "twins.h"

enum {
    SHORTEST_DOZE_US = 20,
};

static int peer;

void set_peer(int socket)
{
    peer = socket;
}

void tell(const void *data, size_t size)
{
    EXPECT(send(peer, data, size, MSG_NOSIGNAL) == (ssize_t)size, "the peer has gone");
}

void hear(void *data, size_t size)
{
    EXPECT(recv(peer, data, size, 0) == (ssize_t)size, "the peer has gone");
}

void meet(void)
{
    char token = 0;

    tell(&token, sizeof(token));
    hear(&token, sizeof(token));
}

static bool watch(int fd, uint32_t limit_us)
{
    struct pollfd fds[] = {{.fd = fd, .events = POLLIN}, {.fd = peer, .events = POLLRDHUP}};
    const struct timespec limit = {limit_us / 1000000, limit_us % 1000000 * 1000L};

    CHECK(ppoll(fds, ar_countof(fds), &limit, NULL) >= 0);
    EXPECT(!fds[1].revents, "the peer has gone");
    return fds[0].revents;
}

void work_us(uint32_t microseconds)
{
    watch(-1, microseconds);
}

bool await_readable(int fd, uint32_t limit_ms)
{
    return watch(fd, limit_ms * 1000);
}

bool doze(uint32_t *slept_us, uint32_t limit_ms)
{
    const uint32_t step_us = SHORTEST_DOZE_US + *slept_us / 2;

    watch(-1, step_us);
    *slept_us += step_us;
    return *slept_us / 1000 < limit_ms;
}

uint64_t await_change(const uint64_t *word, uint64_t old)
{
    uint64_t now;

    for (uint32_t slept_us = 0; (now = __atomic_load_n(word, __ATOMIC_ACQUIRE)) == old;)
        EXPECT(doze(&slept_us, patience_ms(true)), "the word never changed");
    return now;
}
