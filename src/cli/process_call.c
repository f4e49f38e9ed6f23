#include "cli/process_call.h"

#include <errno.h>
#include <string.h>

#include "base/socket.h"
#include "base/sys.h"
#include "cli/cli.h"
#include "cli/stopped.h"
#include "core/host/bus_protocol.h"
#include "probe/control_protocol.h"

static void settle(struct ar_process_call *call, enum ar_call_result result, const char *problem)
{
    call->result = result;
    snprintf(call->problem, sizeof(call->problem), "%s", problem);
}

static void give_up(struct ar_process_call *call, bool is_stopped)
{
    if (is_stopped)
        settle(call, AR_CALL_STOPPED, "it is stopped, and does not answer");
    else
        settle(call, AR_CALL_SILENT, "it does not answer");
}

static void fail(struct ar_process_call *call, int error)
{
    if (error == ECONNREFUSED || error == ECONNRESET || error == EPIPE || error == ENOENT)
        settle(call, AR_CALL_GONE, "it has ended");
    else if (error == EACCES)
        settle(call, AR_CALL_FOREIGN, "it belongs to another user");
    else if (error == EAGAIN)
        give_up(call, false);
    else
        settle(call, AR_CALL_FAILED, strerror(error));
}

void ar_process_call_begin(struct ar_process_call *call, const struct ar_target_process *process,
                           const void *request, size_t size)
{
    struct ar_bus_header header = {.service = AR_BUS_CONTROL};
    const struct iovec parts[] = {{&header, sizeof(header)}, {(void *)request, size}};

    *call = (struct ar_process_call){.socket = -1, .attached = -1, .pid = process->pid};
    if (process->is_foreign)
        fail(call, EACCES);
    else if (ar_process_is_stopped(process->pid))
        give_up(call, true);
    else if ((call->socket = ar_process_connect(process)) < 0 ||
             !ar_socket_send_parts(call->socket, parts, ar_countof(parts), NULL))
        fail(call, errno);
}

/* False if there is neither a reply nor a hang-up. */
static bool take_reply(struct ar_process_call *call)
{
    struct {
        struct ar_bus_header header;
        char text[sizeof(call->problem)];
    } reply = {0};
    int fds[AR_MAX_ATTACHED];
    ssize_t size = ar_socket_receive(call->socket, &reply, sizeof(reply) - 1, fds);

    /* A reset is reported ahead of a reply that came before it. */
    if (size < 0 && errno == ECONNRESET)
        size = ar_socket_receive(call->socket, &reply, sizeof(reply) - 1, fds);
    if (size < 0 && errno == EAGAIN)
        return false;
    call->attached = fds[0];
    if (size <= (ssize_t)sizeof(reply.header))
        fail(call, size < 0 ? errno : EPIPE);
    else
        settle(call, strcmp(reply.text, AR_CONTROL_OK) == 0 ? AR_CALL_DONE : AR_CALL_FAILED,
               reply.text);
    return true;
}

void ar_process_call_look(struct ar_process_call *call, bool is_last_look)
{
    if (call->result != AR_CALL_PENDING || take_reply(call))
        return;

    const bool is_stopped = ar_process_is_stopped(call->pid);
    if (!is_stopped && !is_last_look)
        return;
    shutdown(call->socket, SHUT_RD);
    if (!take_reply(call) || call->result == AR_CALL_GONE)
        give_up(call, is_stopped);
}

void ar_process_call_end(struct ar_process_call *call)
{
    ar_sys_close(call->socket);
    ar_sys_close(call->attached);
}
