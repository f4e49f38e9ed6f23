#include "proxy/call.h"

#include <errno.h>

#include "base/log.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "base/versions.h"

#define PATIENCE_NS (AR_PROXY_PATIENCE_SECONDS * AR_SECOND)
#define SLICE_NS (250 * AR_MS)

enum {
    DIAL_ATTEMPTS = 8,
};

bool ar_proxy_address(const char *path, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof(address->sun_path)) {
        errno = ENAMETOOLONG;
        return false;
    }
    memcpy(address->sun_path, path, strlen(path));
    return true;
}

/* A wait is made of slices. Of one that took longer, the rest was this process's own pause. */
static uint64_t slice_since(uint64_t start_ns)
{
    return ar_min(ar_now_ns() - start_ns, SLICE_NS);
}

/* connect() waits while the proxy's queue of new connections is full. */
static bool connect_patiently(int fd, const struct sockaddr_un *address)
{
    const struct timeval slice = {.tv_usec = SLICE_NS / AR_US};

    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &slice, sizeof(slice));
    for (uint64_t waited_ns = 0; waited_ns < PATIENCE_NS;) {
        const uint64_t start_ns = ar_now_ns();

        if (ar_sys_connect(fd, address, sizeof(*address)) == 0)
            return true;
        if (errno != EINTR && errno != EAGAIN)
            return false;
        waited_ns += slice_since(start_ns);
    }
    errno = ETIMEDOUT;
    return false;
}

static int connect_to(const char *path)
{
    struct sockaddr_un address;
    const int fd = ar_own_fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));

    if (fd >= 0 && ar_proxy_address(path, &address) && connect_patiently(fd, &address))
        return fd;

    const int error = errno;
    if (error == ENOENT || error == ECONNREFUSED)
        ar_explain("no proxy listens on %s; `anyrdma proxy --socket PATH` starts one", path);
    else
        ar_explain("cannot reach the proxy on %s: %s%s", path, ar_shortage(error).text,
                   error == EACCES ? " (see its settings `users` and `socket-mode`)" : "");
    ar_sys_close(fd);
    errno = error;
    return -1;
}

bool ar_proxy_await(int socket, enum ar_proxy_patience patience)
{
    for (uint64_t waited_ns = 0; waited_ns < PATIENCE_NS;) {
        const uint64_t start_ns = ar_now_ns();

        if (ar_sys_poll(socket, POLLIN, SLICE_NS) > 0)
            return true;
        waited_ns += slice_since(start_ns);
    }
    if (patience == AR_PROXY_GIVE_UP) {
        errno = ETIMEDOUT;
        return ar_refuse(false, "the proxy has not answered for %d s", AR_PROXY_PATIENCE_SECONDS);
    }
    ar_log(AR_LOG_WARNING, "the proxy has not answered for %d s; a call waits until it runs again",
           AR_PROXY_PATIENCE_SECONDS);
    while (ar_sys_poll(socket, POLLIN, PATIENCE_NS) <= 0)
        continue;
    return true;
}

/* Sending never waits, since a socket holds one request at a time. */
bool ar_proxy_exchange(int socket, struct ar_proxy_request request, enum ar_proxy_patience patience,
                       struct ar_proxy_reply *reply, int fds[AR_MAX_ATTACHED])
{
    int none[AR_MAX_ATTACHED];

    request.version = ar_versions.proxy;
    memset(reply, 0, sizeof(*reply));

    const bool is_sent = ar_socket_send(socket, &request, sizeof(request), NULL);
    if (is_sent && !ar_proxy_await(socket, patience))
        return false;
    if (!is_sent || ar_socket_receive(socket, reply, sizeof(*reply), fds ? fds : none) <= 0) {
        errno = ECONNRESET;
        return ar_decline(false, "the proxy has hung up");
    }
    if (reply->version == ar_versions.proxy)
        return true;
    errno = EPROTO;
    return ar_refuse(false, "the proxy " AR_OTHER_RELEASE, reply->version, ar_versions.proxy);
}

/* A crowded proxy hangs up on a silent caller, as we are if stopped before we ask. So call again.
 */
int ar_proxy_dial(const char *path, struct ar_proxy_request request, struct ar_proxy_reply *reply,
                  int fds[AR_MAX_ATTACHED])
{
    int error = ECONNRESET;

    for (int attempt = 0; attempt < DIAL_ATTEMPTS && error == ECONNRESET; attempt++) {
        const int socket = connect_to(path);

        if (socket < 0 || ar_proxy_exchange(socket, request, AR_PROXY_GIVE_UP, reply, fds))
            return socket;
        error = errno;
        ar_sys_close(socket);
    }
    errno = ECONNRESET;
    return ar_refuse(-1, "the proxy on %s gave no answer", path);
}

int ar_proxy_reply_error(const struct ar_proxy_reply *reply)
{
    if (reply->error && reply->reason[0])
        ar_explain("the proxy refuses: %.*s", (int)sizeof(reply->reason), reply->reason);
    return reply->error;
}
