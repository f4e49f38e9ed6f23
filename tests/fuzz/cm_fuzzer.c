/*
 * The CM message parser and the connection state machine. An input is parsed as a MAD. It is also
 * played as a script, in which two ends make calls in any order and a stranger adds messages.
 */
#include <string.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "cm/protocol/address.h"
#include "cm/protocol/state_machine.h"
#include "core/host/address.h"
#include "fuzzer.h"

struct end {
    struct ar_cm_machine connection;
    bool started;
    bool abandoned;
    bool has_sent;
    uint8_t last_sent[AR_CM_MAD_BYTES];
    uint32_t outcomes[AR_CM_TIME_WAIT_OVER + 1];
};

struct script {
    struct fuzz_input input;
    uint64_t now_ns;
};

static uint8_t next_byte(struct script *script)
{
    return (uint8_t)fuzz_take(&script->input, 1);
}

static void check_addresses(const struct ar_cm_message *request)
{
    struct ar_cm_address source = {0};
    struct ar_cm_address destination = {0};

    if (!ar_cm_request_addresses(request, &source, &destination))
        return;
    FUZZ_CHECK(ar_cm_service_id(&destination) == request->service_id);
    FUZZ_CHECK(source.family != AF_INET || ar_gid_is_ipv4(&source.gid));
    FUZZ_CHECK(strlen(ar_cm_address_text(&source).text) > 0);
}

/* Encoding keeps whatever decoding found. */
static void check_parser(const uint8_t *data, size_t size)
{
    struct ar_cm_message first;
    struct ar_cm_message second;
    uint8_t mad[AR_CM_MAD_BYTES];
    uint8_t again[AR_CM_MAD_BYTES];

    if (!ar_cm_message_decode(data, size, &first))
        return;
    if (ar_cm_is_request(&first))
        check_addresses(&first);
    ar_cm_message_encode(&first, mad);
    for (size_t i = 0; i < sizeof(mad); i++)
        FUZZ_CHECK((mad[i] & ~data[i]) == 0);
    FUZZ_CHECK(ar_cm_message_decode(mad, sizeof(mad), &second));
    ar_cm_message_encode(&second, again);
    FUZZ_CHECK(memcmp(mad, again, sizeof(mad)) == 0);
}

static void take_step(struct end *end, struct ar_cm_step step, uint64_t now_ns)
{
    const struct ar_cm_machine *connection = &end->connection;
    const enum ar_cm_state state = connection->state;
    const bool timed = state == AR_CM_REQ_SENT || state == AR_CM_REP_SENT ||
                       state == AR_CM_DREQ_SENT || state == AR_CM_TIME_WAIT ||
                       state == AR_CM_ANSWERED;

    FUZZ_CHECK(timed == (connection->deadline_ns != 0));
    FUZZ_CHECK(connection->deadline_ns < now_ns + 70 * AR_SECOND);
    FUZZ_CHECK(!step.refused || (!step.send && step.outcome == AR_CM_NOTHING));
    /* The program hears each thing once, and of one ending at most. */
    FUZZ_CHECK(step.outcome == AR_CM_NOTHING || ++end->outcomes[step.outcome] == 1);
    FUZZ_CHECK(end->outcomes[AR_CM_RESOLVED] + end->outcomes[AR_CM_REJECTED] +
                   end->outcomes[AR_CM_UNANSWERED] + end->outcomes[AR_CM_DISCONNECTED] +
                   end->outcomes[AR_CM_DISCONNECT_UNANSWERED] <=
               1);
    if (step.send) {
        FUZZ_CHECK(step.send->local_id == connection->local_id);
        ar_cm_message_encode(step.send, end->last_sent);
        end->has_sent = true;
    }
}

static void deliver(struct end *end, const uint8_t mad[AR_CM_MAD_BYTES], uint64_t now_ns)
{
    struct ar_cm_message message;

    check_parser(mad, AR_CM_MAD_BYTES);
    if (!ar_cm_message_decode(mad, AR_CM_MAD_BYTES, &message))
        return;
    if (end->started) {
        take_step(end, ar_cm_machine_receive(&end->connection, &message, now_ns), now_ns);
    } else if (ar_cm_is_request(&message) && ar_cm_requested_qp_type(&message)) {
        ar_cm_machine_admit(&end->connection, &message);
        end->started = true;
    }
}

/* A message of any type with the right ids, and then a few bytes changed. */
static void forge(struct script *script, struct end *end, const struct end *peer)
{
    const struct ar_cm_message message = {
        .type = AR_CM_REQ + next_byte(script) % (AR_CM_SIDR_REP - AR_CM_REQ + 1),
        .local_id = peer->connection.local_id,
        .remote_id = end->connection.local_id,
    };
    uint8_t mad[AR_CM_MAD_BYTES];

    ar_cm_message_encode(&message, mad);
    for (uint8_t changes = next_byte(script) % 8; changes; changes--) {
        const uint8_t offset = next_byte(script);

        mad[offset] = next_byte(script);
    }
    deliver(end, mad, script->now_ns);
}

static struct ar_cm_step call(struct script *script, struct end *end, uint8_t choice)
{
    struct ar_cm_machine *connection = &end->connection;
    const struct ar_cm_message reply = {.reason = AR_CM_REJECT_BY_PROGRAM};

    switch (choice % 8) {
    case 0:
    case 1:
        return ar_cm_machine_accept(connection, &reply, script->now_ns);
    case 2:
        return ar_cm_machine_reject(connection, &reply, script->now_ns);
    case 3:
        return ar_cm_machine_confirm(connection);
    case 4:
        return ar_cm_machine_establish(connection);
    case 5:
        return ar_cm_machine_disconnect(connection, script->now_ns);
    case 6:
        return ar_cm_machine_lose_peer(connection, script->now_ns);
    default:
        end->abandoned = true;
        return ar_cm_machine_abandon(connection, script->now_ns);
    }
}

static void pass_time(struct script *script, struct end *end)
{
    script->now_ns = ar_max(script->now_ns, end->connection.deadline_ns);
    take_step(end, ar_cm_machine_expire(&end->connection, script->now_ns), script->now_ns);
}

/* Whatever came before, an abandoned end soon needs no memory. */
static void check_ending(struct script *script, struct end *end)
{
    if (!end->abandoned)
        take_step(end, ar_cm_machine_abandon(&end->connection, script->now_ns), script->now_ns);
    for (int round = 0; round < 20; round++)
        pass_time(script, end);
    FUZZ_CHECK(end->connection.state == AR_CM_CLOSED);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct script script = {{data, size}, AR_SECOND};
    const uint8_t setup = next_byte(&script);
    const struct ar_cm_message request = {.type = setup % 4 ? AR_CM_REQ : AR_CM_SIDR_REQ};
    struct end ends[2] = {
        {.connection = {.local_id = 1, .lossless = setup & 4}, .started = true},
        {.connection = {.local_id = 2, .lossless = setup & 4}},
    };

    check_parser(data, size);
    take_step(&ends[0], ar_cm_machine_request(&ends[0].connection, &request, script.now_ns),
              script.now_ns);
    while (script.input.size) {
        const uint8_t move = next_byte(&script);
        struct end *end = &ends[move & 1];
        const struct end *peer = &ends[!(move & 1)];
        const uint8_t kind = move >> 1 & 7;

        if (kind < 3 && peer->has_sent)
            deliver(end, peer->last_sent, script.now_ns);
        else if (kind == 3)
            forge(&script, end, peer);
        else if (kind == 4)
            pass_time(&script, end);
        else if (end->started && !end->abandoned)
            take_step(end, call(&script, end, move >> 4), script.now_ns);
    }
    check_ending(&script, &ends[0]);
    check_ending(&script, &ends[1]);
    return 0;
}
