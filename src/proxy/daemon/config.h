/* The proxy's settings. Each is a key of the config file and a flag, from one table. */
#pragma once

#include <net/if.h>
#include <stdio.h>
#include <sys/types.h>

#include "base/options.h"
#include "base/placement.h"

enum {
    AR_PROXY_MAX_USERS = 256,
    AR_PROXY_SOCKET_BYTES = 108,
    AR_PROXY_PATH_BYTES = 4096,
    AR_PROXY_AUTO_MODE = -1,
};

struct ar_proxy_users {
    size_t count;
    uid_t ids[AR_PROXY_MAX_USERS];
};

struct ar_proxy_config {
    char socket[AR_PROXY_SOCKET_BYTES];
    int socket_mode;
    struct ar_proxy_users users;
    char interface[IF_NAMESIZE];
    struct ar_affinity affinity;
    uint64_t spin_us;
    uint64_t max_clients;
    uint64_t max_qps;
    uint64_t max_ports;
    uint64_t ring_size;
    uint64_t max_memory;
    enum ar_log_level log;
    char log_file[AR_PROXY_PATH_BYTES];
    bool background;
};

struct ar_proxy_kind;

struct ar_proxy_setting {
    const char *name;
    const struct ar_proxy_kind *kind;
    size_t field;
    uint64_t least; /* of a number, or of a text's length */
    uint64_t most;
    const char *initial; /* may be NULL */
    const char *help;
};

extern const struct ar_proxy_setting ar_proxy_settings[];
extern const size_t ar_proxy_setting_count;

/* What is wrong with a setting or a file, for the user. */
struct ar_proxy_problem {
    char text[1024];
};

void ar_proxy_config_init(struct ar_proxy_config *config);

/* In any letter case, and with `_` for `-`. */
const struct ar_proxy_setting *ar_proxy_setting_find(const char *name,
                                                     struct ar_proxy_problem *problem);
/* What help shows for the value; NULL if the flag needs none. */
const char *ar_proxy_setting_placeholder(const struct ar_proxy_setting *setting);
bool ar_proxy_config_set(struct ar_proxy_config *config, const struct ar_proxy_setting *setting,
                         const char *value, struct ar_proxy_problem *problem);

/* `name` is the file's, for messages. */
bool ar_proxy_config_read(struct ar_proxy_config *config, FILE *file, const char *name,
                          struct ar_proxy_problem *problem);

/* Whether the settings agree with each other. */
bool ar_proxy_config_check(const struct ar_proxy_config *config, struct ar_proxy_problem *problem);

/* As a config file that gives the same settings. */
void ar_proxy_config_print(const struct ar_proxy_config *config, FILE *out);

const char *ar_proxy_log_word(enum ar_log_level level);
