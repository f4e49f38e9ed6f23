#include "sweep/settings.h"

#include <argz.h>

#include "cli/cli.h"
#include "cli/run.h"
#include "cli/seed.h"
#include "cli/validate.h"

static const char usage[] =
    "Usage: anyrdma sweep [OPTION...] -- COMMAND [ARGUMENT...]\n"
    "\n"
    "Run COMMAND once cleanly, and then once for each call site of a verb and each kind\n"
    "of request, failing that one. Each is reported as handled, crashed, hung, leaked or\n"
    "not reached. The exit status is 1 after a crash or a hang, and 2 if the clean run\n"
    "fails. COMMAND gets no input. The options of 'anyrdma run' apply to every run.\n";

static bool parse_names(const struct ar_option *option, const char *text, void *field)
{
    struct ar_names *names = field;

    (void)option;
    return text[strspn(text, ",")] && !argz_add_sep(&names->words, &names->size, text, ',');
}

static const struct ar_value_type names_type = {
    .parse = parse_names, .expected = "a verb, a kind of request or a function"};

#define FIELD(member) offsetof(struct ar_sweep_settings, member)

static const struct ar_option own_options[] = {
    {"only", &names_type, FIELD(only), "NAME,NAME...",
     .help = "Try only the faults of these verbs, kinds of request or calling functions, such as "
             "reg_mr, write or 'setup_*'. May be repeated."},
    {"timeout", &ar_duration_type, FIELD(timeout_ms), "TIME", .least = 1, .most = 86400000,
     .help = "End a run after this long. Without it the clean run has a minute, and each other "
             "run has 2 seconds more than 3 times what the clean one took."},
    {"json", &ar_flag_type, FIELD(wants_json), .help = "Print the results as JSON."},
    {"junit", &ar_path_type, FIELD(junit), "FILE",
     .help = "Also write the results to FILE as JUnit XML."},
};

void ar_sweep_settings_read(struct ar_sweep_settings *settings, int argc, char **argv)
{
    size_t count = 0;

    while (ar_option_table[count].name)
        count++;

    struct ar_option options[ar_countof(own_options) + count + 1];
    memcpy(mempcpy(options, own_options, sizeof(own_options)), ar_option_table,
           (count + 1) * sizeof(*options));
    settings->command = ar_cli_read_run_options(
        (struct ar_syntax){usage, options, .own_options = ar_countof(own_options)}, argc, argv,
        settings);
    if (!*settings->command)
        ar_cli_fail(AR_EXIT_USAGE, "no command given; try 'anyrdma sweep -- ibv_devinfo'");
    if (settings->junit && !ar_cli_is_writable(settings->junit))
        ar_cli_fail(AR_EXIT_USAGE, "cannot write %s: %m", settings->junit);
    ar_validate_options();
    ar_seed_settle("sweep", argv + 1, settings->command);
}
