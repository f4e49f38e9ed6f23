/* `anyrdma cluster`: picks a subcommand. Inside a cluster this program is also `ssh`. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/value.h"
#include "cli/cli.h"
#include "cli/subcommands.h"
#include "cluster/commands.h"

static const char *anyrdma;

static int run(int argc, char **argv)
{
    return ar_cluster_run(argc, argv, anyrdma);
}

static const struct ar_subcommand commands[] = {
    {"run", run, "Make the hosts, and run a command on the first"},
    {"exec", ar_cluster_exec, "Run a command on a host"},
    {"partition", ar_cluster_partition, "Cut the network between two groups of hosts"},
    {"heal", ar_cluster_heal, "End all partitions"},
    {"down", ar_cluster_down, "Pull a host's cables"},
    {"up", ar_cluster_up, "Plug them in again"},
    {"crash", ar_cluster_crash, "Switch a host off, with no goodbye of any kind"},
    {"restart", ar_cluster_restart, "Switch it on again, with nothing running"},
    {"pause", ar_cluster_pause, "Stop all processes of a host"},
    {"resume", ar_cluster_resume, "Let them go on"},
    {"status", ar_cluster_status, "Show the hosts, their ports and the partitions"},
    {0},
};

static void print_usage(FILE *out)
{
    fputs("Usage: anyrdma cluster COMMAND [ARGUMENT...]\n"
          "\n"
          "Run hosts with RDMA devices on this machine, without root, and make their links\n"
          "and hosts fail. Each command returns once it has taken effect. All but run are\n"
          "for use inside the cluster; those with --fabric also serve containers that run\n"
          "under 'anyrdma run --fabric'.\n"
          "\n",
          out);
    ar_subcommands_print(out, commands);
    fputs("\n"
          "Options:\n"
          "  --help     Show this text; 'anyrdma cluster COMMAND --help' describes a command\n",
          out);
}

/* A descriptor of ours must not be taken for one of them, and passed on to a command. */
static void fill_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            ar_cli_fail(EXIT_FAILURE, "cannot open /dev/null: %m");
}

int main(int argc, char **argv)
{
    fill_standard_descriptors();
    if (strcmp(basename(argv[0]), "ssh") == 0)
        return ar_cluster_ssh(argc, argv);
    /* Its words are those of `anyrdma cluster ...`. */
    anyrdma = *argv++;
    argc--;
    if (argc < 2) {
        print_usage(stderr);
        return AR_EXIT_USAGE;
    }
    if (ar_word_index("help|--help|-h", argv[1]) >= 0) {
        print_usage(stdout);
        return ar_cli_finish_output();
    }
    return ar_subcommand_find(commands, argv[1], "cluster command", "or --help")
        ->main(argc - 1, argv + 1);
}
