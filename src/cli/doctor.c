/*
 * `anyrdma doctor`: tests the device, and says what limits this machine or a program. It changes no
 * setting and sends no packet.
 */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <linux/membarrier.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/maps.h"
#include "base/qp_steps.h"
#include "cli/cli.h"
#include "cli/unwrapped_verbs.h"
#include "probe/device_list.h"

enum level {
    OK,
    LIMIT,   /* the device works, but not at its best */
    FAILURE, /* the exit status becomes 1 */
};

static const char usage[] =
    "Usage: anyrdma doctor [PROGRAM]\n"
    "\n"
    "Test the device, and say what limits it on this machine and how to lift that.\n"
    "With PROGRAM, also say whether it can be given the device; it is not started.\n"
    "The exit status is 1 if something fails, and 0 if there are only limits.\n";

static bool has_failed;

/* Prints one finding. `remedy` is NULL for one that is OK. */
AR_PRINTF(3, 4) static void report(enum level level, const char *remedy, const char *format, ...)
{
    static const char *const labels[] = {"ok", "limit", "FAILED"};
    va_list arguments;

    printf("%-7s", labels[level]);
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    if (level != OK)
        printf("%-7sRemedy: %s\n", "", remedy);
    fflush(stdout);
    has_failed |= level == FAILURE;
}

enum {
    ROCE_PORT = 4791,
    WANTED_SOCKET_BYTES = 4 << 20,
    PART_BYTES = 1 << 16,
    TIMEOUT_SECONDS = 20,
    ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
};

enum part {
    OWN,
    RECEIVED,
    WRITTEN,
    READ,
    PARTS
};

enum step {
    PASSED,
    OPENING,
    CREATING,
    CONNECTING,
    MOVING,
    COMPARING,
    STEPS
};

struct endpoint {
    union ibv_gid gid;
    uint64_t address;
    uint32_t rkey;
    uint32_t qpn;
};

/* Each end is a process of its own, whose exit frees everything. */
static char memory[PARTS][PART_BYTES];

static bool connect_qp(struct ibv_qp *qp, const struct endpoint *peer)
{
    struct ibv_qp_attr attr = {
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer->qpn,
        .qp_access_flags = ACCESS,
        .ah_attr = {.grh = {.dgid = peer->gid, .hop_limit = 1}, .is_global = 1, .port_num = 1},
        .max_rd_atomic = 1,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12,
        .port_num = 1,
        .timeout = 18,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };

    return ar_qp_step_to_rts(qp, attr) == 0;
}

static bool post(struct ibv_qp *qp, const struct ibv_mr *mr, const struct endpoint *peer,
                 enum ibv_wr_opcode opcode, enum part local, enum part remote)
{
    struct ibv_sge sge = {(uintptr_t)memory[local], PART_BYTES, mr->lkey};
    struct ibv_send_wr wr = {
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = opcode,
        .wr.rdma = {peer->address + (uint64_t)remote * PART_BYTES, peer->rkey}};
    struct ibv_send_wr *bad;

    return !ibv_post_send(qp, &wr, &bad);
}

static bool move_data(struct ibv_qp *qp, const struct ibv_mr *mr, const struct endpoint *peer)
{
    struct ibv_sge sge = {(uintptr_t)memory[RECEIVED], PART_BYTES, mr->lkey};
    struct ibv_recv_wr receive = {.sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad;
    struct ibv_wc wc;

    if (ibv_post_recv(qp, &receive, &bad) || !post(qp, mr, peer, IBV_WR_RDMA_WRITE, OWN, WRITTEN) ||
        !post(qp, mr, peer, IBV_WR_RDMA_READ, READ, OWN) ||
        !post(qp, mr, peer, IBV_WR_SEND, OWN, OWN))
        return false;
    for (int left = 4; left;) {
        const int taken = ibv_poll_cq(qp->send_cq, 1, &wc);

        if (taken < 0 || (taken && wc.status != IBV_WC_SUCCESS))
            return false;
        left -= taken;
    }
    return true;
}

static bool exchange(int socket, struct endpoint *endpoint)
{
    return send(socket, endpoint, sizeof(*endpoint), MSG_NOSIGNAL) == sizeof(*endpoint) &&
           recv(socket, endpoint, sizeof(*endpoint), 0) == sizeof(*endpoint);
}

static enum step run_test_end(int socket, char own, char theirs)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    static struct ar_device_list ours;
    struct endpoint endpoint;

    alarm(TIMEOUT_SECONDS);
    memset(memory[OWN], own, PART_BYTES);
    ar_device_list_make(ar_options(), &ours);
    if (!devices || !devices[0] ||
        strcmp(ibv_get_device_name(devices[0]), ours.at[0].identity.name) != 0)
        return OPENING;
    struct ibv_context *context = ibv_open_device(devices[0]);
    if (!context || ibv_query_gid(context, 1, 0, &endpoint.gid))
        return OPENING;
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, 8, NULL, NULL, 0);
    struct ibv_mr *mr = pd && cq ? ibv_reg_mr(pd, memory, sizeof(memory), ACCESS) : NULL;
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {4, 1, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    struct ibv_qp *qp = mr ? ibv_create_qp(pd, &init) : NULL;
    if (!qp)
        return CREATING;
    endpoint = (struct endpoint){endpoint.gid, (uintptr_t)memory, mr->rkey, qp->qp_num};
    if (!exchange(socket, &endpoint) || !connect_qp(qp, &endpoint))
        return CONNECTING;
    if (!move_data(qp, mr, &endpoint) || !exchange(socket, &endpoint))
        return MOVING;
    for (enum part part = RECEIVED; part < PARTS; part++)
        for (size_t i = 0; i < PART_BYTES; i++)
            if (memory[part][i] != theirs)
                return COMPARING;
    return PASSED;
}

/* Two processes each send to, write to and read from the other, by public verbs. */
static void test_device(void)
{
    static const char *const steps[STEPS + 1] = {
        [OPENING] = "cannot open the device",    [CREATING] = "cannot create a region and a QP",
        [CONNECTING] = "cannot connect two QPs", [MOVING] = "a request failed",
        [COMPARING] = "the data arrived wrong",  [STEPS] = "a process was killed, or took too long",
    };
    pid_t ends[2] = {-1, -1};
    int sockets[2] = {-1, -1};
    int failed = PASSED;

    signal(SIGCHLD, SIG_DFL);
    socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets);
    for (int i = 0; i < 2; i++) {
        if ((ends[i] = fork()) == 0) {
            close(sockets[!i]);
            _exit(run_test_end(sockets[i], "ab"[i], "ab"[!i]));
        }
    }
    close(sockets[0]);
    close(sockets[1]);
    for (int i = 0; i < 2; i++) {
        int status = 0;
        const bool exited = ends[i] > 0 && waitpid(ends[i], &status, 0) > 0 && WIFEXITED(status);
        const int step = exited ? (int)ar_min(WEXITSTATUS(status), STEPS) : STEPS;

        if (step && (!failed || step < failed))
            failed = step;
    }
    if (failed)
        report(FAILURE, "see the device's own messages above, and check the ANYRDMA_* variables",
               "Self-test: %s", steps[failed]);
    else
        report(OK, NULL, "Self-test: two processes sent, wrote and read");
}

static void examine_verbs(void)
{
    char *names = ar_unwrapped_verbs();

    if (!names)
        report(LIMIT, "make libibverbs.so.1 readable", "The verbs of libibverbs cannot be listed");
    else if (*names)
        report(LIMIT, "use a later anyrdma, if your program needs them",
               "libibverbs has verbs that this anyrdma refuses with EOPNOTSUPP: %s", names);
    else
        report(OK, NULL, "Every verb of the installed libibverbs is known");
    free(names);
}

/* -1 if there is no such setting. */
static long read_setting(const char *path)
{
    FILE *file = fopen(path, "re");
    long value;
    const bool found = file && fscanf(file, "%ld", &value) == 1;

    if (file)
        fclose(file);
    return found ? value : -1;
}

/* In a child, since seccomp may kill the caller. Yama forbids a child to read its parent. */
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
        report(OK, NULL, "Yama and seccomp let processes copy to each other");
    else if (scope > 0)
        report(LIMIT, "sudo sysctl kernel.yama.ptrace_scope=0",
               "Yama (ptrace_scope %ld) forbids process_vm_readv: %s", scope, effect);
    else
        report(LIMIT,
               "allow process_vm_readv and process_vm_writev; in Docker, --cap-add SYS_PTRACE",
               "%s forbids process_vm_readv: %s",
               ar_status_field("Seccomp") > 0 ? "A seccomp filter" : "The kernel", effect);
}

static void examine_barrier(void)
{
    if (works_in_child(use_barrier))
        report(OK, NULL, "membarrier works, so posting and polling need no lock");
    else
        report(LIMIT, "allow membarrier in the seccomp filter; it needs Linux 4.14",
               "membarrier is refused, so each post and poll takes a lock");
}

static void examine_socket_buffers(void)
{
    const long receive = read_setting("/proc/sys/net/core/rmem_max");
    const long send = read_setting("/proc/sys/net/core/wmem_max");

    if (receive < 0 || send < 0)
        report(LIMIT, "run the doctor on the host, outside this container",
               "The limits of socket buffers cannot be seen from here");
    else if (receive >= WANTED_SOCKET_BYTES && send >= WANTED_SOCKET_BYTES)
        report(OK, NULL, "Socket buffers may have %ld bytes", receive);
    else
        report(LIMIT, "sudo sysctl net.core.rmem_max=4194304 net.core.wmem_max=4194304",
               "Socket buffers are limited to %ld bytes in and %ld out: with --net, bursts "
               "lose packets",
               receive, send);
}

/* A line of /proc/net/udp has a number, both addresses, four fields of state, and then the uid. */
static bool find_port_owner(char *line, void *user)
{
    unsigned int port;
    long owner;

    if (sscanf(line, "%*s %*[^:]:%x %*s %*s %*s %*s %*s %ld", &port, &owner) == 2 &&
        port == ROCE_PORT)
        *(long *)user = owner;
    return true;
}

static void examine_port(void)
{
    long user = -1;

    ar_lines_walk("/proc/net/udp", find_port_owner, &user);
    ar_lines_walk("/proc/net/udp6", find_port_owner, &user);
    if (user < 0)
        report(OK, NULL, "UDP port %d is free for --net", ROCE_PORT);
    else
        report(LIMIT,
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
        report(LIMIT, "ulimit -f unlimited",
               "File sizes are limited, so peers cannot map private registered memory");
}

static bool has_interpreter(int fd, const Elf64_Ehdr *header)
{
    Elf64_Phdr segment;

    for (uint32_t i = 0; i < header->e_phnum; i++)
        if (pread(fd, &segment, sizeof(segment),
                  (off_t)(header->e_phoff + (uint64_t)i * header->e_phentsize)) ==
                sizeof(segment) &&
            segment.p_type == PT_INTERP)
            return true;
    return false;
}

static bool is_for_this_machine(const Elf64_Ehdr *header)
{
    /* The linker's name for this executable's own header. */
    extern const Elf64_Ehdr __ehdr_start __attribute__((visibility("hidden")));

    return header->e_ident[EI_CLASS] == __ehdr_start.e_ident[EI_CLASS] &&
           header->e_machine == __ehdr_start.e_machine;
}

static bool gains_privilege(int fd, const struct stat *status)
{
    return ((status->st_mode & S_ISUID) && status->st_uid != getuid()) ||
           ((status->st_mode & S_ISGID) && status->st_gid != getgid()) ||
           (getuid() && fgetxattr(fd, "security.capability", NULL, 0) > 0);
}

/* Reports each library that the loader cannot find. True if it finds them all. */
static bool examine_libraries(const char *path)
{
    char *real_path = realpath(path, NULL); /* $ORIGIN is the folder of a link's target */
    bool found_all = true;

    setenv("PROGRAM", real_path ? real_path : path, 1);
    free(real_path);

    FILE *ldd = popen("LC_ALL=C ldd -- \"$PROGRAM\"", "re");

    for (char line[PATH_MAX]; ldd && fgets(line, sizeof(line), ldd);) {
        const char *name = line + strspn(line, "\t");
        const char *end = strstr(name, " => not found");

        if (!end)
            continue;
        report(FAILURE,
               "install it; or put its folder in LD_LIBRARY_PATH, or link with -Wl,-rpath,FOLDER; "
               "for a system folder, run ldconfig",
               "%s needs %.*s, which the loader cannot find", path, (int)(end - name), name);
        found_all = false;
    }
    if (ldd && pclose(ldd) == 0)
        return found_all;
    report(LIMIT, "see why ldd fails on it", "The libraries of %s cannot be listed", path);
    return false;
}

static void examine_file(const char *path, int fd, const struct stat *status)
{
    Elf64_Ehdr header = {0};
    const ssize_t size = pread(fd, &header, sizeof(header), 0);

    if (size >= 2 && memcmp(&header, "#!", 2) == 0)
        report(LIMIT, "name the program that it starts",
               "%s is a script: what it starts inherits the device", path);
    else if (size != sizeof(header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        report(FAILURE, "name an executable", "%s is not a program", path);
    else if (!is_for_this_machine(&header))
        report(FAILURE, "build it and anyrdma for the same 64-bit architecture",
               "%s is built for another architecture", path);
    else if (!has_interpreter(fd, &header))
        report(FAILURE, "link it dynamically, with libibverbs.so",
               "%s is statically linked, so nothing can be preloaded", path);
    else if (gains_privilege(fd, status))
        report(FAILURE, "run a plain copy of it; the device needs no privilege",
               "%s is setuid or setgid, or has capabilities, so the loader ignores "
               "LD_PRELOAD",
               path);
    else if (examine_libraries(path))
        report(OK, NULL, "%s can be given the device", path);
}

/* Whether the program would start with the library in it. The program itself is not run. */
static void examine_program(const char *name)
{
    char *path = ar_cli_search_path(name, X_OK);
    const int fd = path ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    struct stat status;

    if (fd < 0 || fstat(fd, &status))
        report(FAILURE, "check the name and PATH", "%s: %s", name, strerror(path ? errno : ENOENT));
    else
        examine_file(path, fd, &status);
    if (fd >= 0)
        close(fd);
    free(path);
}

int main(int argc, char **argv)
{
    if (ar_cli_wants_help(argc, argv)) {
        fputs(usage, stdout);
        return ar_cli_finish_output();
    }
    if (argc > 2 || (argc == 2 && argv[1][0] == '-'))
        ar_cli_fail(AR_EXIT_USAGE, "unexpected '%s'; expected at most a program", argv[argc - 1]);
    test_device();
    examine_verbs();
    examine_process_vm();
    examine_barrier();
    examine_file_size();
    examine_socket_buffers();
    examine_port();
    if (argc == 2)
        examine_program(argv[1]);
    return ar_cli_finish_output() || has_failed;
}
