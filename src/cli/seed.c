#include "cli/seed.h"

#include <inttypes.h>

#include "base/options.h"
#include "base/random.h"
#include "cli/cli.h"
#include "cli/environment.h"

enum {
    SEEDS = 1000000000, /* few enough digits to type */
};

/* It may be abbreviated. */
static bool is_chaos_option(const char *word)
{
    const size_t length = strcspn(word, "=");

    return length > strlen("--c") && strncmp(word, "--chaos", length) == 0;
}

void ar_seed_settle(const char *subcommand, char **words, char **program)
{
    const struct ar_options *options = ar_options();

    if (!options->chaos.is_on)
        return;

    const uint64_t seed = options->chaos.has_seed ? options->chaos.seed : ar_random() % SEEDS;
    ar_environment_take("ANYRDMA_CHAOS", ar_cli_format("%" PRIu64, seed));
    if (options->log_level == AR_LOG_OFF && options->chaos.has_seed)
        return;
    fprintf(stderr, "anyrdma: chaos with seed %" PRIu64 "; to repeat: anyrdma %s --chaos=%" PRIu64,
            seed, subcommand, seed);
    for (bool is_option = true; *words; words++) {
        is_option &= words != program;
        if (is_option && is_chaos_option(*words))
            continue;
        fputc(' ', stderr);
        ar_cli_print_word(stderr, *words);
    }
    fputc('\n', stderr);
}
