#include "proxy/call.h"

#include <errno.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/versions.h"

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

static bool connect_patiently(int fd, const struct sockaddr_un *address)
{
    const struct timeval patience = {.tv_sec = AR_PROXY_PATIENCE_SECONDS};

    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    return TEMP_FAILURE_RETRY(ar_sys_connect(fd, address, sizeof(*address))) == 0;
}

int ar_proxy_dial(const char *path)
{
    struct sockaddr_un address;
    const int fd = ar_own_fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));

    if (fd >= 0 && ar_proxy_address(path, &address) && connect_patiently(fd, &address))
        return fd;

    const int error = errno;
    if (error == ENOENT || error == ECONNREFUSED)
        ar_explain("no proxy listens on %s; `anyrdma proxy --socket PATH` starts one", path);
    else
        ar_explain("cannot reach the proxy on %s: %m%s", path,
                   error == EACCES ? " (see its settings `users` and `socket-mode`)" : "");
    ar_sys_close(fd);
    errno = error;
    return -1;
}

/* A signal restarts the socket's time-out, so the clock bounds the wait too. */
static bool should_retry(uint64_t start_ns)
{
    if (errno != EINTR)
        return false;
    errno = EAGAIN;
    return ar_now_ns() - start_ns < AR_PROXY_PATIENCE_SECONDS * AR_SECOND;
}

static bool explain_silence(void)
{
    if (errno == EAGAIN)
        ar_explain("the proxy has not answered for %d s", AR_PROXY_PATIENCE_SECONDS);
    else
        ar_log(AR_LOG_INFO, "the proxy has hung up");
    return false;
}

bool ar_proxy_exchange(int socket, struct ar_proxy_request request, struct ar_proxy_reply *reply,
                       int fds[AR_MAX_ATTACHED])
{
    const uint64_t start_ns = ar_now_ns();
    int none[AR_MAX_ATTACHED] = {-1, -1};
    ssize_t size;

    request.version = ar_versions.proxy;
    while (!ar_socket_send(socket, &request, sizeof(request), none))
        if (!should_retry(start_ns))
            return explain_silence();
    if (!reply)
        return true;
    memset(reply, 0, sizeof(*reply));
    do {
        errno = 0;
        size = ar_socket_receive(socket, reply, sizeof(*reply), fds ? fds : none);
    } while (size < 0 && should_retry(start_ns));
    if (size <= 0)
        return explain_silence();
    if (reply->version != ar_versions.proxy)
        ar_explain("the proxy " AR_OTHER_RELEASE, reply->version, ar_versions.proxy);
    return reply->version == ar_versions.proxy;
}

int ar_proxy_reply_error(const struct ar_proxy_reply *reply)
{
    if (reply->error && reply->reason[0])
        ar_explain("the proxy refuses: %.*s", (int)sizeof(reply->reason), reply->reason);
    return reply->error;
}
