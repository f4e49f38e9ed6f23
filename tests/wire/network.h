/* A seeded network that drops, duplicates, reorders, delays and corrupts packets. */
#pragma once

#include "fixture.h"

/* Chances are per thousand packets. */
struct weather {
    uint32_t loss;
    uint32_t duplication;
    uint32_t reordering;
    uint32_t corruption;
    uint64_t latency_ns;
    uint64_t blackout_ns; /* nothing that is sent from then on arrives */
};

struct network_totals {
    uint64_t packets;
    uint64_t harmed; /* lost, corrupted or held back */
};

extern struct network_totals network_totals;

void network_reset(uint64_t seed);
uint32_t network_random(uint32_t below);
void network_set_weather(const struct weather *weather);

void network_send(struct fixture_end *to, const struct ar_frame *frame);

/* When the next packet arrives, or AR_NEVER. */
uint64_t network_deadline(void);

/* Hands over the packets that are due. The ends must settle afterwards. */
void network_deliver(void);
