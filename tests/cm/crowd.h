/*
 * The soak of a crowd. Every two members keep a connection (crowd_member.c), while a supervisor
 * stops and kills them at random (crowd.c). This is the memory that they all share.
 */
#pragma once

#include "support.h"

enum {
    MOST_MEMBERS = 128,
    SURVIVORS = 2, /* the first members are never killed, and must not grow */
};

/* For a connection or a member to move on, while nothing that it needs is stopped. */
#define HANG_NS (PATIENCE_NS * 2 / 3)

struct member {
    _Atomic uint32_t life;       /* never 0; changes just before it is killed */
    _Atomic uint64_t listener;   /* its life, above its port */
    _Atomic uint64_t resumed_ns; /* when its last stop ended; AR_NEVER meanwhile */
    _Atomic uint64_t alive_ns;
    _Atomic uint64_t requests;
    _Atomic uint64_t connections;
    _Atomic uint64_t events;
    _Atomic uint64_t heap_kib; /* once it rests */
    /* By server: the last of this client's connections that one of its ends has chosen to close. */
    _Atomic uint64_t closed[MOST_MEMBERS];
};

struct crowd {
    uint32_t size;
    bool has_lulls;
    _Atomic bool rests;
    _Atomic uint64_t last_connection;
    struct member members[MOST_MEMBERS];
};

extern struct crowd *crowd;

_Noreturn void play_member(uint32_t number, uint32_t life);
