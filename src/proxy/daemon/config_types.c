#include "proxy/daemon/config_types.h"

#include <ctype.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>

#include "base/affinity.h"
#include "base/options.h"

static bool parse_text(const struct ar_option *option, const char *text, void *field)
{
    const size_t length = strlen(text);

    if (length < option->least || length > option->most)
        return false;
    memcpy(field, text, length + 1);
    return true;
}

static bool parse_interface(const struct ar_option *option, const char *text, void *field)
{
    return !strpbrk(text, " \t/,") &&
           parse_text(option, strcasecmp(text, AR_ALL_INTERFACES) ? text : AR_ALL_INTERFACES,
                      field);
}

static void print_text(const struct ar_option *option, const void *field, FILE *out)
{
    (void)option;
    fputs(field, out);
}

static bool parse_adapter(const struct ar_option *option, const char *text, void *field)
{
    struct ar_proxy_adapter_name *adapter = field;
    const char *colon = strchrnul(text, ':');
    const size_t length = colon - text;

    *adapter = (struct ar_proxy_adapter_name){0};
    if (length >= sizeof(adapter->name) || strcspn(text, " \t/,") < length)
        return false;
    memcpy(adapter->name, text, length);
    return !*colon || (length && ar_count_type.parse(option, colon + 1, &adapter->port));
}

static void print_adapter(const struct ar_option *option, const void *field, FILE *out)
{
    const struct ar_proxy_adapter_name *adapter = field;

    (void)option;
    fputs(adapter->name, out);
    if (adapter->port)
        fprintf(out, ":%" PRIu64, adapter->port);
}

static bool parse_mode(const struct ar_option *option, const char *text, void *field)
{
    const bool is_auto = strcasecmp(text, "auto") == 0;
    char *end;
    const unsigned long mode = strtoul(text, &end, 8);

    *(int *)field = is_auto ? AR_PROXY_AUTO_MODE : (int)mode;
    return is_auto || (isdigit((unsigned char)*text) && !*end && mode <= option->most);
}

static void print_mode(const struct ar_option *option, const void *field, FILE *out)
{
    (void)option;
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

static bool parse_users(const struct ar_option *option, const char *text, void *field)
{
    struct ar_proxy_users *users = field;
    char *names = strdup(text);
    char *rest = names;
    bool is_valid = names;

    users->count = 0;
    for (const char *name; is_valid && (name = strsep(&rest, ", \t"));)
        is_valid =
            !*name || (users->count < option->most && find_user(name, &users->ids[users->count++]));
    free(names);
    return is_valid;
}

static void print_users(const struct ar_option *option, const void *field, FILE *out)
{
    const struct ar_proxy_users *users = field;

    (void)option;
    for (size_t i = 0; i < users->count; i++)
        fprintf(out, "%s%u", i ? ", " : "", users->ids[i]);
}

static bool parse_affinity(const struct ar_option *option, const char *text, void *field)
{
    (void)option;
    return ar_affinity_parse(text, field);
}

static void print_affinity(const struct ar_option *option, const void *field, FILE *out)
{
    const struct ar_affinity *affinity = field;
    struct ar_cpus_text cpus = ar_cpus_text(&affinity->cpus);

    (void)option;
    if (affinity->is_base)
        memcpy(cpus.text + strcspn(cpus.text, "-"), "+", 2);
    if (affinity->mode == AR_AFFINITY_SHARED)
        fprintf(out, "shared%s%s", *cpus.text ? ":" : "", cpus.text);
    else
        fputs(affinity->mode == AR_AFFINITY_OFF ? "off" : *cpus.text ? cpus.text : "auto", out);
}

const struct ar_value_type
    ar_proxy_path_type = {parse_text, print_text, "a path whose length is", 1},
    ar_proxy_interface_type = {parse_interface, print_text, "all, or the name of one interface", 0},
    ar_proxy_adapter_type = {parse_adapter, print_adapter,
                             "the name of one verbs device, maybe with a port, as in mlx5_0:1", 0},
    ar_proxy_mode_type = {parse_mode, print_mode, "auto, or permissions in octal such as 0660", 0},
    ar_proxy_users_type = {parse_users, print_users,
                           "at most 256 numbers, or names of users that exist", 0},
    ar_proxy_affinity_type = {parse_affinity, print_affinity,
                              "off, auto, shared, shared:CPUS, a list of CPUs such as 0-3,8-11, or "
                              "a first CPU such as 8+",
                              0};
