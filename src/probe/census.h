/*
 * What `anyrdma sweep` learns about the processes of one run: who they are, where they call verbs,
 * and how they end. They write it into an inherited memfd (probe/participant.h), and the sweep
 * reads it.
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "core/device/limits.h"
#include "probe/command_line.h"
#include "probe/fault_spec.h"

enum {
    AR_CENSUS_PARTICIPANTS = 4096,
    AR_CENSUS_SIGHTINGS = 16384,
};

struct ar_leftovers {
    uint32_t objects[AR_KIND_COUNT];
    uint32_t contexts;
};

/* A process that has opened a device. While it lives, it locks the byte that has its index. */
struct ar_participant {
    pid_t pid; /* in its own PID namespace */
    struct ar_command_line command;
    _Atomic int32_t connected_qps;
    _Atomic bool is_server;  /* a request for a connection has come to it */
    _Atomic bool is_unaware; /* the fault only kept such a request from reaching the program */
    _Atomic bool has_exited; /* through libc, so not by a signal */
    int status;
    struct ar_leftovers left; /* at exit and at each ibv_close_device, together */
};

/* Where the program calls a verb. Each text is empty if it is not known. */
struct ar_site {
    char file[NAME_MAX + 1]; /* of the program or the library, without its folder */
    uint64_t offset;
    char function[256];
    char source[NAME_MAX + 1];
    int line;
};

/* A participant has had an occasion for a fault. */
struct ar_sighting {
    _Atomic bool is_whole;
    enum ar_fault_kind kind;
    uint32_t participant;
    struct ar_site site;
};

/* The counts go on past the arrays' ends. */
struct ar_census {
    uint64_t size;
    bool wants_sightings;
    _Atomic uint32_t participant_count;
    _Atomic uint32_t sighting_count;
    _Atomic uint32_t struck; /* 1 plus the index of the participant that the sweep's fault struck */
    _Atomic pid_t crashed;   /* the first process to crash, participant or not */
    _Atomic int crash_signal;
    struct ar_participant participants[AR_CENSUS_PARTICIPANTS];
    struct ar_sighting sightings[AR_CENSUS_SIGHTINGS];
};

/* For the sweep. Returns NULL and errno on failure. */
struct ar_census *ar_census_create(void);
/* Between runs. */
void ar_census_clear(struct ar_census *census);
bool ar_census_is_alive(uint32_t participant);

/* NULL outside a sweep. Keeps errno. */
struct ar_census *ar_census(void);

/* Adds the calling process. NULL if there is no room. */
struct ar_participant *ar_census_enter(struct ar_census *census);

/* Whether a signal says that a program has gone wrong, and not that somebody has ended it. */
bool ar_signal_is_crash(int number);

/* A process dies, or has died, of a signal. Safe in a signal handler, and outside a sweep. */
void ar_census_note_death(pid_t pid, int number);
