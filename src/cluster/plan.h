/* What `anyrdma cluster run` is asked for. */
#pragma once

#include "core/host/fabric_state.h"

enum {
    /* Each port has a fixed neighbour entry for every other on its rail. */
    AR_CLUSTER_PORTS = 1024,
};

struct ar_cluster_plan {
    uint32_t host_count;
    uint32_t rail_count;
    uint64_t bits_per_second;
    uint64_t latency_ns;
    struct ar_host_name names[AR_FABRIC_HOSTS + 1]; /* from 1 */
    char **command;
    const char *anyrdma; /* the path of that command */
};

/* Also sets the environment that every host has. Exits after a mistake. */
void ar_cluster_plan_read(struct ar_cluster_plan *plan, int argc, char **argv);

/* 10.91.RAIL.HOST */
static inline union ibv_gid ar_cluster_address(uint16_t lid)
{
    return (union ibv_gid){
        .raw = {[10] = 0xff, 0xff, 10, 91, (uint8_t)ar_lid_rail(lid), ar_lid_host(lid)}};
}

/* The one that IPv6 makes from the port's MAC address, 02:00:0a:5b:RAIL:HOST. */
static inline union ibv_gid ar_cluster_link_local_address(uint16_t lid)
{
    return (union ibv_gid){.raw = {0xfe, 0x80, [10] = 10, 0xff, 0xfe, 91, (uint8_t)ar_lid_rail(lid),
                                   ar_lid_host(lid)}};
}
