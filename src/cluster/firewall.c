#include "cluster/firewall.h"

#include <nftables/libnftables.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "base/sys.h"
#include "cli/cli.h"
#include "cluster/network.h"
#include "cluster/selection.h"

static struct ar_host_set targets_of(const struct ar_cluster_plan *plan,
                                     const struct ar_fabric_state *fabric, uint32_t source,
                                     uint32_t rail)
{
    struct ar_host_set targets = {0};

    for (uint32_t host = 1; host <= plan->host_count; host++)
        targets.has[host] = fabric->hosts[source].ip_cuts[host] >> rail & 1;
    return targets;
}

static void print_ports(FILE *out, const struct ar_host_set *hosts, uint32_t rail)
{
    const char *separator = "{";

    ar_for_each_host(host, hosts) {
        fprintf(out, "%s\"port%u\"", separator, ar_fabric_lid(host, rail));
        separator = ",";
    }
    fputc('}', out);
}

/* One rule for all sources with the same targets: without privilege, a batch must be short. */
static void print_rules(FILE *out, const struct ar_cluster_plan *plan,
                        const struct ar_fabric_state *fabric, uint32_t rail)
{
    static const struct ar_host_set nobody;
    static struct ar_host_set targets[AR_FABRIC_HOSTS + 1];

    for (uint32_t host = 1; host <= plan->host_count; host++)
        targets[host] = targets_of(plan, fabric, host, rail);
    for (uint32_t first = 1; first <= plan->host_count; first++) {
        const struct ar_host_set cut_off = targets[first];
        struct ar_host_set sources = {0};

        if (memcmp(&cut_off, &nobody, sizeof(nobody)) == 0)
            continue;
        for (uint32_t host = first; host <= plan->host_count; host++)
            if ((sources.has[host] = memcmp(&targets[host], &cut_off, sizeof(cut_off)) == 0))
                targets[host] = nobody;
        fputs("add rule bridge anyrdma cuts iifname ", out);
        print_ports(out, &sources, rail);
        fputs(" oifname ", out);
        print_ports(out, &cut_off, rail);
        fputs(" drop\n", out);
    }
}

static _Noreturn void run_nftables(const char *rules, int error_fd)
{
    dup2(error_fd, STDERR_FILENO);
    closefrom(STDERR_FILENO + 1);

    const char *script =
        ar_cli_format("add table bridge anyrdma\n"
                      "add chain bridge anyrdma cuts { type filter hook forward priority 0; }\n"
                      "flush chain bridge anyrdma cuts\n%s",
                      rules);
    _exit(nft_run_cmd_from_buffer(nft_ctx_new(NFT_CTX_DEFAULT), script) != 0);
}

/* In a child: libnftables exits if the kernel lacks it, and its select() needs low descriptors. */
static bool load(const char *rules, struct ar_phrase *problem)
{
    const int error_fd = memfd_create("anyrdma-nftables", MFD_CLOEXEC);
    const pid_t child = error_fd < 0 ? -1 : fork();
    char error[160] = "";
    int status = -1;

    if (!child)
        run_nftables(rules, error_fd);
    if (child < 0 || waitpid(child, &status, 0) < 0 ||
        pread(error_fd, error, sizeof(error) - 1, 0) < 0)
        snprintf(error, sizeof(error), "%m");
    snprintf(problem->text, sizeof(problem->text),
             "RDMA is cut as asked, but TCP is not: nftables says \"%.*s\". That needs a kernel "
             "with nftables for bridges; --rdma-only does not",
             (int)strcspn(error, "\n"), error);
    ar_sys_close(error_fd);
    return !status;
}

bool ar_firewall_follow(const struct ar_cluster_plan *plan, const struct ar_fabric_state *fabric,
                        struct ar_phrase *problem)
{
    static char *loaded;
    char *rules;
    size_t size;
    FILE *out = open_memstream(&rules, &size);

    for (uint32_t rail = 0; out && rail < plan->rail_count; rail++)
        print_rules(out, plan, fabric, rail);
    if (!out || fclose(out))
        ar_cli_fail(EXIT_FAILURE, "out of memory");
    if (strcmp(rules, loaded ?: "") != 0 && !load(rules, problem)) {
        free(rules);
        return false;
    }
    free(loaded);
    loaded = rules;
    return true;
}
