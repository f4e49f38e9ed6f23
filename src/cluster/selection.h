/* Hosts and rails as a command line names them. */
#pragma once

#include "core/host/fabric.h"

#define AR_ALL_RAILS UINT64_MAX /* as the value of --rail */

struct ar_host_set {
    bool has[AR_FABRIC_HOSTS + 1];
};

#define ar_for_each_host(host, set)                                       \
    for (uint8_t(host) = 1; (host) <= (uint8_t)AR_FABRIC_HOSTS; (host)++) \
        if ((set)->has[host])

/* Takes the next name of a list with commas or blanks between them. False at its end. */
bool ar_take_host_name(const char **list, struct ar_phrase *name);

/* These exit if the fabric has no such host or rail. */
struct ar_host_set ar_select_hosts(const struct ar_fabric_state *fabric, const char *list);
uint8_t ar_select_host(const struct ar_fabric_state *fabric, const char *name);
uint16_t ar_select_rails(const struct ar_fabric_state *fabric, uint64_t rail);
