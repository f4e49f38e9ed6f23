#include "probe/fault_spec.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/value.h"

/* Each setting belongs to one of these groups, and each fault takes some of them. */
enum group {
    WHEN = 1 << 0,
    QP = 1 << 1,
    ERRNO = 1 << 2,
    STATUS = 1 << 3,
    TIME = 1 << 4,
};

static const struct kind {
    const char *name;
    unsigned int groups;
    int error;
    uint64_t time_ns;
} kinds[AR_FAULT_KIND_COUNT] = {
    [AR_FAULT_REQUEST] = {"request", WHEN | QP | STATUS, 0, 0},
    [AR_FAULT_SEND] = {"send", WHEN | QP | STATUS, 0, 0},
    [AR_FAULT_WRITE] = {"write", WHEN | QP | STATUS, 0, 0},
    [AR_FAULT_READ] = {"read", WHEN | QP | STATUS, 0, 0},
    [AR_FAULT_ATOMIC] = {"atomic", WHEN | QP | STATUS, 0, 0},
    [AR_FAULT_DELAY] = {"delay", WHEN | QP | TIME, 0, AR_MS},
    [AR_FAULT_DROP] = {"drop", WHEN, 0, 0},
    [AR_FAULT_DUPLICATE] = {"duplicate", WHEN, 0, 0},
    [AR_FAULT_REORDER] = {"reorder", WHEN, 0, 0},
    [AR_FAULT_PORT_DOWN] = {"port_down", WHEN | TIME, 0, 0},
    [AR_FAULT_PORT_UP] = {"port_up", WHEN, 0, 0},
    [AR_FAULT_QP_FATAL] = {"qp_fatal", WHEN | QP, 0, 0},
    [AR_FAULT_DEVICE_FATAL] = {"device_fatal", WHEN, 0, 0},
    [AR_FAULT_CONNECT_REJECT] = {"connect_reject", WHEN, 0, 0},
    [AR_FAULT_CONNECT_TIMEOUT] = {"connect_timeout", WHEN | TIME, 0, AR_SECOND},
    [AR_FAULT_CLEAR] = {"clear", 0, 0, 0},
#define CALL(id, name, error) [AR_FAULT_##id] = {#name, WHEN | ERRNO, error, 0},
    AR_FAULT_CALLS(CALL)
#undef CALL
};

struct word {
    const char *name;
    uint64_t value;
};

#define STATUS_WORD(name) #name, IBV_WC_##name
#define ERRNO_WORD(name) #name, name
static const struct word statuses[] = {
    {STATUS_WORD(LOC_LEN_ERR)},
    {STATUS_WORD(LOC_QP_OP_ERR)},
    {STATUS_WORD(LOC_PROT_ERR)},
    {STATUS_WORD(WR_FLUSH_ERR)},
    {STATUS_WORD(BAD_RESP_ERR)},
    {STATUS_WORD(LOC_ACCESS_ERR)},
    {STATUS_WORD(REM_INV_REQ_ERR)},
    {STATUS_WORD(REM_ACCESS_ERR)},
    {STATUS_WORD(REM_OP_ERR)},
    {STATUS_WORD(RETRY_EXC_ERR)},
    {STATUS_WORD(RNR_RETRY_EXC_ERR)},
    {STATUS_WORD(REM_ABORT_ERR)},
    {STATUS_WORD(FATAL_ERR)},
    {STATUS_WORD(RESP_TIMEOUT_ERR)},
    {STATUS_WORD(GENERAL_ERR)},
    {STATUS_WORD(MW_BIND_ERR)},
    {NULL, 0},
};
static const struct word errors[] = {
    {ERRNO_WORD(EPERM)},       {ERRNO_WORD(ENOENT)},
    {ERRNO_WORD(EINTR)},       {ERRNO_WORD(EIO)},
    {ERRNO_WORD(EAGAIN)},      {ERRNO_WORD(ENOMEM)},
    {ERRNO_WORD(EACCES)},      {ERRNO_WORD(EFAULT)},
    {ERRNO_WORD(EBUSY)},       {ERRNO_WORD(ENODEV)},
    {ERRNO_WORD(EINVAL)},      {ERRNO_WORD(ENFILE)},
    {ERRNO_WORD(EMFILE)},      {ERRNO_WORD(ENOSPC)},
    {ERRNO_WORD(ENOSYS)},      {ERRNO_WORD(EOPNOTSUPP)},
    {ERRNO_WORD(ENETUNREACH)}, {ERRNO_WORD(EHOSTUNREACH)},
    {ERRNO_WORD(ETIMEDOUT)},   {NULL, 0},
};

const char *ar_fault_name(enum ar_fault_kind kind)
{
    return kinds[kind].name;
}

const char *ar_fault_status_name(enum ibv_wc_status status)
{
    const struct word *word = statuses;

    while (word->name && word->value != status)
        word++;
    return word->name;
}

static bool read_word(const struct word *words, const char *text, uint64_t *value)
{
    while (words->name && strcasecmp(words->name, text) != 0)
        words++;
    *value = words->value;
    return words->name;
}

static bool read_number(const char *text, uint64_t *value)
{
    return ar_scan_number(&text, value) && !*text;
}

static bool read_positive(const char *text, uint64_t *value)
{
    return read_number(text, value) && *value;
}

static bool read_qpn(const char *text, uint64_t *value)
{
    return read_positive(text, value) && *value < 1 << 24;
}

static bool read_time(const char *text, uint64_t *value)
{
    return ar_parse_time(text, 0, value) && *value;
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
    return read_word(errors, text, value) || (read_positive(text, value) && *value < 4096);
}

static bool read_status(const char *text, uint64_t *value)
{
    return read_word(statuses, strncasecmp(text, "IBV_WC_", 7) == 0 ? text + 7 : text, value);
}

#define FIELD(member) offsetof(struct ar_fault_spec, member)
static const struct setting {
    const char *name;
    enum group group;
    size_t field;
    bool (*read)(const char *text, uint64_t *value);
    const char *expected;
    const struct word *words;
} settings[] = {
    {"nth", WHEN, FIELD(nth), read_positive, "a number from 1", NULL},
    {"every", WHEN, FIELD(every), read_positive, "a number from 1", NULL},
    {"chance", WHEN, FIELD(chance), read_chance, "a chance above 0, such as 0.01 or 1%", NULL},
    {"seed", WHEN, FIELD(seed), read_number, "a number", NULL},
    {"count", WHEN, FIELD(count), read_positive, "a number from 1", NULL},
    {"after", WHEN, FIELD(after_ns), read_time, "a time above 0, in ns, us, ms or s", NULL},
    {"qp", QP, FIELD(qpn), read_qpn, "a QP number, from 1 to 0xffffff", NULL},
    {"errno", ERRNO, FIELD(error), read_errno, "a number, or one of", errors},
    {"status", STATUS, FIELD(status), read_status, "one of", statuses},
    {"time", TIME, FIELD(time_ns), read_time, "a time above 0, in ns, us, ms or s", NULL},
};
#undef FIELD

/* Adds to the problem's text, and is false. */
AR_PRINTF(2, 3) static bool complain(struct ar_fault_list *list, const char *format, ...)
{
    const size_t used = strlen(list->problem);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(list->problem + used, sizeof(list->problem) - used, format, arguments);
    va_end(arguments);
    return false;
}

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

static bool parse_settings(struct ar_fault_list *list, char *rest, struct ar_fault_spec *spec)
{
    bool given[ar_countof(settings)] = {false};

    for (char *value; (value = strsep(&rest, ":"));) {
        const struct setting *setting = find_setting(list, &kinds[spec->kind], strsep(&value, "="));

        if (!setting)
            return false;
        if (given[setting - settings])
            return complain(list, "'%s' is given twice", setting->name);
        given[setting - settings] = true;
        if (value && setting->read(value, (uint64_t *)((char *)spec + setting->field)))
            continue;
        complain(list, "invalid value '%.60s' for %s; expected %s", value ? value : "",
                 setting->name, setting->expected);
        for (const struct word *word = setting->words; word && word->name; word++)
            complain(list, " %s", word->name);
        return false;
    }
    if (spec->chance && (spec->nth || spec->every))
        return complain(list, "'chance' cannot go with 'nth' or 'every'");
    return true;
}

static bool parse_spec(struct ar_fault_list *list, char *text, struct ar_fault_spec *spec)
{
    const char *name = strsep(&text, ":");

    for (enum ar_fault_kind kind = 0; kind < AR_FAULT_KIND_COUNT; kind++) {
        if (strcmp(kinds[kind].name, strncmp(name, "ibv_", 4) == 0 ? name + 4 : name) != 0)
            continue;
        *spec = (struct ar_fault_spec){.kind = kind,
                                       .error = (uint64_t)kinds[kind].error,
                                       .status = IBV_WC_RETRY_EXC_ERR,
                                       .time_ns = kinds[kind].time_ns};
        return parse_settings(list, text, spec);
    }
    complain(list, "unknown name '%.60s'; expected one of", name);
    for (enum ar_fault_kind kind = 0; kind < AR_FAULT_KIND_COUNT; kind++)
        complain(list, " %s", kinds[kind].name);
    return false;
}

bool ar_fault_list_parse(const char *text, struct ar_fault_list *list)
{
    char copy[AR_MAX_FAULT_TEXT];

    list->count = 0;
    list->problem[0] = '\0';
    if (snprintf(copy, sizeof(copy), "%s", text) >= (int)sizeof(copy))
        return complain(list, "the faults take more than %d characters", AR_MAX_FAULT_TEXT - 1);
    for (char *rest = copy, *one; (one = strsep(&rest, AR_OPTION_SEPARATOR));) {
        if (list->count == AR_MAX_FAULTS)
            return complain(list, "there are more than %d faults", AR_MAX_FAULTS);
        complain(list, "fault '%.120s': ", one);
        if (!parse_spec(list, one, &list->specs[list->count++]))
            return false;
        list->problem[0] = '\0';
    }
    return true;
}
