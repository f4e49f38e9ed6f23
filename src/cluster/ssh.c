/* What `ssh` is inside a cluster. It takes OpenSSH's options, and needs no keys and no daemon. */
#include <argz.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cluster/call.h"
#include "cluster/commands.h"
#include "cluster/remote.h"
#include "core/host/socket_name.h"

struct settings {
    bool has_no_input;
    bool goes_to_background;
    int terminal_wish; /* the count of -t, or -1 after -T */
};

/* Returns the index of the first word that is no option. */
static int read_options(int argc, char **argv, struct settings *settings)
{
    static const char letters[] =
        "+1246ab:c:e:fgi:kl:m:no:p:qstvxAB:CD:E:F:GI:J:KL:MNO:P:Q:R:S:TVw:W:XYy";

    optind = 0;
    for (int letter; (letter = getopt(argc, argv, letters)) != -1;) {
        if (letter == '?')
            exit(AR_EXIT_LOST);
        if (strchr("sDGJLNOQRVwW", letter))
            ar_cli_fail(AR_EXIT_LOST, "a cluster's ssh only runs commands, and has no -%c", letter);
        settings->has_no_input |= letter == 'n' || letter == 'f';
        settings->goes_to_background |= letter == 'f';
        settings->terminal_wish = letter == 'T' ? -1 : settings->terminal_wish + (letter == 't');
    }
    return optind;
}

/* The port that the name or address leads to. */
static uint16_t resolve(const struct ar_fabric *fabric, const char *name)
{
    struct addrinfo *found;
    const int error = getaddrinfo(name, NULL, NULL, &found);

    if (error)
        ar_cli_fail(AR_EXIT_LOST, "ssh: Could not resolve hostname %s: %s", name,
                    gai_strerror(error));

    const union ibv_gid gid = ar_socket_name_gid((const union ar_socket_name *)found->ai_addr);
    freeaddrinfo(found);
    return ar_gid_is_loopback(&gid) ? fabric->host : ar_fabric_locate(fabric->state, &gid);
}

static bool carries_tcp(const struct ar_fabric *fabric, uint16_t lid)
{
    const struct ar_fabric_state *state = fabric->state;
    const uint8_t host = ar_lid_host(lid);
    const uint32_t rail = ar_lid_rail(lid);
    const uint32_t cuts =
        state->hosts[fabric->host].ip_cuts[host] | state->hosts[host].ip_cuts[fabric->host];

    return host == fabric->host ||
           (host && !(cuts >> rail & 1) && !ar_fabric_port_is_down(state, lid) &&
            !ar_fabric_port_is_down(state, ar_fabric_lid(fabric->host, rail)));
}

int ar_cluster_ssh(int argc, char **argv)
{
    struct settings settings = {0};
    const int at = read_options(argc, argv, &settings);

    if (at == argc)
        ar_cli_fail(AR_EXIT_LOST, "usage: ssh [OPTION...] HOST [COMMAND]");

    const char *name = strrchr(argv[at], '@') ? strrchr(argv[at], '@') + 1 : argv[at];
    const bool options_ended = strcmp(argv[at - 1], "--") == 0;
    char **words = argv + at + (options_ended ? 1 : read_options(argc - at, argv + at, &settings));
    const struct ar_fabric fabric = ar_cluster_open("ssh");
    const uint16_t lid = resolve(&fabric, name);
    char *line;
    size_t size;

    if (!carries_tcp(&fabric, lid))
        ar_cli_fail(AR_EXIT_LOST, "ssh: connect to host %s port 22: No route to host", name);
    if (argz_create(words, &line, &size))
        ar_cli_fail(AR_EXIT_LOST, "out of memory");
    argz_stringify(line, size, ' ');
    if ((settings.has_no_input && !freopen("/dev/null", "r", stdin)) ||
        (settings.goes_to_background && daemon(1, 1)))
        ar_cli_fail(AR_EXIT_LOST, "ssh: %m");

    const int wish = settings.terminal_wish;
    const struct ar_cluster_request request = {
        AR_CLUSTER_LOGIN, ar_lid_host(lid),
        .has_terminal = wish > 1 || ((wish == 1 || (!wish && !line)) && isatty(STDIN_FILENO))};
    const int status = ar_cluster_run_remote(name, request, (char *[]){line, NULL});
    free(line);
    return status;
}
