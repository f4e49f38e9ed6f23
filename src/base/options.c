#include "base/options.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/affinity.h"

static bool parse_affinity(const struct ar_option *option, const char *text, void *field)
{
    struct ar_affinity affinity;

    return ar_affinity_parse(text, &affinity) && ar_text_type.parse(option, text, field);
}

static const struct ar_value_type affinity_type = {.parse = parse_affinity};

static bool parse_seed(const struct ar_option *option, const char *text, void *field)
{
    struct ar_chaos_choice choice = {.is_on = ar_word_index("off", text) != 0};

    (void)option;
    choice.has_seed = choice.is_on && ar_word_index(AR_ANY_SEED, text) != 0;
    if (choice.has_seed && (!ar_scan_number(&text, &choice.seed) || *text))
        return false;
    *(struct ar_chaos_choice *)field = choice;
    return true;
}

static const struct ar_value_type seed_type = {.parse = parse_seed,
                                               .expected = "a whole number, random or off"};

#define FIELD(member) offsetof(struct ar_options, member)

const struct ar_option ar_option_table[] = {
    {"zerocopy", &ar_choice_type, FIELD(zerocopy), "auto|off|always", "auto",
     .help = "Let peers on this host map registered memory. auto maps memory that is "
             "shared already; always also replaces private pages with shared ones."},
    {"process-vm", &ar_choice_type, FIELD(process_vm), "auto|off|always", "auto",
     .help = "Reach a peer's memory with process_vm_readv and process_vm_writev. auto does so "
             "where it is allowed and faster than the shared ring."},
    {"link-layer", &ar_choice_type, FIELD(link_layer), "ethernet|ib", "ethernet",
     .help = "What the port presents itself as. ib gives it a LID, for programs that need one."},
    {"devices", &ar_count_type, FIELD(devices), "N", .least = 1, .most = AR_MAX_DEVICES,
     .help = "Offer N devices, anyrdma0 to anyrdmaN-1."},
    {"device", &ar_list_type, FIELD(device), "NAME[=IFACE]",
     .help = "Offer a device of this name, with the addresses and the carrier of an interface."},
    {"net", &ar_list_type, FIELD(net), "IFACE", .implied = AR_ALL_INTERFACES,
     .help = "Reach other hosts with RoCEv2 on UDP port 4791, through all interfaces, or with a "
             "device for each that is named. RoCE has no authentication, so the network must be "
             "trusted."},
    {"link", &ar_choice_type, FIELD(link), "auto|wire", "auto",
     .help = "wire sends RoCEv2 packets even to peers on this host, and implies --net."},
    {"proxy", &ar_path_type, FIELD(proxy), "SOCKET",
     .help = "Send all traffic through the 'anyrdma proxy' that listens on SOCKET. The program "
             "then needs no network, and has the addresses of the proxy's host."},
    {"fabric", &ar_path_type, FIELD(fabric), "FOLDER",
     .help = "Reach the containers that share FOLDER as hosts of one network, through shared "
             "memory. Whoever may write in FOLDER may join."},
    {"affinity", &affinity_type, FIELD(affinity), AR_AFFINITY_FORMS, "off",
     .help = "Where the device's own thread runs: anywhere, on one CPU near the interface, on "
             "all of those, or on one of a list such as 0-3,8-11."},
    {"log", &ar_choice_type, FIELD(log_level), AR_LOG_WORDS, "warning",
     .help = "How much the device explains."},
    {"log-file", &ar_path_type, FIELD(log_file), "FILE",
     .help = "Append the explanations to FILE instead of standard error."},
    {"strict", &ar_choice_type, FIELD(strict), "off|warn|fail|all", "off", .implied = "fail",
     .help = "Report what works here by luck and fails on an adapter. With fail, which --strict "
             "alone means, a finding turns exit status 0 into 86. With all, so do objects that "
             "were never destroyed."},
    {"strict-skip", &ar_list_type, FIELD(strict_skip), "CHECK",
     .help = "Leave out a strict check: gid, address, psn, mtu, read-depth, buffer, fence, "
             "unmapped, freed, receive, cq-size, threads, late-listener, late-receive or leak."},
    {"suppressions", &ar_path_type, FIELD(suppressions), "FILE",
     .help = "Pass over the strict findings that a line of FILE matches. A line is CHECK:NAME, "
             "where NAME is a function or a library in the call stack, and * matches anything."},
    {"chaos", &seed_type, FIELD(chaos), "SEED", .implied = AR_ANY_SEED,
     .help = "Do, at random, all that an adapter legally may: read buffers late, poison them, "
             "reorder and delay. A failure is then the program's bug. SEED repeats a run."},
    {"fault", &ar_list_type, FIELD(fault), "SPEC",
     .help = "Make something fail, as in reg_mr:nth=3:errno=ENOMEM or "
             "send:nth=100:status=RETRY_EXC_ERR. 'anyrdma inject --help' lists the faults."},
    {"profile", &ar_text_type, FIELD(profile), "NAME|FILE",
     .help = "Report and enforce the limits of another adapter: connectx-3, connectx-5, "
             "connectx-7, e810, qedr, broadcom, or a file with the output of 'ibv_devinfo -v'."},
    {"imitate", &ar_text_type, FIELD(imitate), "NAME|FILE",
     .help = "Like --profile, and take on the identity of each adapter too: its name, ids, "
             "firmware, link layer, rate and layout of GIDs. 'ulimit -l' then applies."},
    {"capture", &ar_path_type, FIELD(capture), "FILE",
     .help = "Append the traffic, also that within this host, to a pcap file as RoCEv2 packets."},
    {"capture-snaplen", &ar_size_type, FIELD(capture_snaplen), "BYTES", .least = 1, .most = 65535,
     .help = "Capture only the first BYTES of each packet, counted from its IP header."},
    {"capture-limit", &ar_size_type, FIELD(capture_limit), "BYTES", .least = 4096,
     .most = UINT64_C(1) << 40, .help = "End the capture before its file grows past BYTES."},
    {"counters-file", &ar_path_type, FIELD(counters_file), "FILE",
     .help = "Each process appends its counters to FILE when it exits, as one line of JSON "
             "for each device that it opened."},
    {0},
};

static struct ar_options in_force;

static void read_environment(void)
{
    /* Copies, because servers overwrite their environment to set a process title. */
    static char *values[ar_countof(ar_option_table)];
    bool is_invalid[ar_countof(ar_option_table)] = {false};
    const int saved_errno = errno;

    ar_option_set_defaults(ar_option_table, &in_force);
    for (size_t i = 0; ar_option_table[i].name; i++) {
        const char *value = secure_getenv(ar_option_variable(&ar_option_table[i]).text);

        values[i] = value && *value ? strdup(value) : NULL;
        is_invalid[i] = values[i] && !ar_option_parse(&ar_option_table[i], values[i], &in_force);
        if (ar_option_table[i].field == FIELD(link_layer))
            in_force.is_link_layer_given = values[i] && !is_invalid[i];
    }
    /* Only now is it known whether to log, and where. */
    for (size_t i = 0; ar_option_table[i].name; i++)
        if (is_invalid[i] && in_force.log_level != AR_LOG_OFF)
            ar_log_line(in_force.log_file, "ignoring %s='%s': expected %s",
                        ar_option_variable(&ar_option_table[i]).text, values[i],
                        ar_option_expected(&ar_option_table[i]).text);
    errno = saved_errno;
}

const struct ar_options *ar_options(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_environment);
    return &in_force;
}
