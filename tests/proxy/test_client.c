/* A client's side: it never waits for the proxy's rings, and takes no pause for a failure. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/eventfd.h>

#include "base/sys.h"
#include "cm/mad/agent.h"
#include "core/process/progress.h"
#include "link/roce/management.h"
#include "proxy/call.h"
#include "proxy/client/echoes.h"

#include <cmocka.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)

enum {
    RING_BYTES = 64 * 1024,
    INDEX = 5,
};

static const struct ar_address address;
static struct ar_packet_ring proxys_end;
static struct ar_proxy_outbound outbound;
static struct ar_proxy_echoes echoes;
static _Atomic time_t pause_seconds; /* that pass at each look at the clock */

/* Takes the place of libc's. */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    static _Atomic time_t paused;
    const int result = (int)syscall(SYS_clock_gettime, clock, now);

    if (pause_seconds)
        now->tv_sec += atomic_fetch_add(&paused, pause_seconds);
    return result;
}

static int set_up(__attribute__((unused)) void **state)
{
    static struct {
        struct ar_packet_rings rings;
        uint8_t bytes[2 * RING_BYTES];
    } shared;
    struct ar_packet_ring unused;

    memset(&shared, 0, sizeof(shared));
    ar_packet_rings_attach(&shared.rings, RING_BYTES, &proxys_end, &unused);
    ar_proxy_outbound_init(&outbound, &proxys_end, -1);
    memset(&echoes, 0, sizeof(echoes));
    echoes.outbound = &outbound;
    return 0;
}

static int tear_down(__attribute__((unused)) void **state)
{
    ar_proxy_outbound_close(&outbound);
    return 0;
}

/* As the proxy does. The client looks for room only when its bell is rung. */
static const void *take(struct ar_packet_ring_record *record)
{
    const uint8_t *data;

    if (ar_packet_ring_release(&proxys_end))
        ar_proxy_outbound_flush(&outbound);
    return ar_packet_ring_take(&proxys_end, record, &data) == AR_PACKET_RING_PACKET ? data : NULL;
}

static bool send_to(uint32_t qpn, uint32_t psn)
{
    static const uint8_t mad[AR_MAD_BYTES];
    struct ar_packet packet = ar_management_packet(mad, psn);
    uint8_t head[AR_MAX_HEAD_BYTES];

    packet.dest_qpn = qpn;

    const struct ar_frame frame = ar_packet_build(&packet, head);
    return !ar_proxy_send(&outbound, &address, &frame, 1);
}

/* Returns how many packets it took. */
static uint32_t overfill(void)
{
    uint32_t count = 0;

    while (send_to(9, count))
        assert_true(++count < (RING_BYTES + AR_PROXY_BACKLOG_BYTES) / AR_MAD_BYTES);
    return count;
}

TEST(a_full_ring_loses_no_control_message_and_keeps_the_order)
{
    const uint32_t count = overfill();
    struct ar_packet_ring_record record;
    struct ar_packet packet;

    assert_true(send_to(AR_MANAGEMENT_QPN, count));
    assert_true(
        ar_proxy_notify(&outbound, AR_PROXY_DISCONNECT, &address, &(struct ar_proxy_notice){0}));
    for (uint32_t psn = 0; psn <= count; psn++) {
        const uint8_t *data = take(&record);

        assert_non_null(data);
        assert_int_equal(ar_packet_parse(data, record.length, &packet), AR_PARSED);
        assert_int_equal(packet.psn, psn);
    }
    assert_non_null(take(&record));
    assert_int_equal(record.kind, AR_PROXY_DISCONNECT);
    assert_null(take(&record));
    assert_false(outbound.has_backlog);
}

static struct ar_proxy_notice take_notice(enum ar_proxy_record_kind kind)
{
    struct ar_packet_ring_record record;
    const struct ar_proxy_notice *notice = take(&record);

    assert_non_null(notice);
    assert_int_equal(record.kind, kind);
    assert_int_equal(notice->index, INDEX);
    return *notice;
}

TEST(silence_is_confirmed_only_by_an_echo_from_after_the_packets)
{
    struct ar_packet_ring_record record;
    uint64_t lost_ns;

    assert_false(ar_proxy_echoes_confirm(&echoes, INDEX, 1, 10, &lost_ns));
    struct ar_proxy_notice echo = take_notice(AR_PROXY_ECHO);
    assert_false(ar_proxy_echoes_confirm(&echoes, INDEX, 1, 20, &lost_ns));
    assert_null(take(&record));
    assert_false(ar_proxy_echoes_confirm(&echoes, INDEX, 1, 100 * AR_SECOND, &lost_ns));
    const struct ar_proxy_notice repeated = take_notice(AR_PROXY_ECHO);

    ar_proxy_echoes_take(&echoes, AR_PROXY_ECHO_REPLY, &echo, 101 * AR_SECOND);
    assert_true(ar_proxy_echoes_confirm(&echoes, INDEX, 1, 101 * AR_SECOND, &lost_ns));
    assert_int_equal(lost_ns, 0);
    assert_false(ar_proxy_echoes_confirm(&echoes, INDEX, 11, 101 * AR_SECOND, &lost_ns));
    assert_false(ar_proxy_echoes_confirm(&echoes, INDEX + 1, 1, 101 * AR_SECOND, &lost_ns));

    echo = repeated;
    echo.has_lost = true;
    ar_proxy_echoes_take(&echoes, AR_PROXY_ECHO_REPLY, &echo, 102 * AR_SECOND);
    assert_true(ar_proxy_echoes_confirm(&echoes, INDEX, 11, 103 * AR_SECOND, &lost_ns));
    assert_int_equal(lost_ns, 102 * AR_SECOND);
}

TEST(a_client_owns_up_to_its_losses_once)
{
    const struct ar_proxy_notice echo = {.index = INDEX};
    struct ar_packet_ring_record record;

    overfill();
    while (take(&record))
        continue;
    ar_proxy_echoes_take(&echoes, AR_PROXY_ECHO, &echo, 1);
    assert_true(take_notice(AR_PROXY_ECHO_REPLY).has_lost);
    ar_proxy_echoes_take(&echoes, AR_PROXY_ECHO, &echo, 2);
    assert_false(take_notice(AR_PROXY_ECHO_REPLY).has_lost);
}

static void *answer_late(void *fd)
{
    ar_sys_sleep(400 * AR_MS);
    eventfd_write(*(int *)fd, 1);
    return NULL;
}

TEST(its_own_pause_uses_up_no_patience)
{
    int fd = eventfd(0, 0);
    pthread_t proxy;

    assert_int_equal(pthread_create(&proxy, NULL, answer_late, &fd), 0);
    pause_seconds = 60;
    const bool is_answered = ar_proxy_await(fd, AR_PROXY_GIVE_UP);
    pause_seconds = 0;
    pthread_join(proxy, NULL);
    ar_sys_close(fd);
    assert_true(is_answered);
}

static void note_message(void *ids, const struct ar_cm_path *path,
                         const struct ar_cm_message *message)
{
    (void)path;
    *(_Atomic uint32_t *)ids = *(_Atomic uint32_t *)ids * 10 + message->local_id;
}

/* The test holds the lock, as a call does that waits for the proxy. */
TEST(messages_wait_in_order_for_rdma_cm_and_their_bearer_does_not)
{
    static struct ar_cm_agent agent;
    static struct ar_host host;
    static struct ar_device device = {.config.host = &host};
    static _Atomic uint32_t ids;
    uint8_t mad[AR_MAD_BYTES];

    assert_int_equal(ar_progress_start(), 0);
    ar_cm_agent_init(&agent, &device);
    agent.receive = note_message;
    agent.context = (void *)&ids;
    pthread_mutex_lock(&agent.loop.lock);
    for (uint32_t id = 1; id <= 3; id++) {
        if (id == 3)
            pthread_mutex_unlock(&agent.loop.lock);
        ar_cm_message_encode(&(struct ar_cm_message){.type = AR_CM_DREQ, .local_id = id}, mad);
        ar_cm_agent_receive(&agent, &address, mad);
    }
    while (ids < 100)
        ar_sys_sleep(AR_MS);
    assert_int_equal(ids, 123);
}

int main(void)
{
#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        CASE(a_full_ring_loses_no_control_message_and_keeps_the_order),
        CASE(silence_is_confirmed_only_by_an_echo_from_after_the_packets),
        CASE(a_client_owns_up_to_its_losses_once),
        CASE(its_own_pause_uses_up_no_patience),
        CASE(messages_wait_in_order_for_rdma_cm_and_their_bearer_does_not),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
