/*
 * What the members of a fabric know of it: its hosts, their addresses, and the state of each port
 * and link. It is a file that all of them map. A port is named by its LID, also on Ethernet.
 */
#pragma once

#include <limits.h>

#include "base/compiler.h"
#include "base/options.h"
#include "core/host/address.h"

enum {
    AR_FABRIC_HOSTS = 254, /* numbered from 1, so that a number is the last byte of an address */
    AR_FABRIC_RAILS = AR_MAX_DEVICES,
    AR_FABRIC_ALL_RAILS = (1 << AR_FABRIC_RAILS) - 1,
    AR_FABRIC_ADDRESSES = 48, /* of one host */
    AR_FABRIC_NO_LID = 0xfff, /* a valid LID that no port has */
};

enum ar_host_condition {
    AR_HOST_RUNNING,
    AR_HOST_PAUSED,
    AR_HOST_CRASHED,
};

struct ar_fabric_address {
    _Atomic uint64_t digest; /* 0 while the place is free */
    _Atomic uint32_t stamp;  /* 0 until it is filled in. Of two hosts with one, the later has it */
    _Atomic uint32_t rail;
    union ibv_gid gid;
};

struct ar_fabric_port {
    /* When it will have sent, and received, all that it has been given at the fabric's rate. */
    _Atomic uint64_t sent_ns;
    _Atomic uint64_t received_ns;
    _Atomic uint32_t outages;
};

struct ar_fabric_host {
    char name[HOST_NAME_MAX + 1];
    _Atomic uint64_t network; /* the inode of its network namespace */
    _Atomic uint32_t crashes;
    _Atomic uint32_t condition; /* enum ar_host_condition */
    /* Each has a bit for each rail. */
    _Atomic uint16_t rails;
    _Atomic uint16_t down;
    _Atomic uint16_t cuts[UINT8_MAX + 1];    /* by host: RDMA from here to there is lost */
    _Atomic uint16_t ip_cuts[UINT8_MAX + 1]; /* all else is lost too */
    struct ar_fabric_address addresses[AR_FABRIC_ADDRESSES];
    _Alignas(AR_CACHE_LINE) struct ar_fabric_port ports[AR_FABRIC_RAILS];
};

struct ar_fabric_state {
    uint32_t version;
    uint32_t is_cluster; /* its hosts are all there from the start, and its rails do not meet */
    uint64_t bits_per_second; /* of each port; 0 for no limit */
    uint64_t latency_ns;      /* one way */
    _Atomic uint32_t epoch;   /* never 0. Changes after any cut, port or host has */

    _Alignas(AR_CACHE_LINE) _Atomic uint32_t host_count;
    _Atomic uint32_t last_stamp;
    _Atomic uint32_t group_changes;
    _Atomic uint16_t block_lids[AR_BLOCK_COUNT]; /* the port that has or last had each block */
    struct ar_fabric_host hosts[UINT8_MAX + 1];
};

static inline uint16_t ar_fabric_lid(uint8_t host, uint32_t rail)
{
    return (uint16_t)(rail << 8 | host);
}

static inline uint8_t ar_lid_host(uint16_t lid)
{
    return (uint8_t)lid;
}

static inline uint32_t ar_lid_rail(uint16_t lid)
{
    return (lid >> 8) % AR_FABRIC_RAILS;
}

static inline struct ar_fabric_port *ar_fabric_port(struct ar_fabric_state *state, uint16_t lid)
{
    return &state->hosts[ar_lid_host(lid)].ports[ar_lid_rail(lid)];
}

static inline uint32_t ar_fabric_host_count(const struct ar_fabric_state *state)
{
    const uint32_t count = state->host_count;

    return ar_min(count, AR_FABRIC_HOSTS);
}

/* After a cut, a port or a host has changed. The epoch is never 0 or 1 again. */
static inline void ar_fabric_note_change(struct ar_fabric_state *state)
{
    if (!++state->epoch)
        state->epoch += 2;
}

static inline bool ar_fabric_is_shaped(const struct ar_fabric_state *state)
{
    return state->bits_per_second || state->latency_ns;
}

static inline bool ar_fabric_port_is_down(const struct ar_fabric_state *state, uint16_t lid)
{
    const struct ar_fabric_host *host = &state->hosts[ar_lid_host(lid)];

    return (host->down >> ar_lid_rail(lid) & 1) || host->condition == AR_HOST_CRASHED;
}

/* Why nothing gets from one port to another, in words; NULL if the way is clear. */
const char *ar_fabric_obstacle(const struct ar_fabric_state *state, uint16_t from, uint16_t to);

/* It has `_` for each byte that could upset a terminal, or a list of names. */
struct ar_host_name {
    char text[HOST_NAME_MAX + 1];
};
struct ar_host_name ar_fabric_host_name(const struct ar_fabric_state *state, uint8_t host);
struct ar_host_name ar_fabric_own_name(void);

/* Its number, or 0. Letter case does not count. */
uint8_t ar_fabric_find_host(const struct ar_fabric_state *state, const char *name);

/* Says that the port has this address. False if its host has too many. */
bool ar_fabric_publish(struct ar_fabric_state *state, uint16_t lid, const union ibv_gid *gid);

/* The port that has the address, or 0. */
uint16_t ar_fabric_locate(const struct ar_fabric_state *state, const union ibv_gid *gid);

/* An address of the port, if possible of the same kind as `like`. False if it has none. */
bool ar_fabric_address_of(const struct ar_fabric_state *state, uint16_t lid,
                          const union ibv_gid *like, union ibv_gid *gid);
