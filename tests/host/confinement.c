/* The host program runs in a container's confinement, or beside another user's process. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "fresh.h"

static bool map_own_id(const char *path, unsigned int id)
{
    const int fd = open(path, O_WRONLY | O_CLOEXEC);
    const bool mapped = fd >= 0 && dprintf(fd, "%u %u 1\n", id, id) > 0;

    close(fd);
    return mapped;
}

/* An ordinary user needs a user namespace first, and keeps the same number in it. */
static bool enter_namespaces(int kinds)
{
    const uid_t user = getuid();

    return unshare(kinds) == 0 ||
           (unshare(CLONE_NEWUSER | kinds) == 0 && map_own_id("/proc/self/uid_map", user));
}

/* Skips the case unless `attempt` succeeds in a child. */
static void need_to(bool (*attempt)(void), const char *reason)
{
    const pid_t child = fork();
    int status = 0;

    if (child == 0)
        _exit(!attempt());
    CHECK_EQ(waitpid(child, &status, 0), child);
    if (status)
        skip(reason);
}

static bool lose_file_systems(void)
{
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY, .propagation = MS_PRIVATE};

    return enter_namespaces(CLONE_NEWNS) &&
           mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &read_only, sizeof(read_only)) == 0 &&
           mount("none", "/dev", "tmpfs", MS_RDONLY, NULL) == 0 && unsetenv("HOME") == 0;
}

static void confine_files(void)
{
    CHECK(lose_file_systems());
    CHECK_FAILS(access("/dev/shm", F_OK), ENOENT);
    CHECK_FAILS(access("/tmp", W_OK), EROFS);
}

PAIR(read_only_file_system)
{
    need_to(lose_file_systems, "cannot make a read-only mount namespace");
    in_fresh_process(confine_files, move_data);
}

static void hide_proc(void)
{
    confine_files();
    CHECK_OK(mount("none", "/proc", "tmpfs", MS_RDONLY, NULL));
    CHECK_OK(mount("none", "/sys", "tmpfs", MS_RDONLY, NULL));
}

PAIR(without_proc_and_sys)
{
    need_to(lose_file_systems, "cannot make a read-only mount namespace");
    in_fresh_process(hide_proc, move_data);
}

static bool enter_pid_namespace(void)
{
    return enter_namespaces(CLONE_NEWPID);
}

/* Both processes become number 1, so each would reach itself by the other's number. */
static void become_process_one(void)
{
    CHECK(enter_pid_namespace());
    const pid_t child = fork();
    if (child) {
        expect_child_success(child);
        _exit(EXIT_SUCCESS);
    }
    CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
    CHECK_EQ(getpid(), 1);
}

static void move_data_without_process_vm(void)
{
    move_data();
    move_data();
    CHECK_EQ(counter("process_vm_requests"), 0);
}

PAIR(different_pid_namespaces)
{
    need_to(enter_pid_namespace, "cannot make a PID namespace");
    in_fresh_process(become_process_one, move_data_without_process_vm);
}

static bool forbid_calls(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    const struct sock_fprog program = {ar_countof(rules), rules};

    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

static void confine_calls(void)
{
    CHECK(forbid_calls());
}

PAIR(process_vm_and_membarrier_forbidden)
{
    need_to(forbid_calls, "cannot install a seccomp filter");
    in_fresh_process(confine_calls, move_data_without_process_vm);
}

static void part_ways(void)
{
    CHECK(initiator() || become_nobody());
}

/* Each has the other's keys. Neither may get through, and both must be told why. */
static void be_refused(void)
{
    const int messages = memfd_create("messages", 0);
    const int terminal = dup(STDERR_FILENO);
    char text[2048] = "";

    CHECK_EQ(dup2(messages, STDERR_FILENO), STDERR_FILENO);
    struct end *end = CONNECT(.impatient = true);
    POST(end, RDMA_WRITE, .length = 100);
    const struct ibv_wc wc = NEXT_WC(end->send_cq);
    MEET();
    CHECK_EQ(dup2(terminal, STDERR_FILENO), STDERR_FILENO);
    CHECK_EQ(wc.status, IBV_WC_RETRY_EXC_ERR);
    CHECK(pread(messages, text, sizeof(text) - 1, 0) > 0 && strstr(text, "user"));
}

PAIR(another_user)
{
    need_to(become_nobody, "only root can run a process as another user");
    in_fresh_process(part_ways, be_refused);
}
