#include "cluster/host.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/sys.h"
#include "cli/cli.h"
#include "cluster/protocol.h"
#include "cluster/shared_files.h"

struct ar_namespaces ar_namespaces_open(void)
{
    static const char *const paths[] = {"/proc/self/ns/net", "/proc/self/ns/uts",
                                        "/proc/self/ns/ipc", "/proc/self/ns/mnt"};
    struct ar_namespaces namespaces;

    for (enum ar_namespace kind = 0; kind < AR_NS_COUNT; kind++)
        if ((namespaces.fds[kind] = ar_sys_open(paths[kind], O_RDONLY)) < 0)
            ar_cluster_refuse("keep a host's namespaces");
    return namespaces;
}

void ar_namespaces_close(const struct ar_namespaces *namespaces)
{
    for (enum ar_namespace kind = 0; kind < AR_NS_COUNT; kind++)
        ar_sys_close(namespaces->fds[kind]);
}

void ar_namespaces_enter(const struct ar_namespaces *namespaces)
{
    for (enum ar_namespace kind = 0; kind < AR_NS_COUNT; kind++)
        if (setns(namespaces->fds[kind], 0))
            ar_cluster_refuse("enter a host's namespaces");
}

/* Mounts a new file system at `path`, in which the folder `kept` stays what it was. */
static bool mount_around(const char *path, const char *type, unsigned long flags, const char *kept)
{
    const int fd = ar_sys_open(kept, O_PATH);
    char *source = ar_cli_format("/proc/self/fd/%d", fd);
    bool is_mounted = mount(type, path, type, flags | MS_NOSUID | MS_NODEV, NULL) == 0;

    if (is_mounted && fd >= 0) {
        mkdir(kept, 0);
        is_mounted = mount(source, kept, NULL, MS_BIND | MS_REC, NULL) == 0;
    }
    free(source);
    ar_sys_close(fd);
    return is_mounted;
}

/* UCX and MPI take hosts with one /dev/shm or boot id for one machine. */
static void mount_own_files(const char *name)
{
    struct statvfs sys = {0};
    char boot_id[64] = "";
    char *boot_file = ar_cli_format("boot_id.%s", name);
    char *name_file = ar_cli_format("hostname.%s", name);
    char *line = ar_cli_format("%s\n", name);

    /* A sysfs shows the interfaces of whoever mounted it. */
    statvfs("/sys", &sys);
    if (!mount_around("/sys", "sysfs", MS_NOEXEC | (sys.f_flag & ST_RDONLY ? MS_RDONLY : 0),
                      "/sys/fs/cgroup"))
        ar_cluster_refuse("mount a host's /sys");
    if (!mount_around("/dev/shm", "tmpfs", 0, AR_CLUSTER_FOLDER))
        ar_cluster_refuse("mount a host's /dev/shm");
    ar_sys_read_file("/proc/sys/kernel/random/uuid", boot_id, sizeof(boot_id) - 1);
    ar_cluster_cover_file("/proc/sys/kernel/random/boot_id", boot_file, boot_id);
    ar_cluster_cover_file("/etc/hostname", name_file, line);
    free(boot_file);
    free(name_file);
    free(line);
}

struct ar_namespaces ar_cluster_host_create(const char *name)
{
    if (unshare(CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWNS))
        ar_cluster_refuse("make namespaces");
    if (sethostname(name, strlen(name)))
        ar_cluster_refuse("name a host");
    mount_own_files(name);
    return ar_namespaces_open();
}
