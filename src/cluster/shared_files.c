#include "cluster/shared_files.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/maps.h"
#include "base/sys.h"
#include "cli/cli.h"
#include "cluster/protocol.h"

#define PROC_FLAGS (MS_NOSUID | MS_NODEV | MS_NOEXEC)

void ar_cluster_refuse(const char *action)
{
    if (errno == ENOSPC)
        ar_cli_fail(EXIT_FAILURE,
                    "the cluster cannot %s: this user may have no more. It needs one user and one "
                    "PID namespace, and a network, mount, UTS and IPC namespace for each host; "
                    "raise the limits that `sysctl user` shows",
                    action);
    if (errno != EPERM && errno != EACCES && errno != EINVAL && errno != ENOSYS)
        ar_cli_fail(EXIT_FAILURE, "the cluster cannot %s: %m", action);
    ar_cli_fail(EXIT_FAILURE,
                "the cluster cannot %s: %m. This system refuses or restricts user namespaces.\n"
                "  On Ubuntu 24.04:  sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0\n"
                "  In Docker:        docker run --security-opt seccomp=unconfined \\\n"
                "                      --security-opt apparmor=unconfined --security-opt "
                "systempaths=unconfined\n"
                "Or make each host a container, with 'anyrdma run --fabric FOLDER', which needs "
                "none.",
                action);
}

bool ar_cluster_write_file(const char *path, const char *text)
{
    const int fd = ar_sys_open(path, O_WRONLY | O_CREAT | O_TRUNC);
    const bool is_written =
        fd >= 0 && ar_sys_write(fd, text, strlen(text)) == (ssize_t)strlen(text);

    ar_sys_close(fd);
    return is_written;
}

void ar_cluster_cover_file(const char *path, const char *name, const char *text)
{
    char *own = ar_cli_format(AR_CLUSTER_FOLDER "/%s", name);

    if (!ar_cluster_write_file(own, text) || chmod(own, 0644) ||
        (mount(own, path, NULL, MS_BIND, NULL) && errno != ENOENT))
        ar_cluster_refuse(ar_cli_format("replace %s", path));
    free(own);
}

static void list_hosts(FILE *out, const struct ar_cluster_plan *plan)
{
    fputs("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n", out);
    for (uint32_t rail = 0; rail < plan->rail_count; rail++) {
        for (uint32_t host = 1; host <= plan->host_count; host++) {
            const union ibv_gid gid = ar_cluster_address(ar_fabric_lid((uint8_t)host, rail));
            const char *name = plan->names[host].text;
            char address[INET_ADDRSTRLEN];

            fputs(inet_ntop(AF_INET, gid.raw + 12, address, sizeof(address)), out);
            if (!rail)
                fprintf(out, " %s", name);
            /* Open MPI calls a host by its short name. */
            if (!rail && strchr(name, '.'))
                fprintf(out, " %.*s", (int)strcspn(name, "."), name);
            fprintf(out, " %s-rail%u\n", name, rail);
        }
    }
}

static bool copy_unless_hosts(char *line, void *out)
{
    if (strncmp(line + strspn(line, " \t"), "hosts", strlen("hosts")) != 0)
        fprintf(out, "%s\n", line);
    return true;
}

/* A resolver's daemon would look names up on the real network, and miss ours. */
static void list_name_services(FILE *out, const struct ar_cluster_plan *plan)
{
    (void)plan;
    ar_lines_walk("/etc/nsswitch.conf", copy_unless_hosts, out);
    fputs("hosts: files\n", out);
}

static void cover(const char *path, const struct ar_cluster_plan *plan,
                  void (*list)(FILE *out, const struct ar_cluster_plan *plan))
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    if (out)
        list(out, plan);
    if (!out || fclose(out))
        ar_cli_fail(EXIT_FAILURE, "out of memory");
    ar_cluster_cover_file(path, basename(path), text);
    free(text);
}

void ar_cluster_make_shared_files(const struct ar_cluster_plan *plan)
{
    char *self = ar_cli_own_path();

    if (mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) ||
        mount("proc", "/proc", "proc", PROC_FLAGS, NULL))
        ar_cluster_refuse("mount a /proc of its own");
    /* Its hosts may have several users, and nobody else can see it. */
    if (mount("tmpfs", "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, NULL) ||
        mkdir(AR_CLUSTER_FOLDER, 0) || chmod(AR_CLUSTER_FOLDER, 01777) ||
        mkdir(AR_CLUSTER_FOLDER "/bin", 0) || chmod(AR_CLUSTER_FOLDER "/bin", 0755) ||
        symlink(self, AR_CLUSTER_FOLDER "/bin/ssh") ||
        symlink(plan->anyrdma, AR_CLUSTER_FOLDER "/bin/anyrdma"))
        ar_cluster_refuse("make its folder in /dev/shm");
    free(self);
    /* Linux lets a sandbox mount a /proc only while one is uncovered. No host can see this one. */
    if (mkdir("/dev/shm/proc", 0) || mount("proc", "/dev/shm/proc", "proc", PROC_FLAGS, NULL))
        ar_cluster_refuse("mount a second /proc");
    if (access("/etc/hosts", F_OK))
        ar_cli_fail(EXIT_FAILURE, "a cluster needs /etc/hosts to exist, to put its names there");
    cover("/etc/hosts", plan, list_hosts);
    cover("/etc/nsswitch.conf", plan, list_name_services);
    if (mount("tmpfs", "/var/run/nscd", "tmpfs", MS_RDONLY, NULL) && errno != ENOENT)
        ar_cluster_refuse("hide nscd");
}
