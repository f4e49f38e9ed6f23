#include "core/host/fabric.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "base/memfd.h"
#include "base/random.h"
#include "base/shortage.h"
#include "base/socket.h"
#include "base/sys.h"
#include "base/versions.h"

#define FOLDER "anyrdma"
#define STATE "state"
#define JOIN_PATIENCE_NS (5 * AR_SECOND)

enum {
    /* The folder's own mode keeps others out. */
    FILE_MODE = 0666,
    /* Bytes of the state file that serve as locks, beside one for each host's number. */
    JOIN_LOCK = 0,
    FIRST_BLOCK_LOCK = AR_FABRIC_HOSTS + 1,
};

AR_PRINTF(3, 4) static int refuse(struct ar_phrase *problem, int error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(problem->text, sizeof(problem->text), format, arguments);
    va_end(arguments);
    return error;
}

static int open_in(int folder_fd, const char *name, int flags)
{
    return ar_own_fd((int)syscall(SYS_openat, folder_fd, name, flags | O_CLOEXEC, FILE_MODE));
}

/* -1 and errno on failure. */
static int create_file(int folder_fd, const char *name)
{
    const int fd = open_in(folder_fd, name, O_RDWR | O_CREAT | O_EXCL);

    if (fd < 0 || fchmod(fd, FILE_MODE) == 0)
        return fd;
    ar_sys_close(fd);
    return -1;
}

/* With all of its blocks, since a mapping would fault on a full disk. */
static int create_state(int folder_fd)
{
    const uint32_t epoch = 1;
    const int fd = create_file(folder_fd, STATE);
    int error = fd < 0 ? errno : posix_fallocate(fd, 0, sizeof(struct ar_fabric_state));

    if (!error && (syscall(SYS_pwrite64, fd, &ar_versions.fabric, sizeof(uint32_t), 0L) < 0 ||
                   syscall(SYS_pwrite64, fd, &epoch, sizeof(epoch),
                           offsetof(struct ar_fabric_state, epoch)) < 0))
        error = errno;
    ar_sys_close(fd);
    return error;
}

/* Opens a folder to exactly those who may write in its parent. */
static int inherit_access(int fd, int parent_fd)
{
    struct stat parent;

    if (fstat(parent_fd, &parent))
        return errno;

    /* Only root can give it away, and only a member of the group can set that. */
    const bool has_group =
        fchown(fd, parent.st_uid, parent.st_gid) == 0 || fchown(fd, (uid_t)-1, parent.st_gid) == 0;
    const mode_t mode = parent.st_mode & S_IWOTH                  ? S_IRWXG | S_IRWXO
                        : (parent.st_mode & S_IWGRP) && has_group ? S_IRWXG
                                                                  : 0;
    return fchmod(fd, S_IRWXU | mode) ? errno : 0;
}

/* Under another name at first, so that nobody sees it half made. Another process may win. */
static int create_folder(int parent_fd)
{
    char draft[32];

    snprintf(draft, sizeof(draft), "." FOLDER ".%" PRIx64, ar_random());
    if (mkdirat(parent_fd, draft, S_IRWXU))
        return errno;

    const int fd = open_in(parent_fd, draft, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    int error = fd < 0 ? errno : create_state(fd) ?: inherit_access(fd, parent_fd);
    if (!error && renameat(parent_fd, draft, parent_fd, FOLDER))
        error = errno;
    if (error) {
        unlinkat(fd, STATE, 0);
        unlinkat(parent_fd, draft, AT_REMOVEDIR);
    }
    ar_sys_close(fd);
    return error && faccessat(parent_fd, FOLDER "/" STATE, F_OK, 0) == 0 ? 0 : error;
}

static int open_folder(struct ar_fabric *fabric, const char *folder, bool creates)
{
    const int flags = O_PATH | O_DIRECTORY;

    if (creates && mkdir(folder, S_IRWXU) && errno != EEXIST)
        return errno;

    const int parent_fd = open_in(AT_FDCWD, folder, flags);
    int error = parent_fd < 0 ? errno : 0;
    if (!error && creates && faccessat(parent_fd, FOLDER, F_OK, 0))
        error = create_folder(parent_fd);
    if (!error && (fabric->folder_fd = open_in(parent_fd, FOLDER, flags | O_NOFOLLOW)) < 0)
        error = errno;
    ar_sys_close(parent_fd);
    return error;
}

static int open_state(const struct ar_fabric *fabric)
{
    return open_in(fabric->folder_fd, STATE, O_RDWR | O_NOFOLLOW);
}

static int map_state(struct ar_fabric *fabric, const char *folder, struct ar_phrase *problem)
{
    uint32_t version = 0;
    struct stat status;

    ar_sys_read(fabric->state_fd, &version, sizeof(version));
    if (version != ar_versions.fabric || fstat(fabric->state_fd, &status) ||
        status.st_size != sizeof(*fabric->state))
        return refuse(problem, EPROTO,
                      "the fabric in %s is damaged, or of another release of anyrdma: end its "
                      "programs, and remove %s/" FOLDER,
                      folder, folder);
    fabric->state = ar_map_shared(NULL, sizeof(*fabric->state), true, 0, fabric->state_fd, 0);
    return fabric->state ? 0
                         : refuse(problem, errno, "cannot map the fabric in %s: %s", folder,
                                  ar_shortage(errno).text);
}

int ar_fabric_open(struct ar_fabric *fabric, const char *folder, bool creates,
                   struct ar_phrase *problem)
{
    *fabric = (struct ar_fabric){.folder_fd = -1, .state_fd = -1};

    int error = open_folder(fabric, folder, creates);
    if (!error && (fabric->state_fd = open_state(fabric)) < 0)
        error = errno;
    if (error == ENOENT && !creates)
        refuse(problem, error, "there is no fabric in %s: no program has joined one there", folder);
    else if (error)
        refuse(problem, error, "cannot use %s/" FOLDER " for a fabric: %s", folder,
               strerror(error));
    else
        error = map_state(fabric, folder, problem);
    if (error)
        ar_fabric_close(fabric);
    return error;
}

void ar_fabric_close(const struct ar_fabric *fabric)
{
    if (fabric->state)
        munmap(fabric->state, sizeof(*fabric->state));
    ar_sys_close(fabric->state_fd);
    ar_sys_close(fabric->folder_fd);
}

/* It never waits. */
static int set_lock(int fd, uint32_t byte, short type)
{
    struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};

    return syscall(SYS_fcntl, fd, F_OFD_SETLK, &range) ? errno : 0;
}

bool ar_fabric_has_members(const struct ar_fabric *fabric, uint32_t host)
{
    struct flock range = {.l_type = F_WRLCK, .l_start = host, .l_len = 1};

    return syscall(SYS_fcntl, fabric->state_fd, F_OFD_GETLK, &range) || range.l_type != F_UNLCK;
}

uint64_t ar_fabric_own_network(void)
{
    struct stat status;

    return stat("/proc/thread-self/ns/net", &status) ? 0 : status.st_ino;
}

/* An inode's number comes back, so it counts only for a host that is known to exist. */
static uint8_t find_network(const struct ar_fabric *fabric, uint64_t network)
{
    for (uint32_t host = 1; host <= ar_fabric_host_count(fabric->state); host++)
        if (fabric->state->hosts[host].network == network &&
            (fabric->state->is_cluster || ar_fabric_has_members(fabric, host)))
            return (uint8_t)host;
    return 0;
}

/* Gives the number of a host that has no members left to another. 0 if there is none. */
static uint8_t evict_host(const struct ar_fabric *fabric)
{
    struct ar_fabric_state *state = fabric->state;

    for (uint32_t host = 1; host <= AR_FABRIC_HOSTS; host++) {
        if (ar_fabric_has_members(fabric, host))
            continue;
        memset(&state->hosts[host], 0, sizeof(state->hosts[host]));
        for (uint32_t other = 1; other <= AR_FABRIC_HOSTS; other++)
            state->hosts[other].cuts[host] = 0;
        ar_fabric_note_change(state);
        return (uint8_t)host;
    }
    return 0;
}

uint8_t ar_fabric_add_host(const struct ar_fabric *fabric, const char *name)
{
    struct ar_fabric_state *state = fabric->state;
    const uint32_t count = ar_fabric_host_count(state);
    const uint8_t host = count < AR_FABRIC_HOSTS ? (uint8_t)(count + 1) : evict_host(fabric);

    errno = EUSERS;
    if (!host)
        return 0;

    const int fd = create_file(AT_FDCWD, ar_fabric_path(fabric, "claims.%u", host).text);
    if (fd < 0 && errno != EEXIST)
        return 0;
    ar_sys_close(fd);
    snprintf(state->hosts[host].name, sizeof(state->hosts[host].name), "%s", name);
    state->host_count = ar_max(count, host);
    return host;
}

/* Under the lock of joining. A container that starts again has its name, in a new namespace. */
static int enrol(struct ar_fabric *fabric, uint64_t network, struct ar_phrase *problem)
{
    const struct ar_host_name own = ar_fabric_own_name();
    const char *name = own.text;

    if ((fabric->host = find_network(fabric, network)))
        return 0;

    uint8_t host = ar_fabric_find_host(fabric->state, name);
    if (host && ar_fabric_has_members(fabric, host))
        return refuse(problem, EEXIST,
                      "the fabric has a host named %s already, in another network namespace: give "
                      "each a host name of its own",
                      name);
    if (!host && !(host = ar_fabric_add_host(fabric, name)))
        return errno == EUSERS ? refuse(problem, EUSERS, "a fabric can have %d hosts at a time",
                                        AR_FABRIC_HOSTS)
                               : refuse(problem, errno, "cannot join the fabric: %m");

    struct ar_fabric_host *entry = &fabric->state->hosts[host];
    entry->network = network;
    memset(entry->addresses, 0, sizeof(entry->addresses));
    fabric->host = host;
    return 0;
}

/* A cluster's hosts need no lock, which a process on a paused one could be holding. */
static int join_cluster(struct ar_fabric *fabric, uint64_t network, struct ar_phrase *problem)
{
    const struct ar_host_name own = ar_fabric_own_name();
    const char *name = own.text;

    fabric->host = find_network(fabric, network) ?: ar_fabric_find_host(fabric->state, name);
    return fabric->host ? 0 : refuse(problem, ENODEV, "%s is no host of the cluster", name);
}

int ar_fabric_join(struct ar_fabric *fabric, struct ar_phrase *problem)
{
    const uint64_t network = ar_fabric_own_network();
    int error;

    if (!network)
        return refuse(problem, errno, "cannot join the fabric without /proc: %m");
    if (fabric->state->is_cluster)
        return join_cluster(fabric, network, problem);
    for (uint64_t waited_ns = 0; (error = set_lock(fabric->state_fd, JOIN_LOCK, F_WRLCK));
         waited_ns += AR_MS) {
        if (error != EAGAIN)
            return refuse(problem, error, "a fabric needs open file locks in its folder: %m");
        if (waited_ns >= JOIN_PATIENCE_NS)
            return refuse(problem, EBUSY,
                          "cannot join the fabric: a process is stopped in the midst of joining");
        ar_sys_sleep(AR_MS);
    }
    error = enrol(fabric, network, problem);
    if (!error && (error = set_lock(fabric->state_fd, fabric->host, F_RDLCK)))
        refuse(problem, error, "cannot join the fabric: %m");
    set_lock(fabric->state_fd, JOIN_LOCK, F_UNLCK);
    return error;
}

struct ar_fabric_path ar_fabric_path(const struct ar_fabric *fabric, const char *format, ...)
{
    struct ar_fabric_path path;
    const int used =
        snprintf(path.text, sizeof(path.text), "/proc/thread-self/fd/%d/", fabric->folder_fd);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(path.text + used, sizeof(path.text) - (size_t)used, format, arguments);
    va_end(arguments);
    return path;
}

struct ar_fabric_path ar_fabric_block_path(const struct ar_fabric *fabric, uint32_t block)
{
    return ar_fabric_path(fabric, "block.%u", block);
}

int ar_fabric_connect(const struct ar_fabric *fabric, uint32_t block, bool blocking)
{
    const int fd = ar_socket_connect(ar_fabric_block_path(fabric, block).text, blocking);

    if (fd < 0 && errno == ENOENT)
        errno = ECONNREFUSED;
    return fd;
}

bool ar_fabric_block_is_taken(const struct ar_fabric *fabric, uint32_t block)
{
    const int fd = ar_fabric_connect(fabric, block, false);
    const bool is_taken = fd >= 0 || errno != ECONNREFUSED;

    ar_sys_close(fd);
    return is_taken;
}

/* Through a descriptor, so that no link which a member puts in its place is followed. */
static int open_socket_to_all(const char *path)
{
    const int fd = open_in(AT_FDCWD, path, O_PATH | O_NOFOLLOW);
    struct stat status;
    char own_path[48];

    snprintf(own_path, sizeof(own_path), "/proc/thread-self/fd/%d", fd);
    const int error = fd < 0 || fstat(fd, &status) ? errno
                      : !S_ISSOCK(status.st_mode)  ? EADDRINUSE
                      : chmod(own_path, FILE_MODE) ? errno
                                                   : 0;
    ar_sys_close(fd);
    return error;
}

/*
 * A socket's file outlives its owner. The lock lasts from the test for that until the new socket
 * listens, and is on a descriptor of its own to exclude this process's other devices too.
 */
int ar_fabric_claim_block(const struct ar_fabric *fabric, uint32_t block)
{
    const struct ar_fabric_path path = ar_fabric_block_path(fabric, block);
    const int lock_fd = open_state(fabric);
    int error = lock_fd < 0 ? errno : set_lock(lock_fd, FIRST_BLOCK_LOCK + block, F_WRLCK);
    int fd = -1;

    if (!error)
        error = (fd = ar_fabric_connect(fabric, block, false)) >= 0 ? EADDRINUSE : errno;
    ar_sys_close(fd);
    fd = -1;
    if (error == ECONNREFUSED) {
        unlink(path.text);
        fd = ar_socket_bind(path.text);
        error = fd < 0 ? errno : open_socket_to_all(path.text) ?: listen(fd, SOMAXCONN) ? errno : 0;
    }
    if (error)
        ar_sys_close(fd);
    ar_sys_close(lock_fd);
    /* EACCES: its owner died before it had opened the socket to other users. */
    errno = error == EAGAIN || (error == EACCES && lock_fd >= 0) ? EADDRINUSE : error;
    return error ? -1 : fd;
}

int ar_fabric_open_claims(const struct ar_fabric *fabric, uint8_t host)
{
    return open_in(AT_FDCWD, ar_fabric_path(fabric, "claims.%u", host).text, O_RDONLY | O_NOFOLLOW);
}
