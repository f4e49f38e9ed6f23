/* One table of options gives the parsing, the help, the JSON and what the two ends compare. */
#include "perf/options.h"

#include <inttypes.h>
#include <sched.h>
#include <string.h>

#include "cli/arguments.h"
#include "cli/cli.h"

#define MAX_SIZE (UINT64_C(1) << 30)
#define MAX_MS UINT64_C(1000000000)
#define MAX_QPS 65536

#define refuse(...) ar_cli_fail(AR_EXIT_USAGE, __VA_ARGS__)

/* An option's tag. Those without one are not reported. */
enum scope {
    OWN = 1, /* each end has its own */
    SHARED,  /* the ends must agree */
};

static const struct ar_value_type sizes_type, cpus_type;

/* A range of sizes, FIRST:LAST, doubles. One of CPUs, FIRST-LAST, counts up. */
static bool parse_list(const struct ar_option *option, const char *text, void *field)
{
    const bool doubles = option->type == &sizes_type;
    struct ar_perf_list *list = field;

    list->count = 0;
    do {
        uint64_t first;
        bool is_valid = ar_scan_number(&text, &first);
        uint64_t last = first;

        if (is_valid && *text == (doubles ? ':' : '-')) {
            text++;
            is_valid = ar_scan_number(&text, &last);
        }
        if (!is_valid || last < first || last > option->most)
            return false;
        for (; first <= last; first += doubles && first ? first : 1) {
            if (list->count == AR_PERF_MAX_LIST)
                refuse("--%s takes at most %d values", option->name, AR_PERF_MAX_LIST);
            list->items[list->count++] = first;
        }
    } while (*text++ == ',');
    return text[-1] == '\0';
}

static const struct ar_value_type sizes_type = {parse_list, NULL, "a list of sizes", 1},
                                  cpus_type = {parse_list, NULL, "a list of CPUs", 1};

#define FIELD(name) offsetof(struct ar_perf_options, name)

/* An option stands before those whose defaults follow from it, so that a mismatch names it. */
static const struct ar_option table[] = {
    {"listen", &ar_flag_type, FIELD(listen), .help = "Be the server for one client."},
    {"bind", &ar_text_type, FIELD(bind), "ADDRESS", .help = "Listen only there."},
    {"port", &ar_count_type, FIELD(tcp_port), "N", NULL, 0, 65535, 'p',
     .help = "TCP port; 0 picks a free one. Default: 18600."},
    {"device", &ar_text_type, FIELD(device), "NAME", .letter = 'd',
     .help = "Default: the first active device. Those of anyrdma come first."},
    {"device-port", &ar_count_type, FIELD(device_port), "N", NULL, 1, 255, 'i',
     .help = "The device's port. Default: the first active one."},
    {"gid-index", &ar_count_type, FIELD(gid_index), "N", NULL, 0, 255, 'x',
     .help = "Default: that of the socket's address."},
    {"mtu", &ar_size_type, FIELD(mtu), "BYTES", NULL, 256, 4096, 'm', OWN,
     .help = "Upper bound on the path MTU."},
    {"transport", &ar_choice_type, FIELD(transport), "rc|uc|ud", "rc", .letter = 'c', SHARED,
     .help = "Type of the QPs."},
    {"size", &sizes_type, FIELD(sizes), "LIST", NULL, 0, MAX_SIZE, 's', SHARED,
     .help = "Such as 8,4K or 1:1M, which doubles. Default: 8; for bandwidth, 64K."},
    {"all", &ar_flag_type, FIELD(all_sizes), .letter = 'a',
     .help = "Sizes 1:8M; on UD, up to the MTU."},
    {"iterations", &ar_count_type, FIELD(iterations), "N", NULL, 1, UINT64_C(1) << 48, 'n', SHARED,
     .help = "Messages for each thread, in place of a time."},
    {"duration", &ar_duration_type, FIELD(duration_ms), "SECONDS", NULL, 1, MAX_MS, 'D', SHARED,
     .help = "For each size. Default: 1; in a sweep, 0.25."},
    {"warmup", &ar_duration_type, FIELD(warmup_ms), "SECONDS", "0.1", 0, MAX_MS, .tag = SHARED,
     .help = "Untimed traffic before each size."},
    {"timeout", &ar_duration_type, FIELD(timeout_ms), "SECONDS", "30", 1, MAX_MS,
     .help = "Give up after so long without progress."},
    {"atomic", &ar_choice_type, FIELD(compare_swap), "fetch-add|compare-swap", "fetch-add",
     .tag = SHARED, .help = "The operation of the atomic tests."},
    {"target", &ar_choice_type, FIELD(polling_target), "passive|polling", "passive", .tag = SHARED,
     .help = "What the target of one-sided requests does."},
    {"verify", &ar_flag_type, FIELD(verify), .tag = SHARED, .help = "Check the data."},
    {"threads", &ar_count_type, FIELD(threads), "N", "1", 1, 256, .tag = SHARED,
     .help = "Each has its own queues."},
    {"qps", &ar_count_type, FIELD(qps), "N", "1", 1, MAX_QPS, 'q', SHARED,
     .help = "For each thread, used in turn."},
    {"depth", &ar_count_type, FIELD(depth), "N", NULL, 1, 65536, 't', SHARED,
     .help = "Of each send queue. Default: 16; for bandwidth, 128."},
    {"receives", &ar_count_type, FIELD(receives), "N", NULL, 2, 65536, 'r', OWN,
     .help = "Posted to each QP or the SRQ. Default: 4 times the depth."},
    {"signal-every", &ar_count_type, FIELD(signal_every), "N", NULL, 1, 65536, .tag = OWN,
     .help = "Requests for each completion. Default: a quarter of the depth."},
    {"inline", &ar_size_type, FIELD(inline_size), "BYTES", NULL, 0, 65536, 'I', OWN,
     .help = "The largest inline message. Default: what the device grants."},
    {"srq", &ar_flag_type, FIELD(srq), .tag = OWN,
     .help = "Receive through a shared receive queue."},
    {"events", &ar_flag_type, FIELD(events), .letter = 'e', OWN,
     .help = "Sleep until a completion comes."},
    {"poll", &ar_choice_type, FIELD(extended_poll), "classic|extended", "classic", .tag = OWN,
     .help = "ibv_poll_cq or ibv_start_poll."},
    {"post", &ar_choice_type, FIELD(extended_post), "classic|extended", "classic", .tag = OWN,
     .help = "ibv_post_send or ibv_wr_*."},
    {"no_lock", &ar_flag_type, FIELD(no_lock), .tag = OWN,
     .help = "Queues under a thread domain; also --no-lock."},
    {"memory", &ar_choice_type, FIELD(private_memory), "shared|private", "shared", .tag = OWN,
     .help = "Buffers in a memfd, or in anonymous memory."},
    {"registered", &ar_flag_type, FIELD(registered), .tag = OWN,
     .help = "Lend the channel registered memory."},
    {"cpu", &cpus_type, FIELD(cpus), "LIST", NULL, 0, CPU_SETSIZE - 1, .tag = OWN,
     .help = "Pin the threads in order, such as 0,2-3."},
    {"histogram", &ar_flag_type, FIELD(histogram),
     .help = "Draw latency histograms also in a sweep."},
    {"json", &ar_flag_type, FIELD(json), .help = "Print one JSON object."},
    {0},
};

/* Two for each enum ar_perf_operation. */
static const char tests[] = "send-lat|send-bw|write-lat|write-bw|read-lat|read-bw|"
                            "atomic-lat|atomic-bw|channel-lat|channel-bw";

static const char usage[] =
    "Usage: anyrdma perf TEST [OPTION...]            both ends, on this host\n"
    "       anyrdma perf TEST [OPTION...] --listen   the server\n"
    "       anyrdma perf TEST [OPTION...] HOST       the client\n"
    "\n"
    "Measure latency or bandwidth on any verbs device. The options of 'anyrdma run'\n"
    "apply through their ANYRDMA_* variables.\n"
    "\n"
    "Tests: send-lat  write-lat  read-lat  atomic-lat  channel-lat\n"
    "       send-bw   write-bw   read-bw   atomic-bw   channel-bw\n";

static void choose_test(const char *word, struct ar_perf_options *options)
{
    if (!word)
        refuse("no test given; expected %s", tests);

    const int index = ar_word_index(tests, word);
    if (index < 0)
        refuse("unknown test '%s'; expected %s", word, tests);
    snprintf(options->test, sizeof(options->test), "%.15s",
             ar_word_at(tests, (unsigned int)index).text);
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
    for (const struct ar_option *row = table; row->name; row++)
        if (row->most && row->type->parse != parse_list)
            *(uint64_t *)((char *)options + row->field) = AR_PERF_AUTO;
    ar_option_set_defaults(table, options);

    char **operands = ar_arguments_read(&(struct ar_syntax){usage, table, .max_operands = 2}, argc,
                                        argv, options);
    choose_test(operands[0], options);
    options->host = operands[1];
    settle(&options->tcp_port, options->listen || options->host ? 18600 : 0);
    check_combinations(options);
    settle_defaults(options);
}

static json_t *to_json(const struct ar_option *row, const void *field)
{
    if (row->type == &ar_flag_type)
        return json_boolean(*(const bool *)field);
    if (row->type == &ar_choice_type)
        return json_string(ar_word_at(row->placeholder, *(const unsigned int *)field).text);
    if (row->type->parse == parse_list) {
        const struct ar_perf_list *list = field;
        json_t *array = json_array();

        for (size_t i = 0; i < list->count; i++)
            json_array_append_new(array, json_integer((json_int_t)list->items[i]));
        return array;
    }

    const uint64_t number = *(const uint64_t *)field;

    if (number == AR_PERF_AUTO)
        return json_null();
    return row->type == &ar_duration_type ? json_real((double)number / 1000)
                                          : json_integer((json_int_t)number);
}

json_t *ar_perf_options_to_json(const struct ar_perf_options *options, bool only_shared)
{
    json_t *object = json_object();

    for (const struct ar_option *row = table; row->name; row++) {
        if (row->tag >= (only_shared ? SHARED : OWN))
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
