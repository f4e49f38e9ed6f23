/* One table of options, from which parsing, help, JSON and the two ends' agreement follow. */
#include "perf/options.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

#define MAX_SIZE (UINT64_C(1) << 30)
#define MAX_MS UINT64_C(1000000000)
#define MAX_QPS 65536

#define refuse(...) ar_cli_fail(AR_EXIT_USAGE, __VA_ARGS__)

enum kind {
    FLAG,
    TEXT,
    NUMBER,
    SECONDS,
    CHOICE, /* `value` has the words, joined by | */
    SIZES,
    CPUS,
};

enum scope {
    UNREPORTED,
    OWN,    /* each end has its own */
    SHARED, /* the ends must agree */
};

struct row {
    const char *name;
    char letter;
    enum kind kind;
    enum scope scope;
    size_t field;
    const char *value;
    uint64_t least;
    uint64_t most;
    const char *help;
};

#define FIELD(name) offsetof(struct ar_perf_options, name)

/* An option stands before those whose defaults follow from it, so that a mismatch names it. */
static const struct row table[] = {
    {"listen", 0, FLAG, UNREPORTED, FIELD(listen), NULL, 0, 0, "Be the server for one client"},
    {"bind", 0, TEXT, UNREPORTED, FIELD(bind), "ADDRESS", 0, 0, "Listen only there"},
    {"port", 'p', NUMBER, UNREPORTED, FIELD(tcp_port), "N", 0, 65535,
     "TCP port; 0 picks a free one (18600)"},
    {"device", 'd', TEXT, UNREPORTED, FIELD(device), "NAME", 0, 0,
     "Device (anyrdma0; with a peer, the first active)"},
    {"device-port", 'i', NUMBER, UNREPORTED, FIELD(device_port), "N", 1, 255,
     "Its port (the first active)"},
    {"gid-index", 'x', NUMBER, UNREPORTED, FIELD(gid_index), "N", 0, 255,
     "GID (that of the socket's address)"},
    {"mtu", 'm', NUMBER, OWN, FIELD(mtu), "BYTES", 256, 4096, "Upper bound on the path MTU"},
    {"transport", 'c', CHOICE, SHARED, FIELD(transport), "rc|uc|ud", 0, 0, "Type of the QPs"},
    {"size", 's', SIZES, SHARED, FIELD(sizes), "LIST", 0, MAX_SIZE,
     "Such as 8,4K or 1:1M, which doubles (8; bw: 64K)"},
    {"all", 'a', FLAG, UNREPORTED, FIELD(all_sizes), NULL, 0, 0,
     "Sizes 1:8M; on UD, up to the MTU"},
    {"iterations", 'n', NUMBER, SHARED, FIELD(iterations), "N", 1, UINT64_C(1) << 48,
     "Messages for each thread, in place of a time"},
    {"duration", 'D', SECONDS, SHARED, FIELD(duration_ms), "SECONDS", 1, MAX_MS,
     "For each size (1; 0.25 in a sweep)"},
    {"warmup", 0, SECONDS, SHARED, FIELD(warmup_ms), "SECONDS", 0, MAX_MS,
     "Untimed traffic before each size (0.1)"},
    {"timeout", 0, SECONDS, UNREPORTED, FIELD(timeout_ms), "SECONDS", 1, MAX_MS,
     "Give up after so long without progress (30)"},
    {"atomic", 0, CHOICE, SHARED, FIELD(compare_swap), "fetch-add|compare-swap", 0, 0, ""},
    {"target", 0, CHOICE, SHARED, FIELD(polling_target), "passive|polling", 0, 0,
     "What the target of one-sided requests does"},
    {"verify", 0, FLAG, SHARED, FIELD(verify), NULL, 0, 0, "Check the data"},
    {"threads", 0, NUMBER, SHARED, FIELD(threads), "N", 1, 256, "Each has its own queues (1)"},
    {"qps", 'q', NUMBER, SHARED, FIELD(qps), "N", 1, MAX_QPS, "For each thread, used in turn (1)"},
    {"depth", 't', NUMBER, SHARED, FIELD(depth), "N", 1, 65536, "Of each send queue (16; bw: 128)"},
    {"receives", 'r', NUMBER, OWN, FIELD(receives), "N", 2, 65536,
     "Posted to each QP or the SRQ (4 x depth)"},
    {"signal-every", 0, NUMBER, OWN, FIELD(signal_every), "N", 1, 65536,
     "Requests for each completion (depth / 4)"},
    {"inline", 'I', NUMBER, OWN, FIELD(inline_size), "BYTES", 0, 65536,
     "The largest inline message (up to 128)"},
    {"srq", 0, FLAG, OWN, FIELD(srq), NULL, 0, 0, "Receive through a shared receive queue"},
    {"events", 'e', FLAG, OWN, FIELD(events), NULL, 0, 0, "Sleep until a completion comes"},
    {"poll", 0, CHOICE, OWN, FIELD(extended_poll), "classic|extended", 0, 0,
     "ibv_poll_cq or ibv_start_poll"},
    {"post", 0, CHOICE, OWN, FIELD(extended_post), "classic|extended", 0, 0,
     "ibv_post_send or ibv_wr_*"},
    {"no_lock", 0, FLAG, OWN, FIELD(no_lock), NULL, 0, 0,
     "Queues under a thread domain; also --no-lock"},
    {"memory", 0, CHOICE, OWN, FIELD(private_memory), "shared|private", 0, 0,
     "Buffers in a memfd, or in anonymous memory"},
    {"registered", 0, FLAG, OWN, FIELD(registered), NULL, 0, 0,
     "Lend the channel registered memory"},
    {"cpu", 0, CPUS, OWN, FIELD(cpus), "LIST", 0, CPU_SETSIZE - 1,
     "Pin the threads in order, such as 0,2-3"},
    {"histogram", 0, FLAG, UNREPORTED, FIELD(histogram), NULL, 0, 0,
     "Draw latency histograms also in a sweep"},
    {"json", 0, FLAG, UNREPORTED, FIELD(json), NULL, 0, 0, "Print one JSON object"},
};

/* Two for each enum ar_perf_operation. */
static const char tests[] = "send-lat|send-bw|write-lat|write-bw|read-lat|read-bw|"
                            "atomic-lat|atomic-bw|channel-lat|channel-bw";

static _Noreturn void show_help(void)
{
    puts("Usage: anyrdma perf TEST [OPTION...]            both ends, on this host\n"
         "       anyrdma perf TEST [OPTION...] --listen   the server\n"
         "       anyrdma perf TEST [OPTION...] HOST       the client\n"
         "\n"
         "Measure latency or bandwidth on any verbs device.\n"
         "\n"
         "Tests: send-lat  write-lat  read-lat  atomic-lat  channel-lat\n"
         "       send-bw   write-bw   read-bw   atomic-bw   channel-bw\n"
         "\n"
         "Options (defaults are in parentheses, or the first choice):");
    for (const struct row *row = table; row < table + ar_countof(table); row++) {
        int width = row->letter ? printf("  -%c, ", row->letter) : printf("      ");

        width += printf("--%s%s%s", row->name, row->value ? " " : "", row->value ? row->value : "");
        printf("%*s%s\n", *row->help && width < 31 ? 31 - width : 0, "", row->help);
    }
    puts("  -h, --help                   Show this text\n"
         "\n"
         "The options of 'anyrdma run' apply through their ANYRDMA_* variables.");
    exit(ar_cli_finish_output());
}

/* The index of `word` among words that are joined by |, or -1. */
static int find_word(const char *words, const char *word)
{
    for (int index = 0; *words; index++) {
        const size_t length = strcspn(words, "|");

        if (strlen(word) == length && !strncmp(words, word, length))
            return index;
        words += length + (words[length] != '\0');
    }
    return -1;
}

static json_t *word_at(const char *words, uint64_t index)
{
    while (index--)
        words += strcspn(words, "|") + 1;
    return json_stringn(words, strcspn(words, "|"));
}

/* Reads a number, which K, M or G may scale by powers of 1,024, and moves past it. */
static bool scan_number(const struct row *row, const char **text, uint64_t *number)
{
    static const char scales[] = "KMG";
    char *end;

    if (!isdigit((unsigned char)**text))
        return false;
    errno = 0;
    *number = strtoull(*text, &end, 10);

    const char *scale = *end ? strchr(scales, toupper((unsigned char)*end)) : NULL;
    const unsigned int shift = scale ? 10 * (unsigned int)(scale - scales + 1) : 0;

    *text = end + (scale != NULL);
    if (errno || *number > row->most >> shift)
        return false;
    *number <<= shift;
    return *number >= row->least;
}

static bool parse_list(const struct row *row, const char *text, struct ar_perf_list *list)
{
    list->count = 0;
    do {
        uint64_t first;

        if (!scan_number(row, &text, &first))
            return false;

        uint64_t last = first;

        if (*text == (row->kind == SIZES ? ':' : '-')) {
            text++;
            if (!scan_number(row, &text, &last) || last < first)
                return false;
        }
        for (; first <= last; first += row->kind == SIZES && first ? first : 1) {
            if (list->count == AR_PERF_MAX_LIST)
                refuse("--%s takes at most %d values", row->name, AR_PERF_MAX_LIST);
            list->items[list->count++] = first;
        }
    } while (*text++ == ',');
    return text[-1] == '\0';
}

static bool parse_seconds(const struct row *row, const char *text, uint64_t *milliseconds)
{
    char *end;
    const double value = strtod(text, &end) * 1000;

    if (end == text || *end || !(value >= (double)row->least && value <= (double)row->most))
        return false;
    *milliseconds = (uint64_t)(value * (1 + 1e-12));
    return true;
}

static void set_option(const struct row *row, const char *value, struct ar_perf_options *options)
{
    void *field = (char *)options + row->field;
    const char *rest = value;

    if (row->kind == TEXT) {
        *(const char **)field = value;
    } else if (row->kind == CHOICE) {
        if (find_word(row->value, value) < 0)
            refuse("invalid value '%s' for --%s; expected %s", value, row->name, row->value);
        *(uint64_t *)field = (uint64_t)find_word(row->value, value);
    } else if (row->kind == SECONDS) {
        if (!parse_seconds(row, value, field))
            refuse("invalid value '%s' for --%s; expected seconds from %g to %.0f", value,
                   row->name, (double)row->least / 1000, (double)row->most / 1000);
    } else if (row->kind == NUMBER ? !scan_number(row, &rest, field) || *rest
                                   : !parse_list(row, value, field)) {
        refuse("invalid value '%s' for --%s; expected %s from %" PRIu64 " to %" PRIu64, value,
               row->name, row->kind == NUMBER ? "a number" : "a list of numbers", row->least,
               row->most);
    }
}

/* Dashes and underscores inside a name are alike. */
static bool is_named(const struct row *row, const char *name, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (name[i] != row->name[i] &&
            !(row->name[i] && strchr("-_", name[i]) && strchr("-_", row->name[i])))
            return false;
    }
    return !row->name[length];
}

/* Handles the option at argv[*at], and moves past its value. */
static void parse_option(char **argv, int *at, struct ar_perf_options *options)
{
    const char *word = argv[*at];
    const bool is_long = word[1] == '-';
    const size_t length = is_long ? strcspn(word, "=") : strnlen(word, 2);
    const struct row *row = table;

    if (!strcmp(word, "--help") || !strcmp(word, "-h"))
        show_help();
    while (is_long ? !is_named(row, word + 2, length - 2) : !word[1] || row->letter != word[1]) {
        if (++row == table + ar_countof(table))
            refuse("unknown option '%.*s'; see 'anyrdma perf --help'", (int)length, word);
    }

    const char *value = word[length] ? word + length + is_long : NULL;

    if (row->kind == FLAG) {
        if (value)
            refuse("--%s takes no value", row->name);
        *(bool *)((char *)options + row->field) = true;
        return;
    }
    if (!value && !(value = argv[++*at]))
        refuse("--%s needs a value: %s", row->name, row->value);
    set_option(row, value, options);
}

static void parse_word(const char *word, struct ar_perf_options *options)
{
    if (options->host)
        refuse("unexpected argument '%s' after the host '%s'", word, options->host);
    if (options->test) {
        options->host = word;
        return;
    }

    const int index = find_word(tests, word);

    if (index < 0)
        refuse("unknown test '%s'; expected %s", word, tests);
    options->test = word;
    options->operation = (enum ar_perf_operation)(index / 2);
    options->latency = index % 2 == 0;
}

static void settle(uint64_t *field, uint64_t fallback)
{
    if (*field == AR_PERF_AUTO)
        *field = fallback;
}

static void check_combinations(const struct ar_perf_options *o)
{
    const bool channel = o->operation == AR_PERF_CHANNEL;
    const bool two_sided = channel || o->operation == AR_PERF_SEND;
    const bool alone = !o->listen && !o->host;
    const struct {
        bool broken;
        const char *text;
    } rules[] = {
        {o->listen && o->host, "--listen takes no host; use --bind to choose an address"},
        {o->bind && !o->listen, "--bind needs --listen"},
        {o->host && !o->tcp_port, "a client needs the server's --port, not 0"},
        {o->all_sizes && o->sizes.count, "--all and --size exclude each other"},
        {o->iterations != AR_PERF_AUTO && o->duration_ms != AR_PERF_AUTO,
         "--iterations and --duration exclude each other"},
        {o->mtu != AR_PERF_AUTO && o->mtu & (o->mtu - 1), "--mtu must be a power of two"},
        {o->transport == AR_PERF_UD && o->operation != AR_PERF_SEND, "UD carries only sends"},
        {o->transport == AR_PERF_UC && o->operation > AR_PERF_WRITE,
         "UC carries only sends and writes"},
        {o->operation == AR_PERF_ATOMIC && o->all_sizes, "atomics are always of 8 bytes"},
        {o->compare_swap && o->operation != AR_PERF_ATOMIC, "--atomic is for the atomic tests"},
        {o->polling_target && two_sided, "--target is for writes, reads and atomics"},
        {o->srq && o->operation != AR_PERF_SEND, "--srq is for the send tests"},
        {o->events && o->operation == AR_PERF_WRITE && o->latency,
         "write-lat watches memory, so there are no --events to wait for"},
        {o->registered && !channel, "--registered is for the channel tests"},
        {channel &&
             (o->qps > 1 || o->extended_poll || o->extended_post ||
              (o->depth & o->receives & o->signal_every & o->inline_size & o->mtu) != AR_PERF_AUTO),
         "a channel manages its own queues: --qps, --depth, --receives, --signal-every, --inline, "
         "--mtu, --poll and --post do not apply"},
        {o->qps * o->threads > MAX_QPS, "--qps times --threads may be at most 65536"},
        {o->cpus.count && o->cpus.count != o->threads * (alone ? 2 : 1),
         alone ? "--cpu needs one CPU for each thread of the client, and then of the server"
               : "--cpu needs one CPU for each thread"},
    };

    for (size_t i = 0; i < ar_countof(rules); i++) {
        if (rules[i].broken)
            refuse("%s", rules[i].text);
    }
}

static void settle_sizes(struct ar_perf_options *options)
{
    struct ar_perf_list *sizes = &options->sizes;
    const bool atomic = options->operation == AR_PERF_ATOMIC;

    for (uint64_t size = 1; options->all_sizes && size <= 8 << 20; size *= 2)
        sizes->items[sizes->count++] = size;
    if (!sizes->count && (options->latency || atomic))
        sizes->items[sizes->count++] = 8;
    if (!sizes->count)
        sizes->items[sizes->count++] = options->transport == AR_PERF_UD ? 1024 : 65536;
    for (size_t i = 0; i < sizes->count; i++) {
        if (atomic && sizes->items[i] != 8)
            refuse("atomics are always of 8 bytes");
        if (!sizes->items[i] &&
            (options->registered || (options->operation == AR_PERF_WRITE && options->latency)))
            refuse("write-lat and --registered need a --size of at least 1");
    }
}

static void settle_defaults(struct ar_perf_options *options)
{
    settle_sizes(options);
    if (options->iterations == AR_PERF_AUTO)
        settle(&options->duration_ms, options->sizes.count > 1 ? 250 : 1000);
    settle(&options->warmup_ms, 100);
    settle(&options->timeout_ms, 30000);
    if (options->operation == AR_PERF_CHANNEL)
        return;
    /* To be verified, each request under way needs memory of its own. */
    settle(&options->depth, options->latency || options->verify ? 16 : 128);
    settle(&options->receives, ar_min(4 * options->depth, 65536));
    settle(&options->signal_every, ar_max(options->depth / 4, 1));
    if (options->signal_every > options->depth)
        refuse("--signal-every may be at most the --depth, %" PRIu64, options->depth);
}

void ar_perf_parse(int argc, char **argv, struct ar_perf_options *options)
{
    memset(options, 0, sizeof(*options));
    for (const struct row *row = table; row < table + ar_countof(table); row++) {
        if (row->kind == NUMBER || row->kind == SECONDS)
            *(uint64_t *)((char *)options + row->field) = AR_PERF_AUTO;
    }
    for (int at = 1; at < argc; at++) {
        if (argv[at][0] == '-')
            parse_option(argv, &at, options);
        else
            parse_word(argv[at], options);
    }
    if (!options->test)
        refuse("no test given; expected %s", tests);
    settle(&options->tcp_port, options->listen || options->host ? 18600 : 0);
    settle(&options->threads, 1);
    settle(&options->qps, 1);
    check_combinations(options);
    settle_defaults(options);
}

static json_t *to_json(const struct row *row, const void *field)
{
    if (row->kind == FLAG)
        return json_boolean(*(const bool *)field);
    if (row->kind == SIZES || row->kind == CPUS) {
        const struct ar_perf_list *list = field;
        json_t *array = json_array();

        for (size_t i = 0; i < list->count; i++)
            json_array_append_new(array, json_integer((json_int_t)list->items[i]));
        return array;
    }

    const uint64_t number = *(const uint64_t *)field;

    if (number == AR_PERF_AUTO)
        return json_null();
    if (row->kind == CHOICE)
        return word_at(row->value, number);
    return row->kind == SECONDS ? json_real((double)number / 1000)
                                : json_integer((json_int_t)number);
}

json_t *ar_perf_options_to_json(const struct ar_perf_options *options, bool only_shared)
{
    json_t *object = json_object();

    for (const struct row *row = table; row < table + ar_countof(table); row++) {
        if (row->scope >= (only_shared ? SHARED : OWN))
            json_object_set_new(object, row->name,
                                to_json(row, (const char *)options + row->field));
    }
    return object;
}

uint64_t ar_perf_largest_size(const struct ar_perf_options *options)
{
    uint64_t largest = 0;

    for (size_t i = 0; i < options->sizes.count; i++)
        largest = ar_max(largest, options->sizes.items[i]);
    /* No MTU is larger, and the client leaves out or refuses what does not fit. */
    return options->transport == AR_PERF_UD ? ar_min(largest, 4096) : largest;
}
