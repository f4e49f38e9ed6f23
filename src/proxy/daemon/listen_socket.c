#include "proxy/daemon/listen_socket.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/sys.h"
#include "cli/cli.h"
#include "proxy/call.h"

static char lock_path[AR_PROXY_SOCKET_BYTES + 8];

static void take_lock(const char *socket_path)
{
    struct stat held;
    struct stat named;

    snprintf(lock_path, sizeof(lock_path), "%s.lock", socket_path);
    for (;;) {
        const int fd = ar_sys_open(lock_path, O_RDWR | O_CREAT | O_NOFOLLOW);

        if (fd < 0)
            ar_cli_fail(EXIT_FAILURE, "cannot open %s: %m", lock_path);
        if (flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
            ar_cli_fail(EXIT_FAILURE, "a proxy already runs on %s", socket_path);
        /* A proxy that was ending may have removed the file that we locked. */
        if (fstat(fd, &held) == 0 && lstat(lock_path, &named) == 0 && held.st_ino == named.st_ino)
            return;
        ar_sys_close(fd);
    }
}

/* Even with the lock, the path might be some other program's. */
static const char *clear_path(const struct sockaddr_un *address)
{
    struct stat status;

    if (lstat(address->sun_path, &status))
        return NULL;
    if (!S_ISSOCK(status.st_mode))
        return "it exists, and is not a socket";

    const int probe = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    const bool is_stale = ar_sys_connect(probe, address, sizeof(*address)) && errno == ECONNREFUSED;
    ar_sys_close(probe);
    if (!is_stale)
        return "another program listens there";
    return unlink(address->sun_path) ? strerror(errno) : NULL;
}

int ar_proxy_listen_socket_open(const struct ar_proxy_config *config)
{
    const int automatic_mode = config->users.count ? 0666 : 0600;
    const int mode =
        config->socket_mode == AR_PROXY_AUTO_MODE ? automatic_mode : config->socket_mode;
    const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address;

    ar_proxy_address(config->socket, &address);
    take_lock(config->socket);

    const char *obstacle = clear_path(&address);
    const mode_t mask = umask(~mode & 0777);
    if (!obstacle && (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof(address)) ||
                      listen(fd, SOMAXCONN)))
        obstacle = strerror(errno);
    umask(mask);
    if (obstacle) {
        unlink(lock_path);
        ar_cli_fail(EXIT_FAILURE, "cannot listen on %s: %s", config->socket, obstacle);
    }
    return fd;
}

void ar_proxy_listen_socket_close(const struct ar_proxy_config *config)
{
    unlink(config->socket);
    unlink(lock_path);
}
