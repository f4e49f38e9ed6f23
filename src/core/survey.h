/* What the host's interfaces make of the port. It needs no device. */
#pragma once

#include "core/port.h"

struct ar_survey {
    uint32_t count;
    uint32_t mtu; /* enum ibv_mtu: the largest whose packets fit every interface */
    uint32_t is_down;
    struct ar_gid gids[AR_GID_SLOTS]; /* first those most likely to reach other hosts */
};

/* Of one interface, or of all if NULL. On failure it still describes a host with no addresses. */
int ar_survey_take(const char *interface, struct ar_survey *survey);

/* A socket that is readable when another survey may differ, or -1 and errno. */
int ar_survey_watch(void);
void ar_survey_acknowledge(int watch);

/* The address, and its scope, from which the host would send to `destination`. Sends nothing. */
int ar_survey_find_source(const union ibv_gid *destination, uint32_t scope, struct ar_gid *source);
