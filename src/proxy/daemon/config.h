/* The proxy's settings. Each is a key of the config file and a flag, from one table. */
#pragma once

#include <net/if.h>

#include "base/affinity.h"
#include "base/log.h"
#include "proxy/daemon/config_types.h"

enum {
    AR_PROXY_SETTINGS = 17,
    AR_PROXY_SOCKET_BYTES = 108,
    AR_PROXY_PATH_BYTES = 4096,
};

struct ar_proxy_config {
    char socket[AR_PROXY_SOCKET_BYTES];
    int socket_mode;
    struct ar_proxy_users users;
    char interface[IF_NAMESIZE];
    struct ar_proxy_adapter_name device;
    uint64_t peer_port;
    struct ar_affinity affinity;
    uint64_t spin_us;
    uint64_t max_clients;
    uint64_t max_hosts;
    uint64_t max_qps;
    uint64_t max_ports;
    uint64_t ring_size;
    uint64_t max_memory;
    enum ar_log_level log;
    char log_file[AR_PROXY_PATH_BYTES];
    bool background;
};

extern const struct ar_option ar_proxy_settings[AR_PROXY_SETTINGS + 1];

static inline bool ar_proxy_has_adapter(const struct ar_proxy_config *config)
{
    return *config->device.name;
}

void ar_proxy_config_init(struct ar_proxy_config *config);

/* As a config file that gives the same settings. */
void ar_proxy_config_print(const struct ar_proxy_config *config, FILE *out);
