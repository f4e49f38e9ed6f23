#include <stdlib.h>

#include "network.h"

#include "base/clock.h"
#include "base/list.h"
#include "link/roce/icrc.h"

struct packet {
    struct ar_list node;
    uint64_t arrival_ns;
    struct fixture_end *to;
    size_t length;
    uint8_t bytes[];
};

struct network_totals network_totals;

static struct ar_list in_transit = AR_LIST_INIT(in_transit); /* by arrival */
static struct weather weather;
static uint64_t random_state;
/* IPv6, where the ICRC keeps all of its 32 bits: this network has no UDP checksum. */
static const struct ar_address address;

void network_reset(uint64_t seed)
{
    ar_list_for_each(struct packet, packet, &in_transit, node) {
        free(packet);
    }
    ar_list_init(&in_transit);
    random_state = seed;
}

/* SplitMix64. */
uint32_t network_random(uint32_t below)
{
    uint64_t value = random_state += UINT64_C(0x9e3779b97f4a7c15);

    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return (value ^ value >> 31) % below;
}

void network_set_weather(const struct weather *new_weather)
{
    weather = *new_weather;
}

static bool befalls(uint32_t chance)
{
    const bool harmed = network_random(1000) < chance;

    network_totals.harmed += harmed;
    return harmed;
}

static void launch(struct fixture_end *to, const struct ar_frame *frame, uint64_t delay_ns)
{
    const struct ar_envelope envelope = {.address = &address};
    struct packet *packet = malloc(sizeof(*packet) + ar_frame_length(frame) + AR_ICRC_BYTES);
    struct ar_list *later = &in_transit;

    FIXTURE_CHECK(packet);
    packet->arrival_ns = fixture_now_ns + weather.latency_ns + delay_ns;
    packet->to = to;
    packet->length = ar_icrc_seal(&envelope, frame, packet->bytes);
    if (befalls(weather.corruption)) {
        const uint32_t at = network_random(packet->length);
        if (network_random(4))
            packet->bytes[at] ^= 1 + network_random(255);
        else
            packet->length = at;
    }
    while (later->prev != &in_transit &&
           ar_container_of(later->prev, struct packet, node)->arrival_ns > packet->arrival_ns)
        later = later->prev;
    ar_list_append(later, &packet->node);
}

/* Mostly a few packets' worth, and now and then longer than a time-out. */
static uint64_t random_delay(void)
{
    return 1 + network_random(network_random(20) ? 3 * weather.latency_ns : 100 * AR_MS);
}

void network_send(struct fixture_end *to, const struct ar_frame *frame)
{
    network_totals.packets++;
    if (fixture_now_ns >= weather.blackout_ns || befalls(weather.loss))
        return;
    launch(to, frame, befalls(weather.reordering) ? random_delay() : 0);
    if (befalls(weather.duplication))
        launch(to, frame, random_delay());
}

uint64_t network_deadline(void)
{
    return ar_list_empty(&in_transit) ? AR_NEVER
                                      : ar_list_first(&in_transit, struct packet, node)->arrival_ns;
}

void network_deliver(void)
{
    struct ar_list landed = AR_LIST_INIT(landed);

    ar_list_for_each(struct packet, packet, &in_transit, node) {
        if (packet->arrival_ns > fixture_now_ns)
            break;
        ar_list_remove(&packet->node);
        ar_list_append(&landed, &packet->node);
    }
    ar_list_for_each(struct packet, packet, &landed, node) {
        struct ar_envelope envelope = {.address = &address};

        if (ar_is_packet_length(packet->length) &&
            ar_icrc_check(&envelope, packet->bytes, packet->length))
            fixture_receive(packet->to, packet->bytes, packet->length - AR_ICRC_BYTES);
        free(packet);
    }
}
