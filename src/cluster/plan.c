#include "cluster/plan.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "cli/cli.h"
#include "cli/environment.h"
#include "cli/run.h"
#include "cli/seed.h"
#include "cli/validate.h"
#include "cluster/host.h"
#include "cluster/selection.h"
#include "probe/device_list.h"

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum {
    LONGEST_NAME = 56, /* with "-rail15" it is still a label that resolves */
    SPARE_DESCRIPTORS = 40,
};

static const char usage[] =
    "Usage: anyrdma cluster run [OPTION...] -- COMMAND [ARGUMENT...]\n"
    "\n"
    "Make hosts with names, addresses and RDMA devices of their own, run COMMAND on the\n"
    "first, and return its status. All else that runs in the cluster then ends. Inside\n"
    "it, 'ssh HOST COMMAND' works, and nothing reaches the real network. The options of\n"
    "'anyrdma run' apply to every host.\n";

struct settings {
    struct ar_options run; /* first, for the offsets of its table */
    const char *hosts;
    uint64_t rails;
    uint64_t bits_per_second;
    uint64_t latency_ns;
};

/* In bits, and with decimal prefixes, as links are sold. A capital B would mean bytes. */
static bool parse_rate(const struct ar_option *option, const char *text, void *field)
{
    static const long double prefixes[] = {1e6L, 1e9L, 1e12L};
    long double amount;

    text += strspn(text, " ");
    if (!ar_scan_fraction(&text, &amount) || !*text)
        return false;

    const int prefix = ar_word_index("M|G|T", (char[]){*text++, '\0'});
    if (prefix < 0 || (*text == 'B' && ar_word_index("bit|bit/s", text) < 0) ||
        (*text && ar_word_index("b|b/s|bps|bit|bit/s|bits", text) < 0))
        return false;
    amount *= prefixes[prefix];
    if (amount < option->least || amount > option->most)
        return false;
    *(uint64_t *)field = (uint64_t)(amount + 0.5L);
    return true;
}

static bool parse_latency(const struct ar_option *option, const char *text, void *field)
{
    uint64_t *latency_ns = field;

    return ar_parse_time(text, strcmp(text, "0") == 0, latency_ns) && *latency_ns <= option->most;
}

static const struct ar_value_type rate_type = {
    .parse = parse_rate, .expected = "bits per second such as 100G or 500M, from 1M to 10T"};
static const struct ar_value_type latency_type = {
    .parse = parse_latency, .expected = "a time such as 5us or 2ms, up to 10s"};

#define FIELD(member) offsetof(struct settings, member)

static const struct ar_option own_options[] = {
    {"hosts", &ar_text_type, FIELD(hosts), "N|NAME,NAME...", "2",
     .help = "Make node1 to nodeN, or hosts of these names. There can be 254."},
    {"rails", &ar_count_type, FIELD(rails), "N", .least = 1, .most = AR_FABRIC_RAILS,
     .help = "Give each host N devices, each on a network of its own. Without this there is a rail "
             "for each device that the other options offer."},
    {"rate", &rate_type, FIELD(bits_per_second), "RATE", .least = 1000000, .most = 10000000000000,
     .help =
         "Limit each port to this many bits per second of RDMA in each direction, such as 100G."},
    {"latency", &latency_type, FIELD(latency_ns), "TIME", .most = 10 * AR_SECOND,
     .help = "Delay RDMA between hosts by this much each way, such as 5us."},
};

static bool is_for_one_host_only(const struct ar_option *option)
{
    return ar_word_index("net|proxy|fabric", option->name) >= 0;
}

static char **read_options(int argc, char **argv, struct settings *settings)
{
    size_t count = 0;

    while (ar_option_table[count].name)
        count++;

    struct ar_option options[ar_countof(own_options) + count + 1];
    struct ar_option *next = mempcpy(options, own_options, sizeof(own_options));
    for (const struct ar_option *option = ar_option_table; option->name; option++) {
        if (is_for_one_host_only(option))
            unsetenv(ar_option_variable(option).text);
        else
            *next++ = *option;
    }
    *next = (struct ar_option){0};
    ar_option_set_defaults(options, settings);
    return ar_cli_read_run_options(
        (struct ar_syntax){usage, options, .own_options = ar_countof(own_options)}, argc, argv,
        settings);
}

static void add_host(struct ar_cluster_plan *plan, const char *name)
{
    const size_t length = strlen(name);

    if (plan->host_count == AR_FABRIC_HOSTS)
        ar_cli_fail(AR_EXIT_USAGE, "a cluster can have at most %d hosts", AR_FABRIC_HOSTS);
    if (length > LONGEST_NAME || !strchr(LETTERS, *name) ||
        strspn(name, LETTERS DIGITS "-_.") < length || strcasecmp(name, "localhost") == 0)
        ar_cli_fail(AR_EXIT_USAGE,
                    "'%s' cannot name a host; expected a number of hosts, or names that start with "
                    "a letter and have at most %d letters, digits, '-', '_' and '.'",
                    name, LONGEST_NAME);
    if (fnmatch("*-rail[0-9]*", name, FNM_CASEFOLD) == 0)
        ar_cli_fail(AR_EXIT_USAGE, "'%s' cannot name a host: such names are for its rails", name);
    for (uint32_t host = 1; host <= plan->host_count; host++)
        if (strcasecmp(plan->names[host].text, name) == 0)
            ar_cli_fail(AR_EXIT_USAGE, "--hosts names %s twice", name);
    memcpy(plan->names[++plan->host_count].text, name, length + 1);
}

static void name_hosts(struct ar_cluster_plan *plan, const char *list)
{
    const char *rest = list;
    struct ar_phrase name;
    uint64_t count;

    if (ar_scan_number(&rest, &count) && !*rest) {
        for (uint64_t number = 1; number <= count; number++) {
            snprintf(name.text, sizeof(name.text), "node%" PRIu64, number);
            add_host(plan, name.text);
        }
    } else {
        while (ar_take_host_name(&list, &name))
            add_host(plan, name.text);
    }
    if (!plan->host_count)
        ar_cli_fail(AR_EXIT_USAGE, "a cluster needs at least one host");
}

static uint32_t count_devices(void)
{
    struct ar_options options = *ar_options();
    struct ar_device_list devices;

    options.fabric = AR_CLUSTER_FOLDER;
    if (!ar_device_list_make(&options, &devices))
        ar_cli_fail(AR_EXIT_USAGE, "%s", devices.problem);
    return devices.count;
}

/* `path` need not exist yet, if its folder does. */
static void refuse_if_hidden(const char *what, const char *path)
{
    char *copy = ar_cli_format("%s", path ?: "/");
    char *real = realpath(copy, NULL) ?: realpath(dirname(copy), NULL);

    if (real && strncmp(real, "/dev/shm", strlen("/dev/shm")) == 0 &&
        strchr("/", real[strlen("/dev/shm")]))
        ar_cli_fail(AR_EXIT_USAGE,
                    "%s is in /dev/shm, which no host can see, since each has its own; move it "
                    "elsewhere",
                    what);
    free(real);
    free(copy);
}

static void check_paths(const struct ar_cluster_plan *plan)
{
    const struct ar_options *options = ar_options();
    const char *temporary = getenv("TMPDIR");

    refuse_if_hidden("anyrdma", plan->anyrdma);
    refuse_if_hidden("the working folder", ".");
    refuse_if_hidden("the command", *plan->command);
    refuse_if_hidden("the log file", options->log_file);
    refuse_if_hidden("the capture file", options->capture);
    refuse_if_hidden("the counters file", options->counters_file);
    if (temporary && strcmp(temporary, "/dev/shm") != 0)
        refuse_if_hidden("TMPDIR", temporary);
}

static void check_descriptors(const struct ar_cluster_plan *plan)
{
    const rlim_t needed = (rlim_t)plan->host_count * AR_NS_COUNT + SPARE_DESCRIPTORS;
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_max < needed)
        ar_cli_fail(EXIT_FAILURE, "%u hosts need %ju descriptors, but `ulimit -Hn` is %ju",
                    plan->host_count, (uintmax_t)needed, (uintmax_t)files.rlim_max);
}

void ar_cluster_plan_read(struct ar_cluster_plan *plan, int argc, char **argv)
{
    struct settings settings = {0};

    plan->command = read_options(argc, argv, &settings);
    if (!*plan->command)
        ar_cli_fail(AR_EXIT_USAGE, "no command given; try 'anyrdma cluster run --hosts 3 -- bash'");
    name_hosts(plan, settings.hosts);
    if (settings.rails && settings.run.devices && settings.rails != settings.run.devices)
        ar_cli_fail(AR_EXIT_USAGE, "--rails and --devices differ, but each rail has one device");
    if (settings.rails)
        ar_environment_take("ANYRDMA_DEVICES", ar_cli_format("%" PRIu64, settings.rails));
    check_paths(plan);
    check_descriptors(plan);
    ar_validate_options();
    ar_seed_settle("cluster run", argv + 1, plan->command);
    plan->rail_count = count_devices();
    if (plan->host_count * plan->rail_count > AR_CLUSTER_PORTS)
        ar_cli_fail(AR_EXIT_USAGE, "%u hosts on %u rails are %u ports, and a cluster can have %d",
                    plan->host_count, plan->rail_count, plan->host_count * plan->rail_count,
                    AR_CLUSTER_PORTS);
    plan->bits_per_second = settings.bits_per_second;
    plan->latency_ns = settings.latency_ns;
    ar_environment_take("ANYRDMA_FABRIC", ar_cli_format(AR_CLUSTER_FOLDER));
    ar_environment_take("PATH", ar_cli_format(AR_CLUSTER_FOLDER "/bin:%s",
                                              getenv("PATH") ?: "/usr/local/bin:/usr/bin:/bin"));
}
