/*
 * Stands in for link/local/peer.c and for the clock. The process then has one peer and no socket,
 * and the fuzzer writes that peer's memory and keeps the time.
 */
#pragma once

#include "link/local/peer.h"

enum {
    FAKE_OWN_BLOCK = 1,
    FAKE_BLOCK = 2,
    FAKE_ENGINE = 1,
    FAKE_FIRST_QPN = FAKE_BLOCK << AR_BLOCK_BITS,
    FAKE_NUMBERS = 3,
    /* Its one region, whose addresses start at 0. */
    FAKE_KEY = 0x100,
    FAKE_REGION_BYTES = 1 << 16,
};

extern struct fake_peer {
    struct ar_device device; /* the program's */
    struct ar_peer peer;
    struct ar_number_record *numbers; /* from FAKE_FIRST_QPN on */
    struct ar_key_record *key;
    int region_fd;
    struct ar_message question; /* the last one for pages */
    _Atomic uint64_t now_ns;
} fake;

void fake_device_init(void);

/* Gives the peer a fresh directory, in which nothing is connected. */
void fake_peer_start(void);

/* The peer ends. */
void fake_peer_hang_up(void);
