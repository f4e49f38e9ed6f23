#include "base/options.h"

#include <ctype.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/placement.h"

#define FIELD(member) offsetof(struct ar_options, member)

static const char *const choice_words[] = {"auto", "off", "always", NULL};
static const char *const link_layer_words[] = {"ethernet", "ib", NULL};
static const char *const link_words[] = {"auto", "wire", NULL};
static const char *const strict_words[] = {"off", "warn", "fail", NULL};
static const char *const log_words[] = {"off", "error", "warning", "info", "debug", NULL};

const struct ar_option ar_option_table[] = {
    {
        .name = "zerocopy",
        .kind = AR_OPTION_CHOICE,
        .field = FIELD(zerocopy),
        .choices = choice_words,
        .initial = "auto",
        .help = "Let peers on this host map registered memory. auto maps memory that is "
                "shared already; always also replaces private pages with shared ones.",
    },
    {
        .name = "process-vm",
        .kind = AR_OPTION_CHOICE,
        .field = FIELD(process_vm),
        .choices = choice_words,
        .initial = "auto",
        .help = "Reach a peer's memory with process_vm_readv and process_vm_writev. auto does so "
                "where it is allowed and faster than the shared ring.",
    },
    {
        .name = "link-layer",
        .kind = AR_OPTION_CHOICE,
        .field = FIELD(link_layer),
        .choices = link_layer_words,
        .initial = "ethernet",
        .help = "What the port presents itself as. ib gives it a LID, for programs that need one.",
    },
    {
        .name = "net",
        .kind = AR_OPTION_TEXT,
        .field = FIELD(net),
        .placeholder = "IFACE",
        .implied = AR_ALL_INTERFACES,
        .help = "Reach other hosts with RoCEv2 on UDP port 4791, through one interface or all. "
                "RoCE has no authentication, so the network must be trusted.",
    },
    {
        .name = "link",
        .kind = AR_OPTION_CHOICE,
        .field = FIELD(link),
        .choices = link_words,
        .initial = "auto",
        .help = "wire sends RoCEv2 packets even to peers on this host, and implies --net.",
    },
    {
        .name = "proxy",
        .kind = AR_OPTION_PATH,
        .field = FIELD(proxy),
        .placeholder = "SOCKET",
        .help = "Send all traffic through the 'anyrdma proxy' that listens on SOCKET. The program "
                "then needs no network, and has the addresses of the proxy's host.",
    },
    {
        .name = "affinity",
        .kind = AR_OPTION_TEXT,
        .field = FIELD(affinity),
        .placeholder = AR_AFFINITY_FORMS,
        .initial = "off",
        .is_valid = ar_affinity_is_valid,
        .help = "Where the device's own thread runs: anywhere, on one CPU near the interface, on "
                "all of those, or on one of a list such as 0-3,8-11.",
    },
    {
        .name = "log",
        .kind = AR_OPTION_CHOICE,
        .field = FIELD(log_level),
        .choices = log_words,
        .initial = "warning",
        .help = "How much the device explains.",
    },
    {
        .name = "log-file",
        .kind = AR_OPTION_PATH,
        .field = FIELD(log_file),
        .placeholder = "FILE",
        .help = "Append the explanations to FILE instead of standard error.",
    },
    {
        .name = "strict",
        .kind = AR_OPTION_CHOICE,
        .field = FIELD(strict),
        .choices = strict_words,
        .implied = "fail",
        .initial = "off",
        .help = "Report what works here by luck and fails on an adapter. With fail, which --strict "
                "alone means, a finding turns exit status 0 into 86.",
    },
    {
        .name = "strict-skip",
        .kind = AR_OPTION_LIST,
        .field = FIELD(strict_skip),
        .placeholder = "CHECK",
        .help = "Leave out a strict check: gid, psn, mtu, read-depth, buffer, unmapped, cq-size, "
                "threads or leak.",
    },
    {
        .name = "fault",
        .kind = AR_OPTION_LIST,
        .field = FIELD(fault),
        .placeholder = "SPEC",
        .help = "Make something fail, as in reg_mr:nth=3:errno=ENOMEM or "
                "send:nth=100:status=RETRY_EXC_ERR. 'anyrdma inject --help' lists the faults.",
    },
    {
        .name = "profile",
        .kind = AR_OPTION_TEXT,
        .field = FIELD(profile),
        .placeholder = "NAME|FILE",
        .help = "Report and enforce the limits of another adapter: connectx-3, connectx-5, e810, "
                "qedr, or a file with the output of 'ibv_devinfo -v'.",
    },
    {
        .name = "capture",
        .kind = AR_OPTION_PATH,
        .field = FIELD(capture),
        .placeholder = "FILE",
        .help = "Append the traffic, also that within this host, to a pcap file as RoCEv2 packets.",
    },
    {
        .name = "counters-file",
        .kind = AR_OPTION_PATH,
        .field = FIELD(counters_file),
        .placeholder = "FILE",
        .help = "Each process that opened the device appends its counters to FILE when it exits, "
                "as one line of JSON.",
    },
};
const size_t ar_option_count = ar_countof(ar_option_table);

static const char *const flag_words[] = {"0", "1", "off", "on", "no", "yes", "false", "true", NULL};

struct ar_option_text ar_option_variable(const struct ar_option *option)
{
    struct ar_option_text name;

    snprintf(name.text, sizeof(name.text), "ANYRDMA_%s", option->name);
    /* Not toupper(), which follows the host program's locale. */
    for (char *letter = name.text; *letter; letter++) {
        if (*letter == '-')
            *letter = '_';
        else if (*letter >= 'a' && *letter <= 'z')
            *letter = (char)(*letter - 'a' + 'A');
    }
    return name;
}

struct ar_option_text ar_option_accepted(const struct ar_option *option)
{
    struct ar_option_text list = {"0|1"};
    size_t used = 0;

    if (option->placeholder)
        snprintf(list.text, sizeof(list.text), "%s", option->placeholder);
    for (size_t i = 0; option->choices && option->choices[i] && used < sizeof(list.text); i++)
        used += (size_t)snprintf(list.text + used, sizeof(list.text) - used, "%s%s", i ? "|" : "",
                                 option->choices[i]);
    return list;
}

static int find_word(const char *const *words, const char *word)
{
    for (int i = 0; words[i]; i++)
        if (strcmp(words[i], word) == 0)
            return i;
    return -1;
}

static bool parse_number(const char *text, uint64_t *number)
{
    char *end;

    errno = 0;
    const uint64_t value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || *end || errno)
        return false;
    *number = value;
    return true;
}

bool ar_option_parse(const struct ar_option *option, const char *value, struct ar_options *options)
{
    void *field = (char *)options + option->field;
    int index;

    switch (option->kind) {
    case AR_OPTION_CHOICE:
        index = find_word(option->choices, value);
        if (index >= 0)
            memcpy(field, &index, sizeof(index));
        return index >= 0;
    case AR_OPTION_FLAG:
        index = find_word(flag_words, value);
        if (index >= 0)
            *(bool *)field = index % 2;
        return index >= 0;
    case AR_OPTION_NUMBER:
        return parse_number(value, field);
    default:
        if (option->is_valid && !option->is_valid(value))
            return false;
        if (*value)
            *(const char **)field = value;
        return *value;
    }
}

static struct ar_options in_force;
/* Copies, because servers overwrite their environment to set a process title. */
static char *values[ar_countof(ar_option_table)];
static _Atomic bool unreported[ar_countof(ar_option_table)];
static _Atomic bool any_unreported;

static void read_environment(void)
{
    const int saved_errno = errno;

    for (size_t i = 0; i < ar_option_count; i++) {
        const struct ar_option *option = &ar_option_table[i];
        const char *value = secure_getenv(ar_option_variable(option).text);

        if (option->initial)
            ar_option_parse(option, option->initial, &in_force);
        values[i] = value && *value ? strdup(value) : NULL;
        if (values[i] && !ar_option_parse(option, values[i], &in_force))
            any_unreported = unreported[i] = true;
    }
    if (in_force.link == AR_LINK_WIRE && !in_force.net)
        in_force.net = AR_ALL_INTERFACES;
    errno = saved_errno;
}

/* Apart from the reading, since the log itself asks for the options. */
static void report_invalid(void)
{
    any_unreported = false;
    for (size_t i = 0; i < ar_option_count; i++)
        if (atomic_exchange(&unreported[i], false))
            ar_explain("ignoring %s='%s': expected %s",
                       ar_option_variable(&ar_option_table[i]).text, values[i],
                       ar_option_accepted(&ar_option_table[i]).text);
}

const struct ar_options *ar_options(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_environment);
    if (ar_unlikely(ar_load_relaxed(&any_unreported)))
        report_invalid();
    return &in_force;
}
