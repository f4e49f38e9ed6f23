/* Hosts that crash or are paused, as verbs show them. */
#include "support.h"

PAIR(requests_to_a_crashed_host_run_out_of_retries)
{
    struct end *end = CONNECT(.impatient = true);
    struct end *patient = connect_with(NEW_END(), FOR_EVER, 7);

    warm_up(end);
    MEET();
    if (target())
        await_death();
    crash_peer();
    POST(patient, RDMA_WRITE, .length = 8);
    PERFORM_FAILS(end, RETRY_EXC_ERR, RDMA_READ, .length = 8);
    sleep_us(1200 * 1000); /* longer than a peer that is known to be dead gets */
    EXPECT_EMPTY(patient->send_cq);
    EXPECT_NO_EVENT();
}

PAIR(a_paused_host_makes_its_peers_wait)
{
    struct end *end = CONNECT(.impatient = true);

    only_local_link();
    POST_RECV(end, 1, 0, 100);
    CHECK_ALIVE(CONNECT());
    MEET();
    if (initiator()) {
        ALONE("pause", "node2");
        POST(end, SEND, .id = 5, .length = 100);
        sleep_us(SILENCE_MS * 1000);
        EXPECT_EMPTY(end->send_cq);
        ALONE("resume", "node2");
        EXPECT_WC(end->send_cq, 5, SUCCESS);
    } else {
        EXPECT_MESSAGE(end, 1, 0, 100, 0);
    }
}

PAIR(and_hears_afterwards_of_an_outage_that_it_slept_through)
{
    MEET();
    if (initiator()) {
        ALONE("pause", "node2");
        ALONE("down", "node2");
        ALONE("up", "node2");
        ALONE("resume", "node2");
    } else {
        EXPECT_EVENT(IBV_EVENT_PORT_ERR, NULL);
        EXPECT_EVENT(IBV_EVENT_PORT_ACTIVE, NULL);
    }
    MEET();
    EXPECT_NO_EVENT();
}
