/* What the doctor looks at in the kernel's settings. It changes nothing, and sends no packet. */
#include <errno.h>
#include <linux/membarrier.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/maps.h"
#include "cli/doctor.h"

enum {
    ROCE_PORT = 4791,
    WANTED_SOCKET_BYTES = 4 << 20,
};

static bool take_number(char *line, void *value)
{
    *(long *)value = strtol(line, NULL, 10);
    return false;
}

/* -1 if there is no such setting. */
static long read_setting(const char *path)
{
    long value = -1;

    ar_lines_walk(path, take_number, &value);
    return value;
}

/* Tries it in a child, which a filter may kill. Yama lets no child read its parent. */
static bool works_in_child(bool (*attempt)(void))
{
    const pid_t child = fork();
    int status = 1;

    if (child == 0)
        _exit(!attempt());
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static bool read_parent(void)
{
    static char byte;
    const struct iovec place = {&byte, 1};

    return process_vm_readv(getppid(), &place, 1, &place, 1, 0) == 1;
}

static bool use_barrier(void)
{
    return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

static void examine_process_vm(void)
{
    const long scope = read_setting("/proc/sys/kernel/yama/ptrace_scope");
    const char *effect = "large transfers to memory that cannot be mapped take two copies";

    if (works_in_child(read_parent))
        ar_doctor_say(AR_DOCTOR_OK, NULL, "Yama and seccomp let processes copy to each other");
    else if (scope > 0)
        ar_doctor_say(AR_DOCTOR_LIMIT, "sudo sysctl kernel.yama.ptrace_scope=0",
                      "Yama (ptrace_scope %ld) forbids process_vm_readv: %s", scope, effect);
    else
        ar_doctor_say(
            AR_DOCTOR_LIMIT,
            "allow process_vm_readv and process_vm_writev; in Docker, --cap-add SYS_PTRACE",
            "%s forbids process_vm_readv: %s",
            ar_status_field("Seccomp") > 0 ? "A seccomp filter" : "The kernel", effect);
}

static void examine_barrier(void)
{
    if (works_in_child(use_barrier))
        ar_doctor_say(AR_DOCTOR_OK, NULL, "membarrier works, so posting and polling need no lock");
    else
        ar_doctor_say(AR_DOCTOR_LIMIT,
                      "allow membarrier in the seccomp filter; it needs Linux 4.14",
                      "membarrier is refused, so each post and poll takes a lock");
}

static void examine_socket_buffers(void)
{
    const long receive = read_setting("/proc/sys/net/core/rmem_max");
    const long send = read_setting("/proc/sys/net/core/wmem_max");

    if (receive < 0 || send < 0)
        ar_doctor_say(AR_DOCTOR_LIMIT, "run the doctor on the host, outside this container",
                      "The limits of socket buffers cannot be seen from here");
    else if (receive >= WANTED_SOCKET_BYTES && send >= WANTED_SOCKET_BYTES)
        ar_doctor_say(AR_DOCTOR_OK, NULL, "Socket buffers may have %ld bytes", receive);
    else
        ar_doctor_say(AR_DOCTOR_LIMIT,
                      "sudo sysctl net.core.rmem_max=4194304 net.core.wmem_max=4194304",
                      "Socket buffers are limited to %ld bytes in and %ld out: with --net, bursts "
                      "lose packets",
                      receive, send);
}

/* The columns are a number, both addresses, five of state and timers, and the user. */
static bool find_port_owner(char *line, void *user)
{
    char *columns[8] = {NULL};
    char *rest = NULL;

    for (size_t i = 0; i < ar_countof(columns); i++)
        if (!(columns[i] = strtok_r(i ? NULL : line, " ", &rest)))
            return true;
    const char *port = strchr(columns[1], ':');
    if (port && strtol(port + 1, NULL, 16) == ROCE_PORT)
        *(long *)user = strtol(columns[7], NULL, 10);
    return true;
}

static void examine_port(void)
{
    long user = -1;

    ar_lines_walk("/proc/net/udp", find_port_owner, &user);
    ar_lines_walk("/proc/net/udp6", find_port_owner, &user);
    if (user < 0)
        ar_doctor_say(AR_DOCTOR_OK, NULL, "UDP port %d is free for --net", ROCE_PORT);
    else
        ar_doctor_say(AR_DOCTOR_LIMIT,
                      "'ss -ulpn sport = 4791' names the holder; if it is none, it is the kernel's "
                      "Soft-RoCE ('rdma link delete'). Or use another network namespace",
                      "UDP port %d is held by user %ld: --net works only if that is an anyrdma of "
                      "yours, or its proxy",
                      ROCE_PORT, user);
}

static void examine_file_size(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
        ar_doctor_say(AR_DOCTOR_LIMIT, "ulimit -f unlimited",
                      "File sizes are limited, so peers cannot map private registered memory");
}

void ar_doctor_examine_host(void)
{
    examine_process_vm();
    examine_barrier();
    examine_file_size();
    examine_socket_buffers();
    examine_port();
}
