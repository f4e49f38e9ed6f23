#include "fresh.h"

#include <sys/prctl.h>

enum {
    NOBODY = 65534
};

struct part {
    void (*prepare)(void);
    void (*body)(void);
};

static void play_part(void *argument)
{
    const struct part *part = argument;

    part->prepare();
    open_device();
    part->body();
    verify_all_buffers();
}

void in_fresh_process(void (*prepare)(void), void (*body)(void))
{
    AT(expect_child_success(start_child(play_part, &(struct part){prepare, body})));
}

void move_data_over(struct end *end)
{
    const size_t quarter = end->buffer->size / 4;

    CHECK_ALIVE(end);
    if (initiator()) {
        PERFORM(end, RDMA_WRITE, .local = 0, .remote = quarter, .length = quarter);
        PERFORM(end, RDMA_READ, .local = 2 * quarter, .remote = 1, .length = quarter - 1);
        expect_from_peer(end, 2 * quarter, quarter - 1, 1);
    } else {
        expect_from_peer(end, quarter, quarter, 0);
    }
    MEET();
    VERIFY(end->buffer);
    MEET();
}

void move_data(void)
{
    move_data_over(CONNECT(.size = 2 * MIB));
}

void move_data_alone(void)
{
    struct end *end = NEW_END();

    join_ends(end, end);
    POST_RECV(end, 1, 4096, 1000);
    PERFORM(end, SEND, .length = 1000);
    EXPECT_MESSAGE(end, 1, 4096, 1000, 0);
}

void set_limit(int resource, rlim_t value)
{
    struct rlimit limit;

    CHECK_OK(getrlimit(resource, &limit));
    limit.rlim_cur = ar_min(value, limit.rlim_max);
    CHECK_OK(setrlimit(resource, &limit));
}

bool become_nobody(void)
{
    /* A change of user clears the signal that ends a child with its parent. */
    return getuid() == 0 && setuid(NOBODY) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}
