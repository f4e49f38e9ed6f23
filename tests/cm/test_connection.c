/* The connection state machine, with its two ends joined by hand and by a bad network. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "cm/protocol/state_machine.h"

#include <cmocka.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)

static const struct ar_cm_message request = {
    .type = AR_CM_REQ, .qpn = 0x11, .ack_timeout = 17, .private_data = "hello"};
static const struct ar_cm_message reply = {.qpn = 0x22, .private_data = "welcome"};
static const struct ar_cm_message refusal = {.reason = AR_CM_REJECT_BY_PROGRAM,
                                             .private_data = "go away"};

static struct ar_cm_machine client;
static struct ar_cm_machine server;
static uint64_t now;

static void reset(void)
{
    client = (struct ar_cm_machine){.local_id = 0xc11e, .local_guid = 1, .receive_psn = 0x111};
    server = (struct ar_cm_machine){.local_id = 0x5e1f, .local_guid = 2, .receive_psn = 0x222};
    now = AR_SECOND;
}

/* The step's message, as it comes off the wire. */
static struct ar_cm_message sent(struct ar_cm_step step, enum ar_cm_type type)
{
    uint8_t mad[AR_CM_MAD_BYTES];
    struct ar_cm_message message = {0};

    assert_non_null(step.send);
    ar_cm_message_encode(step.send, mad);
    assert_true(ar_cm_message_decode(mad, sizeof(mad), &message));
    assert_int_equal(message.type, type);
    return message;
}

static struct ar_cm_step give(struct ar_cm_machine *to, struct ar_cm_message message)
{
    return ar_cm_machine_receive(to, &message, now);
}

static struct ar_cm_step wait_for_deadline(struct ar_cm_machine *connection)
{
    assert_true(connection->deadline_ns > now);
    assert_null(ar_cm_machine_expire(connection, connection->deadline_ns - 1).send);
    now = connection->deadline_ns;
    return ar_cm_machine_expire(connection, now);
}

static void assert_nothing(struct ar_cm_step step)
{
    assert_null(step.send);
    assert_int_equal(step.outcome, AR_CM_NOTHING);
}

/* Each of these runs a fresh handshake up to a point, and returns the last message. */
static struct ar_cm_message up_to_request(const struct ar_cm_message *first)
{
    reset();
    const struct ar_cm_message message =
        sent(ar_cm_machine_request(&client, first, now), first->type);
    ar_cm_machine_admit(&server, &message);
    return message;
}

static struct ar_cm_message up_to_reply(void)
{
    up_to_request(&request);
    const struct ar_cm_message message =
        sent(ar_cm_machine_accept(&server, &reply, now), AR_CM_REP);
    assert_int_equal(give(&client, message).outcome, AR_CM_ACCEPTED);
    return message;
}

static void up_to_established(void)
{
    up_to_reply();
    assert_int_equal(give(&server, sent(ar_cm_machine_confirm(&client), AR_CM_RTU)).outcome,
                     AR_CM_CONNECTED);
}

TEST(connects_and_disconnects)
{
    up_to_established();
    assert_int_equal(client.qp_params.remote_qpn, reply.qpn);
    assert_int_equal(server.qp_params.remote_qpn, request.qpn);
    assert_int_equal(client.qp_params.send_psn, server.receive_psn);
    assert_int_equal(server.qp_params.send_psn, client.receive_psn);
    assert_int_equal(client.deadline_ns + server.deadline_ns, 0);

    const struct ar_cm_message dreq = sent(ar_cm_machine_disconnect(&server, now), AR_CM_DREQ);
    assert_int_equal(give(&client, dreq).outcome, AR_CM_DISCONNECTED);
    assert_nothing(give(&client, dreq));

    const struct ar_cm_message drep = sent(ar_cm_machine_disconnect(&client, now), AR_CM_DREP);
    assert_int_equal(drep.transaction, dreq.transaction);
    sent(give(&client, dreq), AR_CM_DREP);
    assert_int_equal(give(&server, drep).outcome, AR_CM_DISCONNECTED);
    assert_nothing(give(&server, drep));
    assert_int_equal(server.deadline_ns - now, UINT64_C(4096) << request.ack_timeout);
    assert_int_equal(wait_for_deadline(&server).outcome, AR_CM_TIME_WAIT_OVER);
    assert_int_equal(server.state, AR_CM_CLOSED);
}

TEST(repeats_a_request_and_then_gives_up)
{
    const struct ar_cm_message first = up_to_request(&request);
    const uint64_t start = now;

    for (uint32_t retry = 0; retry < first.max_retries; retry++) {
        assert_int_equal(ar_cm_machine_is_ignored(&client), retry >= 2);
        assert_string_equal(sent(wait_for_deadline(&client), AR_CM_REQ).private_data, "hello");
    }

    const struct ar_cm_step step = wait_for_deadline(&client);
    assert_int_equal(step.outcome, AR_CM_UNANSWERED);
    assert_int_equal((now - start) / AR_SECOND, 68);
    assert_int_equal(sent(step, AR_CM_REJ).guid, client.local_guid);
    assert_int_equal(give(&server, sent(step, AR_CM_REJ)).reason, AR_CM_REJECT_TIMEOUT);
    assert_true(ar_cm_machine_accept(&server, &reply, now).refused);
}

/* It goes on asking, since the answer could be lost. */
static void expect_long_patience(struct ar_cm_machine *machine, enum ar_cm_type type)
{
    const uint64_t start = now;

    for (;;) {
        assert_true(machine->deadline_ns < now + 5 * AR_SECOND);
        assert_false(ar_cm_machine_is_ignored(machine));

        const struct ar_cm_step step = wait_for_deadline(machine);
        if (step.outcome == AR_CM_UNANSWERED)
            break;
        sent(step, type);
    }
    assert_int_equal((now - start) / AR_SECOND, 1099);
}

TEST(a_slow_program_gets_more_time)
{
    const struct ar_cm_message first = up_to_request(&request);

    assert_nothing(give(&client, sent(give(&server, first), AR_CM_MRA)));
    expect_long_patience(&client, AR_CM_REQ);

    reset();
    up_to_request(&request);
    const struct ar_cm_message second = up_to_reply();
    assert_nothing(give(&server, sent(give(&client, second), AR_CM_MRA)));
    expect_long_patience(&server, AR_CM_REP);
}

TEST(a_lost_reply_or_confirmation_is_sent_again)
{
    const struct ar_cm_message first = up_to_request(&request);

    ar_cm_machine_accept(&server, &reply, now);
    assert_int_equal(give(&client, sent(give(&server, first), AR_CM_REP)).outcome, AR_CM_ACCEPTED);
    ar_cm_machine_confirm(&client);

    const struct ar_cm_step again = give(&client, sent(wait_for_deadline(&server), AR_CM_REP));
    assert_int_equal(again.outcome, AR_CM_NOTHING);
    assert_int_equal(give(&server, sent(again, AR_CM_RTU)).outcome, AR_CM_CONNECTED);
    assert_nothing(give(&server, sent(again, AR_CM_RTU)));
    assert_nothing(give(&server, first));
}

TEST(a_lost_rejection_is_sent_again)
{
    const struct ar_cm_message first = up_to_request(&request);

    ar_cm_machine_reject(&server, &refusal, now);
    assert_nothing(ar_cm_machine_abandon(&server, now));

    const struct ar_cm_message again = sent(give(&server, first), AR_CM_REJ);
    assert_string_equal(again.private_data, "go away");
    assert_int_equal(give(&client, again).reason, AR_CM_REJECT_BY_PROGRAM);
    assert_nothing(give(&client, again));
    assert_nothing(wait_for_deadline(&server));
    assert_int_equal(server.state, AR_CM_CLOSED);
}

TEST(a_disconnection_may_overtake_the_confirmation)
{
    up_to_reply();
    const struct ar_cm_message late = sent(ar_cm_machine_confirm(&client), AR_CM_RTU);
    const struct ar_cm_step step =
        give(&server, sent(ar_cm_machine_disconnect(&client, now), AR_CM_DREQ));

    assert_true(step.connected_first);
    assert_int_equal(step.outcome, AR_CM_DISCONNECTED);
    assert_nothing(give(&server, late));
}

TEST(disconnections_may_cross)
{
    up_to_established();
    const struct ar_cm_message ours = sent(ar_cm_machine_disconnect(&client, now), AR_CM_DREQ);
    const struct ar_cm_message theirs = sent(ar_cm_machine_disconnect(&server, now), AR_CM_DREQ);
    const struct ar_cm_step step = give(&client, theirs);

    assert_int_equal(step.outcome, AR_CM_DISCONNECTED);
    assert_int_equal(give(&server, ours).outcome, AR_CM_DISCONNECTED);
    assert_nothing(give(&server, sent(step, AR_CM_DREP)));
    assert_int_equal(client.state, AR_CM_TIME_WAIT);
    assert_int_equal(server.state, AR_CM_TIME_WAIT);
}

TEST(an_unanswered_disconnection_still_ends)
{
    up_to_established();
    struct ar_cm_step step = ar_cm_machine_disconnect(&client, now);

    while (step.send)
        step = wait_for_deadline(&client);
    assert_int_equal(step.outcome, AR_CM_DISCONNECT_UNANSWERED);
    assert_int_equal(wait_for_deadline(&client).outcome, AR_CM_TIME_WAIT_OVER);
}

/* Lets every deadline of the client pass. Returns how many seconds it took to give up. */
static uint64_t seconds_until(enum ar_cm_outcome outcome)
{
    const uint64_t start = now;
    struct ar_cm_step step = {0};

    while (step.outcome == AR_CM_NOTHING) {
        assert_true(client.deadline_ns > now);
        now = client.deadline_ns;
        step = ar_cm_machine_expire(&client, now);
    }
    assert_int_equal(step.outcome, outcome);
    return (now - start) / AR_SECOND;
}

/* After a day in which one of the processes was stopped, the time-outs are still those of Linux. */
static void expect_time_out(enum ar_cm_outcome outcome)
{
    for (const uint64_t end = now + 86400 * AR_SECOND; now < end;) {
        now = client.deadline_ns;

        const struct ar_cm_step step = ar_cm_machine_expire_unread(&client, now);
        assert_true(!step.send && step.outcome == AR_CM_NOTHING && client.deadline_ns > now);
    }
    assert_int_equal(seconds_until(outcome), 68);
}

TEST(time_outs_on_one_host_leave_out_a_stop)
{
    up_to_established();
    client.lossless = true;
    ar_cm_machine_disconnect(&client, now);
    expect_time_out(AR_CM_DISCONNECT_UNANSWERED);

    reset();
    client.lossless = true;
    ar_cm_machine_request(&client, &(struct ar_cm_message){.type = AR_CM_SIDR_REQ}, now);
    expect_time_out(AR_CM_UNANSWERED);

    reset();
    client.lossless = true;
    ar_cm_machine_request(&client, &request, now);
    expect_time_out(AR_CM_UNANSWERED);
}

TEST(ignores_messages_of_other_connections)
{
    up_to_established();
    const struct ar_cm_message good = sent(ar_cm_machine_disconnect(&server, now), AR_CM_DREQ);
    struct ar_cm_message bad[] = {good, good, good, good};

    bad[0].local_id++;
    bad[1].remote_id++;
    bad[2].qpn++;
    bad[3].type = AR_CM_SIDR_REP;
    for (size_t i = 0; i < ar_countof(bad); i++)
        assert_nothing(give(&client, bad[i]));
    assert_int_equal(client.state, AR_CM_ESTABLISHED);
}

static void check_death_is_like_abandoning(struct ar_cm_machine *dying,
                                           struct ar_cm_machine *survivor)
{
    struct ar_cm_machine copy = *survivor;
    const struct ar_cm_step told =
        ar_cm_machine_receive(survivor, ar_cm_machine_abandon(dying, now).send, now);
    const struct ar_cm_step guessed = ar_cm_machine_lose_peer(&copy, now);

    assert_int_not_equal(told.outcome, AR_CM_NOTHING);
    assert_int_equal(guessed.outcome, told.outcome);
    assert_int_equal(guessed.reason, told.reason);
    assert_int_equal(copy.state, survivor->state);
}

TEST(a_death_looks_like_a_farewell)
{
    for (int side = 0; side < 2; side++) {
        struct ar_cm_machine *dying = side ? &server : &client;
        struct ar_cm_machine *survivor = side ? &client : &server;

        up_to_request(&request);
        check_death_is_like_abandoning(dying, survivor);
        up_to_reply();
        check_death_is_like_abandoning(dying, survivor);
        up_to_established();
        check_death_is_like_abandoning(dying, survivor);
        up_to_established();
        give(dying, sent(ar_cm_machine_disconnect(survivor, now), AR_CM_DREQ));
        check_death_is_like_abandoning(dying, survivor);
    }
}

TEST(xrc_names_its_qp_in_another_field)
{
    struct ar_cm_message first = request;

    first.transport = AR_CM_TRANSPORT_EXTENDED;
    first.extended_transport = AR_CM_EXTENDED_XRC;
    up_to_request(&first);
    assert_int_equal(server.qp_params.qp_type, IBV_QPT_XRC_RECV);

    const struct ar_cm_message answer = sent(ar_cm_machine_accept(&server, &reply, now), AR_CM_REP);
    assert_int_equal(answer.qpn, 0);
    give(&client, answer);
    assert_int_equal(client.qp_params.remote_qpn, reply.qpn);
}

TEST(a_lookup_is_answered_once_and_then_from_memory)
{
    const struct ar_cm_message first =
        up_to_request(&(struct ar_cm_message){.type = AR_CM_SIDR_REQ, .service_id = 0x1110007});

    assert_nothing(give(&server, sent(wait_for_deadline(&client), AR_CM_SIDR_REQ)));
    ar_cm_machine_accept(&server, &reply, now);

    const struct ar_cm_message answer = sent(give(&server, first), AR_CM_SIDR_REP);
    assert_int_equal(answer.qpn, reply.qpn);
    assert_int_equal(answer.service_id, first.service_id);
    assert_int_equal(give(&client, answer).outcome, AR_CM_RESOLVED);
    assert_nothing(give(&client, answer));
}

TEST(strays_get_an_answer_that_gets_none)
{
    for (enum ar_cm_type type = AR_CM_REQ; type <= AR_CM_SIDR_REP; type++) {
        const struct ar_cm_message stray = {.type = type, .local_id = 5, .remote_id = 6};
        const bool expects_answer =
            type == AR_CM_REQ || type == AR_CM_REP || type == AR_CM_DREQ || type == AR_CM_SIDR_REQ;
        struct ar_cm_message answer;
        struct ar_cm_message echo;

        assert_int_equal(ar_cm_answer_stray(&stray, AR_CM_REJECT_NO_LISTENER, &answer),
                         expects_answer);
        if (expects_answer) {
            assert_int_equal(answer.remote_id, stray.local_id);
            assert_false(ar_cm_answer_stray(&answer, AR_CM_REJECT_NO_LISTENER, &echo));
        }
    }
}

/* A network that drops, duplicates and delays, between two programs that act at once. */
static struct {
    uint64_t seed;
    struct packet {
        struct ar_cm_machine *to;
        uint64_t due_ns;
        struct ar_cm_message message;
    } packets[128];
    size_t count;
    uint32_t outcomes[2][AR_CM_TIME_WAIT_OVER + 1];
} network;

static uint32_t draw(uint32_t bound)
{
    network.seed = network.seed * 6364136223846793005 + 1442695040888963407;
    return (uint32_t)(network.seed >> 33) % bound;
}

static void act(struct ar_cm_machine *end, struct ar_cm_step step)
{
    const uint32_t copies = draw(10) < 2 ? 0 : 1 + draw(2);

    for (uint32_t i = 0; step.send && i < copies; i++) {
        assert_true(network.count < ar_countof(network.packets));
        network.packets[network.count++] =
            (struct packet){end == &client ? &server : &client, now + draw(400) * AR_MS,
                            sent(step, step.send->type)};
    }
    network.outcomes[end == &server][step.outcome]++;
    if (step.outcome == AR_CM_ACCEPTED)
        act(end, ar_cm_machine_confirm(end));
    if (step.outcome == AR_CM_CONNECTED || step.outcome == AR_CM_DISCONNECTED)
        act(end, ar_cm_machine_disconnect(end, now));
}

static void deliver(const struct packet *packet)
{
    if (packet->to == &server && !server.passive) {
        ar_cm_machine_admit(&server, &packet->message);
        act(&server, ar_cm_machine_accept(&server, &reply, now));
    } else {
        act(packet->to, give(packet->to, packet->message));
    }
}

TEST(survives_a_bad_network)
{
    for (uint64_t seed = 1; seed <= 2000; seed++) {
        reset();
        memset(&network, 0, sizeof(network));
        network.seed = seed;
        act(&client, ar_cm_machine_request(&client, &request, now));
        for (; network.count || client.deadline_ns || server.deadline_ns; now += 50 * AR_MS) {
            for (size_t i = 0; i < network.count; i++) {
                const struct packet packet = network.packets[i];

                if (packet.due_ns <= now) {
                    network.packets[i] = network.packets[--network.count];
                    deliver(&packet);
                }
            }
            act(&client, ar_cm_machine_expire(&client, now));
            act(&server, ar_cm_machine_expire(&server, now));
        }
        assert_int_equal(network.outcomes[0][AR_CM_ACCEPTED], 1);
        assert_int_equal(network.outcomes[1][AR_CM_CONNECTED], 1);
        for (size_t end = 0; end < 2; end++) {
            assert_int_equal(network.outcomes[end][AR_CM_DISCONNECTED], 1);
            assert_int_equal(network.outcomes[end][AR_CM_TIME_WAIT_OVER], 1);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(connects_and_disconnects),
        cmocka_unit_test(repeats_a_request_and_then_gives_up),
        cmocka_unit_test(a_slow_program_gets_more_time),
        cmocka_unit_test(a_lost_reply_or_confirmation_is_sent_again),
        cmocka_unit_test(a_lost_rejection_is_sent_again),
        cmocka_unit_test(a_disconnection_may_overtake_the_confirmation),
        cmocka_unit_test(disconnections_may_cross),
        cmocka_unit_test(an_unanswered_disconnection_still_ends),
        cmocka_unit_test(time_outs_on_one_host_leave_out_a_stop),
        cmocka_unit_test(ignores_messages_of_other_connections),
        cmocka_unit_test(a_death_looks_like_a_farewell),
        cmocka_unit_test(xrc_names_its_qp_in_another_field),
        cmocka_unit_test(a_lookup_is_answered_once_and_then_from_memory),
        cmocka_unit_test(strays_get_an_answer_that_gets_none),
        cmocka_unit_test(survives_a_bad_network),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
