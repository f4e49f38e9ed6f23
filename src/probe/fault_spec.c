#include "probe/fault_spec.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/value.h"

/* Each setting belongs to one of these groups, and each fault takes some of them. */
enum group {
    WHEN = 1 << 0,
    QP = 1 << 1,
    ERRNO = 1 << 2,
    STATUS = 1 << 3,
    TIME = 1 << 4,
    PEER = 1 << 5,
    SITE = 1 << 6,
};

static const struct kind {
    const char *name;
    unsigned int groups;
    int error;
    uint64_t time_ns;
} kinds[AR_FAULT_KIND_COUNT] = {
    [AR_FAULT_REQUEST] = {"request", WHEN | PEER | QP | STATUS, 0, 0},
    [AR_FAULT_SEND] = {"send", WHEN | PEER | QP | STATUS, 0, 0},
    [AR_FAULT_WRITE] = {"write", WHEN | PEER | QP | STATUS, 0, 0},
    [AR_FAULT_READ] = {"read", WHEN | PEER | QP | STATUS, 0, 0},
    [AR_FAULT_ATOMIC] = {"atomic", WHEN | PEER | QP | STATUS, 0, 0},
    [AR_FAULT_DELAY] = {"delay", WHEN | PEER | QP | TIME, 0, AR_MS},
    [AR_FAULT_DROP] = {"drop", WHEN | PEER, 0, 0},
    [AR_FAULT_DUPLICATE] = {"duplicate", WHEN | PEER, 0, 0},
    [AR_FAULT_REORDER] = {"reorder", WHEN | PEER, 0, 0},
    [AR_FAULT_PORT_DOWN] = {"port_down", WHEN | TIME, 0, 0},
    [AR_FAULT_PORT_UP] = {"port_up", WHEN, 0, 0},
    [AR_FAULT_QP_FATAL] = {"qp_fatal", WHEN | PEER | QP, 0, 0},
    [AR_FAULT_DEVICE_FATAL] = {"device_fatal", WHEN, 0, 0},
    [AR_FAULT_CONNECT_REJECT] = {"connect_reject", WHEN | PEER, 0, 0},
    [AR_FAULT_CONNECT_TIMEOUT] = {"connect_timeout", WHEN | PEER | TIME, 0, AR_SECOND},
    [AR_FAULT_CLEAR] = {"clear", 0, 0, 0},
#define CALL(id, name, error) [AR_FAULT_##id] = {#name, WHEN | ERRNO | SITE, error, 0},
    AR_FAULT_CALLS(CALL)
#undef CALL
};

#define NAME(status) [IBV_WC_##status] = #status
static const char *const statuses[] = {
    NAME(LOC_LEN_ERR),    NAME(LOC_QP_OP_ERR), NAME(LOC_PROT_ERR),     NAME(WR_FLUSH_ERR),
    NAME(MW_BIND_ERR),    NAME(BAD_RESP_ERR),  NAME(LOC_ACCESS_ERR),   NAME(REM_INV_REQ_ERR),
    NAME(REM_ACCESS_ERR), NAME(REM_OP_ERR),    NAME(RETRY_EXC_ERR),    NAME(RNR_RETRY_EXC_ERR),
    NAME(REM_ABORT_ERR),  NAME(FATAL_ERR),     NAME(RESP_TIMEOUT_ERR), NAME(GENERAL_ERR),
};
#undef NAME

const char *ar_fault_name(enum ar_fault_kind kind)
{
    return kinds[kind].name;
}

const char *ar_fault_status_name(enum ibv_wc_status status)
{
    return status < ar_countof(statuses) ? statuses[status] : NULL;
}

uint64_t ar_fault_hash(const char *name)
{
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */

    for (; *name; name++)
        hash = (hash ^ (uint8_t)*name) * 0x100000001b3;
    return hash ?: 1;
}

bool ar_fault_is_plain(char byte)
{
    return byte > ' ' && byte <= '~' && !strchr("%:[" AR_OPTION_SEPARATOR, byte);
}

static bool read_name_until(const char *text, const char *end, uint64_t *value)
{
    char name[AR_MAX_FAULT_TEXT];
    size_t length = 0;

    for (; text < end; text++) {
        if (*text != '%') {
            name[length++] = *text;
            continue;
        }
        if (!isxdigit((uint8_t)text[1]) || !isxdigit((uint8_t)text[2]))
            return false;
        name[length++] = (char)strtoul((char[]){text[1], text[2], '\0'}, NULL, 16);
        text += 2;
    }
    name[length] = '\0';
    *value = ar_fault_hash(name);
    return length && strlen(name) == length;
}

static bool read_name(const char *text, uint64_t *value)
{
    return read_name_until(text, strchr(text, '\0'), value);
}

static bool read_site_file(const char *text, uint64_t *value)
{
    return strchr(text, '+') && read_name_until(basename(text), strrchr(text, '+'), value);
}

static bool read_number(const char *text, uint64_t *value)
{
    return ar_scan_number(&text, value) && !*text;
}

static bool read_flag(const char *text, uint64_t *value)
{
    *value = true;
    return !*text;
}

static bool read_time(const char *text, uint64_t *value)
{
    return ar_parse_time(text, 0, value);
}

static bool read_chance(const char *text, uint64_t *value)
{
    long double chance;

    if (!ar_scan_fraction(&text, &chance) || (*text && strcmp(text, "%") != 0))
        return false;
    chance /= *text ? 100 : 1;
    *value = chance <= 1 ? (uint64_t)(chance * AR_FAULT_CERTAIN + 0.5L) : 0;
    return *value;
}

static bool read_errno(const char *text, uint64_t *value)
{
    for (*value = 1; *value <= EHWPOISON; ++*value)
        if (strerrorname_np((int)*value) && ar_word_index(strerrorname_np((int)*value), text) == 0)
            return true;
    return read_number(text, value);
}

static bool read_status(const char *text, uint64_t *value)
{
    text += strncasecmp(text, "IBV_WC_", 7) == 0 ? 7 : 0;
    for (*value = 0; *value < ar_countof(statuses); ++*value)
        if (statuses[*value] && ar_word_index(statuses[*value], text) == 0)
            return true;
    return false;
}

static bool read_device(const char *text, const char *const *devices, uint64_t *value)
{
    for (*value = 1; devices && devices[*value - 1]; ++*value)
        if (strcmp(devices[*value - 1], text) == 0)
            return true;
    return !devices && *text;
}

static bool read_address(const char *text, union ibv_gid *gid)
{
    char bare[INET6_ADDRSTRLEN];
    int end = 0;

    *gid = (union ibv_gid){.raw = {[10] = 0xff, 0xff}};
    return inet_pton(AF_INET, text, &gid->raw[12]) == 1 ||
           (sscanf(text, "[%45[^]]]%n", bare, &end) == 1 && end && !text[end] &&
            inet_pton(AF_INET6, bare, gid) == 1);
}

#define FIELD(member) offsetof(struct ar_fault_spec, member)
static const struct setting {
    const char *name;
    enum group group;
    size_t field;
    bool (*read)(const char *text, uint64_t *value); /* NULL for a device's name */
    uint64_t least, most;
    const char *expected;
} settings[] = {
    {"nth", WHEN, FIELD(nth), read_number, 1, UINT64_MAX, "a number from 1"},
    {"every", WHEN, FIELD(every), read_number, 1, UINT64_MAX, "a number from 1"},
    {"chance", WHEN, FIELD(chance), read_chance, 1, AR_FAULT_CERTAIN,
     "a chance above 0, such as 0.01 or 1%"},
    {"seed", WHEN, FIELD(seed), read_number, 0, UINT64_MAX, "a number"},
    {"count", WHEN, FIELD(count), read_number, 1, UINT64_MAX, "a number from 1"},
    {"after", WHEN, FIELD(after_ns), read_time, 1, UINT64_MAX,
     "a time above 0, in ns, us, ms or s"},
    {"required", WHEN, FIELD(is_required), read_flag, 1, 1, "none"},
    {"once", WHEN, FIELD(is_once), read_flag, 1, 1, "none"},
    {"arg", WHEN, FIELD(argument), read_name, 1, UINT64_MAX,
     "a word of a command line, with %XX for each of %:;["},
    {"device", WHEN, FIELD(device), NULL, 1, UINT64_MAX, "the name of a device"},
    {"peer", PEER, FIELD(peer_device), NULL, 1, UINT64_MAX,
     "an IPv4 address, an IPv6 address in brackets, or the name of a device"},
    {"qp", QP, FIELD(qpn), read_number, 1, 0xffffff, "a QP number, from 1 to 0xffffff"},
    {"errno", ERRNO, FIELD(error), read_errno, 1, 4095, "a name such as ENOMEM, or a number"},
    {"site", SITE, FIELD(site_file), read_site_file, 1, UINT64_MAX,
     "FILE+0xOFFSET as 'anyrdma sweep' prints it, with %XX for each of %:;["},
    {"status", STATUS, FIELD(status), read_status, 1, UINT64_MAX, "one of"},
    {"time", TIME, FIELD(time_ns), read_time, 1, UINT64_MAX, "a time above 0, in ns, us, ms or s"},
};
#undef FIELD

#define complain(list, ...) ar_append((list)->problem, __VA_ARGS__)
#define refuse(list, ...) (complain(list, __VA_ARGS__), false)

static const struct setting *find_setting(struct ar_fault_list *list, const struct kind *kind,
                                          const char *name)
{
    const struct setting *const end = settings + ar_countof(settings);

    for (const struct setting *setting = settings; setting < end; setting++)
        if ((kind->groups & setting->group) && strcmp(setting->name, name) == 0)
            return setting;
    complain(list, "%s has no setting '%.60s'; it takes%s", kind->name, name,
             kind->groups ? "" : " none");
    for (const struct setting *setting = settings; setting < end; setting++)
        if (kind->groups & setting->group)
            complain(list, " %s", setting->name);
    return NULL;
}

static bool read_setting(const struct setting *setting, const char *text,
                         const char *const *devices, struct ar_fault_spec *spec)
{
    uint64_t *field = (uint64_t *)((char *)spec + setting->field);

    if (setting->group == PEER && read_address(text, &spec->peer_gid))
        *field = AR_FAULT_PEER_BY_GID;
    else if (!(setting->read ? setting->read(text, field) : read_device(text, devices, field)))
        return false;
    if (setting->group == SITE && !read_number(strrchr(text, '+') + 1, &spec->site_offset))
        return false;
    return *field >= setting->least && *field <= setting->most;
}

/* As strsep() at colons, but for those of an IPv6 address in brackets. */
static char *next_setting(char **rest)
{
    char *start = *rest;

    if (start && start[strcspn(start, ":[")] == '[')
        *rest += strcspn(start, "]");
    strsep(rest, ":");
    return start;
}

static bool parse_settings(struct ar_fault_list *list, char *rest, const char *const *devices,
                           struct ar_fault_spec *spec)
{
    bool given[ar_countof(settings)] = {false};

    for (char *value; (value = next_setting(&rest));) {
        const struct setting *setting = find_setting(list, &kinds[spec->kind], strsep(&value, "="));

        if (!setting)
            return false;
        if (given[setting - settings])
            return refuse(list, "'%s' is given twice", setting->name);
        given[setting - settings] = true;
        if (read_setting(setting, value ?: "", devices, spec))
            continue;
        complain(list, "invalid value '%.60s' for %s; expected %s", value ? value : "",
                 setting->name, setting->expected);
        for (size_t i = 0; setting->group == STATUS && i < ar_countof(statuses); i++)
            if (statuses[i])
                complain(list, " %s", statuses[i]);
        for (size_t i = 0; !setting->read && devices && devices[i]; i++)
            complain(list, "%s %s", i ? "" : ":", devices[i]);
        return false;
    }
    if (spec->chance && (spec->nth || spec->every))
        return refuse(list, "'chance' cannot go with 'nth' or 'every'");
    return true;
}

static bool parse_spec(struct ar_fault_list *list, char *text, const char *const *devices,
                       struct ar_fault_spec *spec)
{
    *spec = (struct ar_fault_spec){.status = IBV_WC_RETRY_EXC_ERR};
    snprintf(spec->text, sizeof(spec->text), "%s", text);

    const char *name = strsep(&text, ":");
    for (enum ar_fault_kind kind = 0; kind < AR_FAULT_KIND_COUNT; kind++) {
        if (strcmp(kinds[kind].name, strncmp(name, "ibv_", 4) == 0 ? name + 4 : name) != 0)
            continue;
        spec->kind = kind;
        spec->error = (uint64_t)kinds[kind].error;
        spec->time_ns = kinds[kind].time_ns;
        return parse_settings(list, text, devices, spec);
    }
    complain(list, "unknown name '%.60s'; expected one of", name);
    for (enum ar_fault_kind kind = 0; kind < AR_FAULT_KIND_COUNT; kind++)
        complain(list, " %s", kinds[kind].name);
    return false;
}

bool ar_fault_list_parse(const char *text, const char *const *devices, struct ar_fault_list *list)
{
    char copy[AR_MAX_FAULT_TEXT];

    list->count = 0;
    list->tallies = NULL;
    list->problem[0] = '\0';
    if (snprintf(copy, sizeof(copy), "%s", text) >= (int)sizeof(copy))
        return refuse(list, "the faults take more than %d characters", AR_MAX_FAULT_TEXT - 1);
    for (char *rest = copy, *one; (one = strsep(&rest, AR_OPTION_SEPARATOR));) {
        if (list->count == AR_MAX_FAULTS)
            return refuse(list, "there are more than %d faults", AR_MAX_FAULTS);
        complain(list, "fault '%.120s': ", one);
        if (!parse_spec(list, one, devices, &list->specs[list->count++]))
            return false;
        list->problem[0] = '\0';
    }
    return true;
}
