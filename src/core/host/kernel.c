#include "core/host/kernel.h"

#include <errno.h>

#include "base/log.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "core/process/process.h"

enum {
    /* The kernel joins a process's adjacent locks. One that is longer is some other program's. */
    LONGEST_RUN = 1 << 16,
};

/* Where claims are kept, and how. */
static const struct lock_file {
    const char *path;
    int set;
    int get;
} linux_file = {"/proc/thread-self/ns/net", F_OFD_SETLK, F_OFD_GETLK},
  /* gVisor has no open file locks, and gives each process a namespace file of its own. */
    gvisor_file = {"/proc/sys/net", F_SETLK, F_GETLK};

struct kernel_state {
    const struct lock_file *file;
    int claims_fd;
};

static int read_netifs(struct ar_host *host, const char *interface, struct ar_netifs *netifs)
{
    (void)host;
    return ar_netifs_read(interface, netifs);
}

/* Where netlink is forbidden, the GID table simply stays as it is. */
static int watch_netifs(struct ar_host *host, const char *interface, int *fd)
{
    (void)host;
    if (interface && !if_nametoindex(interface))
        return ar_refuse(ENODEV, "--net or --device names the interface '%s', which does not exist",
                         interface);
    *fd = ar_netifs_watch();
    return *fd < 0 && (errno == EMFILE || errno == ENFILE)
               ? ar_refuse_for(errno, "cannot watch the interfaces")
               : 0;
}

static int find_route(struct ar_host *host, const struct ar_address *address,
                      struct ar_ip_route *route)
{
    (void)host;
    return ar_netifs_find_route(address, route);
}

static int lock_in_file(const struct ar_host *host, struct kernel_state *state, bool sets,
                        struct flock *range)
{
    const int command = sets ? state->file->set : state->file->get;

    if (state->claims_fd < 0)
        state->claims_fd = host->fabric ? ar_fabric_open_claims(host->fabric, host->fabric->host)
                                        : ar_own_fd(ar_sys_open(state->file->path, O_RDONLY));
    return state->claims_fd < 0 || syscall(SYS_fcntl, state->claims_fd, command, range) ? errno : 0;
}

/*
 * A claim is a one-byte lock on the namespace's own file, which every process of the host can
 * open. So there is no file to clean up, all claims take one descriptor, and the kernel drops them
 * with the process. The file opens only for reading and read locks never exclude each other, so
 * the caller claims first and then looks for conflicts. In a fabric the file is one of its own,
 * where other hosts can look for a listener.
 */
static int lock_range(struct ar_host *host, bool sets, struct flock *range)
{
    struct kernel_state *state = host->state;

    if (!state) {
        host->state = state = ar_process_allocate(sizeof(*state));
        if (!state)
            return ENOMEM;
        *state = (struct kernel_state){&linux_file, -1};
    }

    const int error = lock_in_file(host, state, sets, range);
    if (error != EINVAL || state->file == &gvisor_file)
        return error;
    ar_sys_close(state->claims_fd);
    *state = (struct kernel_state){&gvisor_file, -1};
    return lock_in_file(host, state, sets, range);
}

static int take_claim(struct ar_host *host, uint64_t claim, bool alone)
{
    struct flock range = {.l_type = F_RDLCK, .l_start = (off_t)claim, .l_len = 1};
    const int error = lock_range(host, true, &range);

    (void)alone;
    return error ? ar_refuse_for(error, "rdma_cm: cannot keep its ports as locks on %s",
                                 host->fabric_folder ?: linux_file.path)
                 : 0;
}

static void release_claim(struct ar_host *host, uint64_t claim)
{
    struct flock range = {.l_type = F_UNLCK, .l_start = (off_t)claim, .l_len = 1};

    lock_range(host, true, &range);
}

/* In the file `fd`, or in the host's own if there is a `host`. */
static uint64_t find_claim_in(struct ar_host *host, int fd, uint64_t start, uint64_t end)
{
    uint64_t lowest = AR_NO_CLAIM;

    while (start < end) {
        struct flock range = {
            .l_type = F_WRLCK, .l_start = (off_t)start, .l_len = (off_t)(end - start)};

        if ((host ? lock_range(host, false, &range)
                  : syscall(SYS_fcntl, fd, F_OFD_GETLK, &range)) ||
            range.l_type == F_UNLCK || !range.l_len || range.l_len > LONGEST_RUN)
            break;
        lowest = end = ar_max((uint64_t)range.l_start, start);
    }
    return lowest;
}

static uint64_t find_claim(struct ar_host *host, uint64_t start, uint64_t end)
{
    return find_claim_in(host, -1, start, end);
}

uint64_t ar_kernel_find_far_claim(int claims_fd, uint64_t start, uint64_t end)
{
    return find_claim_in(NULL, claims_fd, start, end);
}

const struct ar_host_ops ar_kernel_host_ops = {
    .read_netifs = read_netifs,
    .watch_netifs = watch_netifs,
    .find_route = find_route,
    .claim = take_claim,
    .release = release_claim,
    .find_claim = find_claim,
};
