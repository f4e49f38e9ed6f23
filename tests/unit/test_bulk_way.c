/* The choice between the ring and a split copy, on a simulated clock. */
#include <setjmp.h>
#include <stdarg.h>

#include "base/clock.h"
#include "link/local/bulk_way.h"

#include <cmocka.h>

enum {
    MESSAGE_BYTES = 64 << 10
};

struct stream {
    struct ar_bulk_way way;
    uint64_t now_ns;
    uint64_t bytes;
};

/* The percentage of the time that went to the ring. */
static uint64_t run_for(struct stream *stream, uint64_t duration_ns, uint64_t ring_ns,
                        uint64_t split_ns)
{
    uint64_t in_ring_ns = 0;

    for (const uint64_t end_ns = stream->now_ns + duration_ns; stream->now_ns < end_ns;) {
        const bool ring = ar_bulk_prefers_ring(&stream->way, stream->bytes, stream->now_ns);

        stream->now_ns += ring ? ring_ns : split_ns;
        stream->bytes += MESSAGE_BYTES;
        in_ring_ns += ring ? ring_ns : 0;
    }
    return in_ring_ns * 100 / duration_ns;
}

static void follows_the_faster_way(void **state)
{
    struct stream stream = {.now_ns = AR_SECOND};

    (void)state;
    assert_in_range(run_for(&stream, AR_SECOND, 3000, 5000), 95, 100);
    /* When the way in use slows down, it is left at once. */
    assert_in_range(run_for(&stream, 100 * AR_MS, 12000, 5000), 0, 15);
    assert_in_range(run_for(&stream, AR_SECOND, 12000, 5000), 0, 5);
    /* That the other has become faster, only a trial shows. */
    assert_in_range(run_for(&stream, AR_SECOND, 3000, 5000), 85, 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(follows_the_faster_way)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
