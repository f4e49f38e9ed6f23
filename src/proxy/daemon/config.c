#include "proxy/daemon/config.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

#include "core/limits.h"

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define FIELD(member) offsetof(struct ar_proxy_config, member)

struct ar_proxy_kind {
    const char *placeholder;
    const char *expected;
    bool states_range;
    bool (*parse)(const struct ar_proxy_setting *setting, const char *text, void *field);
    void (*print)(const void *field, FILE *out);
};

static const char *const log_words[] = {"off", "error", "warning", "info", "debug", NULL};
static const char *const flag_words[] = {"no", "yes", "off", "on", "0", "1", "false", "true", NULL};
static const char units[] = "KMGT";

const char *ar_proxy_log_word(enum ar_log_level level)
{
    return log_words[level];
}

static int find_word(const char *const *words, const char *word)
{
    for (int i = 0; words[i]; i++)
        if (strcasecmp(words[i], word) == 0)
            return i;
    return -1;
}

/* Such as 65536, 64K, "64 KiB" or 64kb: each is a power of 1024. */
static bool parse_number(const struct ar_proxy_setting *setting, const char *text, void *field)
{
    static const char *const bytes[] = {"", "b", "ib", NULL};
    char *end;

    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || errno)
        return false;
    end += strspn(end, " ");

    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit && __builtin_mul_overflow(value, KIB << 10 * (unit - units), &value))
        return false;
    *(uint64_t *)field = value;
    return find_word(bytes, unit ? end + 1 : end) >= 0 && value >= setting->least &&
           value <= setting->most;
}

static bool parse_power(const struct ar_proxy_setting *setting, const char *text, void *field)
{
    return parse_number(setting, text, field) && __builtin_popcountll(*(uint64_t *)field) == 1;
}

static void print_count(const void *field, FILE *out)
{
    fprintf(out, "%" PRIu64, *(const uint64_t *)field);
}

static void print_size(const void *field, FILE *out)
{
    uint64_t value = *(const uint64_t *)field;
    size_t unit = 0;

    for (; value && value % KIB == 0 && units[unit]; unit++)
        value /= KIB;
    fprintf(out, "%" PRIu64, value);
    if (unit)
        fputc(units[unit - 1], out);
}

static bool parse_text(const struct ar_proxy_setting *setting, const char *text, void *field)
{
    const size_t length = strlen(text);

    if (length < setting->least || length > setting->most)
        return false;
    memcpy(field, text, length + 1);
    return true;
}

static bool parse_interface(const struct ar_proxy_setting *setting, const char *text, void *field)
{
    return !strpbrk(text, " \t/,") &&
           parse_text(setting, strcasecmp(text, AR_ALL_INTERFACES) ? text : AR_ALL_INTERFACES,
                      field);
}

static void print_text(const void *field, FILE *out)
{
    fputs(field, out);
}

static bool parse_flag(const struct ar_proxy_setting *setting, const char *text, void *field)
{
    (void)setting;
    *(bool *)field = find_word(flag_words, text) % 2 == 1;
    return find_word(flag_words, text) >= 0;
}

static void print_flag(const void *field, FILE *out)
{
    fputs(flag_words[*(const bool *)field], out);
}

static bool parse_level(const struct ar_proxy_setting *setting, const char *text, void *field)
{
    const int level = find_word(log_words, text);

    (void)setting;
    if (level >= 0)
        *(enum ar_log_level *)field = level;
    return level >= 0;
}

static void print_level(const void *field, FILE *out)
{
    fputs(log_words[*(const enum ar_log_level *)field], out);
}

static bool parse_mode(const struct ar_proxy_setting *setting, const char *text, void *field)
{
    const bool is_auto = strcasecmp(text, "auto") == 0;
    char *end;
    const unsigned long mode = strtoul(text, &end, 8);

    *(int *)field = is_auto ? AR_PROXY_AUTO_MODE : (int)mode;
    return is_auto || (isdigit((unsigned char)*text) && !*end && mode <= setting->most);
}

static void print_mode(const void *field, FILE *out)
{
    if (*(const int *)field == AR_PROXY_AUTO_MODE)
        fputs("auto", out);
    else
        fprintf(out, "%04o", *(const int *)field);
}

static bool find_user(const char *name, uid_t *id)
{
    char *end;
    const unsigned long long number = strtoull(name, &end, 10);

    *id = (uid_t)number;
    if (isdigit((unsigned char)*name) && !*end)
        return number < (uid_t)-1;

    const struct passwd *user = getpwnam(name);
    if (user)
        *id = user->pw_uid;
    return user;
}

static bool parse_users(const struct ar_proxy_setting *setting, const char *text, void *field)
{
    static const char separators[] = ", \t";
    struct ar_proxy_users *users = field;
    char name[256];

    users->count = 0;
    for (text += strspn(text, separators); *text; text += strspn(text, separators)) {
        const size_t length = strcspn(text, separators);

        if (length >= sizeof(name) || users->count == setting->most)
            return false;
        snprintf(name, sizeof(name), "%.*s", (int)length, text);
        if (!find_user(name, &users->ids[users->count++]))
            return false;
        text += length;
    }
    return true;
}

static void print_users(const void *field, FILE *out)
{
    const struct ar_proxy_users *users = field;

    for (size_t i = 0; i < users->count; i++)
        fprintf(out, "%s%u", i ? ", " : "", users->ids[i]);
}

static bool parse_affinity(const struct ar_proxy_setting *setting, const char *text, void *field)
{
    (void)setting;
    return ar_affinity_parse(text, field);
}

static void print_affinity(const void *field, FILE *out)
{
    const struct ar_affinity *affinity = field;
    struct ar_cpus_text cpus = ar_cpus_text(&affinity->cpus);

    if (affinity->is_base)
        memcpy(cpus.text + strcspn(cpus.text, "-"), "+", 2);
    if (affinity->mode == AR_AFFINITY_SHARED)
        fprintf(out, "shared%s%s", *cpus.text ? ":" : "", cpus.text);
    else
        fputs(affinity->mode == AR_AFFINITY_OFF ? "off" : *cpus.text ? cpus.text : "auto", out);
}

static const struct ar_proxy_kind
    count_kind = {"N", "a whole number", true, parse_number, print_count},
    size_kind = {"SIZE", "a size such as 64M,", true, parse_number, print_size},
    power_kind = {"SIZE", "a power of two such as 512K,", true, parse_power, print_size},
    path_kind = {"PATH", "a path whose length is", true, parse_text, print_text},
    interface_kind = {"IFACE", "all, or the name of one interface", false, parse_interface,
                      print_text},
    flag_kind = {NULL, "yes, no, on, off, true, false, 1 or 0", false, parse_flag, print_flag},
    level_kind = {"off|error|warning|info|debug", "off, error, warning, info or debug", false,
                  parse_level, print_level},
    mode_kind = {"MODE", "auto, or permissions in octal such as 0660", false, parse_mode,
                 print_mode},
    users_kind = {"USER,...", "at most 256 numbers, or names of users that exist", false,
                  parse_users, print_users},
    affinity_kind = {AR_AFFINITY_FORMS,
                     "off, auto, shared, shared:CPUS, a list of CPUs such as 0-3,8-11, or a first "
                     "CPU such as 8+",
                     false, parse_affinity, print_affinity};

const struct ar_proxy_setting ar_proxy_settings[] = {
    {"socket", &path_kind, FIELD(socket), 1, AR_PROXY_SOCKET_BYTES - 1, NULL,
     "The Unix socket to listen on. Required."},
    {"socket-mode", &mode_kind, FIELD(socket_mode), 0, 0777, "auto",
     "Its permissions. auto is 0600, or 0666 if users are listed."},
    {"users", &users_kind, FIELD(users), 0, AR_PROXY_MAX_USERS, NULL,
     "Admit only these users, and the proxy's own."},
    {"interface", &interface_kind, FIELD(interface), 1, IF_NAMESIZE - 1, AR_ALL_INTERFACES,
     "The interface whose addresses clients get."},
    {"affinity", &affinity_kind, FIELD(affinity), 0, 0, "auto",
     "Where the threads run. auto gives each a CPU near the interface."},
    {"spin-us", &count_kind, FIELD(spin_us), 0, 1000000, "50",
     "Microseconds that a thread looks for more work before it sleeps."},
    {"max-clients", &count_kind, FIELD(max_clients), 1, 1000, "256", "Processes at one time."},
    {"max-qps", &count_kind, FIELD(max_qps), 1, AR_BLOCK_NUMBERS, "16384", "QPs of each client."},
    {"max-ports", &count_kind, FIELD(max_ports), 1, 65536, "4096", "rdma_cm ports of each client."},
    {"ring-size", &power_kind, FIELD(ring_size), 64 * KIB, 256 * MIB, "2M",
     "Each of a client's two rings."},
    {"max-memory", &size_kind, FIELD(max_memory), 128 * KIB, MIB *MIB, "1G",
     "The rings of all clients together."},
    {"log", &level_kind, FIELD(log), 0, 0, "info", "How much the proxy says."},
    {"log-file", &path_kind, FIELD(log_file), 0, AR_PROXY_PATH_BYTES - 1, NULL,
     "Append the log to this file, and not to standard error."},
    {"background", &flag_kind, FIELD(background), 0, 0, NULL,
     "Return once the socket listens, and leave the proxy running."},
};
const size_t ar_proxy_setting_count = ar_countof(ar_proxy_settings);

void ar_proxy_config_init(struct ar_proxy_config *config)
{
    struct ar_proxy_problem problem;

    memset(config, 0, sizeof(*config));
    for (size_t i = 0; i < ar_proxy_setting_count; i++)
        if (ar_proxy_settings[i].initial)
            ar_proxy_config_set(config, &ar_proxy_settings[i], ar_proxy_settings[i].initial,
                                &problem);
}

static bool is_named(const char *name, const char *typed)
{
    for (; *name; name++, typed++)
        if (*name != (*typed == '_' ? '-' : tolower((unsigned char)*typed)))
            return false;
    return !*typed;
}

const struct ar_proxy_setting *ar_proxy_setting_find(const char *name,
                                                     struct ar_proxy_problem *problem)
{
    char *end = problem->text + sprintf(problem->text, "unknown key '%.64s'; expected", name);

    for (size_t i = 0; i < ar_proxy_setting_count; i++) {
        if (is_named(ar_proxy_settings[i].name, name))
            return &ar_proxy_settings[i];
        end += sprintf(end, "%s %s", i ? "," : "", ar_proxy_settings[i].name);
    }
    return NULL;
}

const char *ar_proxy_setting_placeholder(const struct ar_proxy_setting *setting)
{
    return setting->kind->placeholder;
}

bool ar_proxy_config_set(struct ar_proxy_config *config, const struct ar_proxy_setting *setting,
                         const char *value, struct ar_proxy_problem *problem)
{
    const struct ar_proxy_kind *kind = setting->kind;

    if (kind->parse(setting, value, (char *)config + setting->field))
        return true;

    char *end = problem->text + sprintf(problem->text, "invalid value '%.200s' for %s; expected %s",
                                        value, setting->name, kind->expected);
    if (kind->states_range)
        sprintf(end, " from %" PRIu64 " to %" PRIu64, setting->least, setting->most);
    return false;
}

bool ar_proxy_config_check(const struct ar_proxy_config *config, struct ar_proxy_problem *problem)
{
    const char *text =
        !*config->socket ? "no socket is given; use --socket PATH or the key socket"
        : config->max_memory < 2 * config->ring_size
            ? "max-memory is less than the two rings of ring-size that a client needs"
            : "";

    snprintf(problem->text, sizeof(problem->text), "%s", text);
    return !*text;
}

void ar_proxy_config_print(const struct ar_proxy_config *config, FILE *out)
{
    for (size_t i = 0; i < ar_proxy_setting_count; i++) {
        fprintf(out, "%s = ", ar_proxy_settings[i].name);
        ar_proxy_settings[i].kind->print((const char *)config + ar_proxy_settings[i].field, out);
        fputc('\n', out);
    }
}
