#include "preload/netlink/processes.h"

#include <errno.h>
#include <rdma/rdma_netlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/maps.h"
#include "base/socket.h"
#include "base/sys.h"
#include "core/device/fabric_port.h"
#include "core/host/bus_names.h"
#include "probe/control_protocol.h"

enum {
    BLOCKS = 1 << (24 - AR_BLOCK_BITS),
    GLANCE_NS = 50 * 1000 * 1000,
    GLANCES = 60,
};

struct survey {
    const struct ar_host *host;
    const char *device_name;
    struct ar_nl_buffer *entries;
    bool is_listening[BLOCKS];
    pid_t silent[BLOCKS]; /* so that one with many devices is waited for once */
    size_t silent_count;
};

static bool note_block(char *line, void *argument)
{
    static const char prefix[] = " @" AR_SOCKET_PREFIX AR_BUS_SOCKET;
    struct survey *survey = argument;
    const char *name = strstr(line, prefix);

    if (name)
        survey->is_listening[strtoul(name + strlen(prefix), NULL, 10) % BLOCKS] = true;
    return true;
}

static bool is_stopped(pid_t pid)
{
    char path[32];
    char status[128] = "";

    snprintf(path, sizeof(path), "/proc/%d/stat", pid);
    ar_sys_read_file(path, status, sizeof(status) - 1);
    const char *after_name = strrchr(status, ')');
    return after_name && (!strncmp(after_name, ") T", 3) || !strncmp(after_name, ") t", 3));
}

/* A stopped process gets one glance, since under a tracer it may be stopped only for a moment. */
static bool answers(int fd, pid_t pid)
{
    for (int glance = 0; glance < GLANCES; glance++) {
        if (ar_sys_poll(fd, POLLIN, GLANCE_NS) > 0)
            return true;
        if (is_stopped(pid))
            break;
    }
    return false;
}

static int add_entries(struct ar_nl_buffer *out, int file, pid_t pid)
{
    struct stat status;
    char *data = fstat(file, &status) ? NULL : malloc((size_t)status.st_size);
    const ssize_t size = data ? pread(file, data, (size_t)status.st_size, 0) : -1;
    const int error = size < 0 ? errno : 0;
    struct ar_nl_span rest = {data, error ? 0 : (size_t)size};
    struct ar_nl_span value;

    /* gVisor gives a socket's own process as its peer. */
    if (pid == getpid())
        ar_nl_get(rest, RDMA_NLDEV_ATTR_RES_PID, &pid, sizeof(pid));
    for (uint16_t type; ar_nl_next(&rest, &type, &value);) {
        const size_t entry = ar_nl_begin_nest(out, type);

        ar_nl_append(out, value.data, value.size);
        if (pid) /* or it is in a PID namespace that we cannot see */
            ar_nl_put_u32(out, RDMA_NLDEV_ATTR_RES_PID, (uint32_t)pid);
        ar_nl_end_nest(out, entry);
    }
    free(data);
    return out->has_failed ? ENOMEM : error;
}

static int ask(struct survey *survey, int fd, pid_t pid)
{
    struct {
        struct ar_bus_header header;
        char text[128];
    } message = {.header.service = AR_BUS_CONTROL};
    const int length = snprintf(message.text, sizeof(message.text), AR_CONTROL_RESOURCES "%s",
                                survey->device_name);
    int files[AR_MAX_ATTACHED];
    int error = 0;

    if (!ar_socket_send(fd, &message, sizeof(message.header) + (size_t)length, NULL))
        return 0;
    if (!answers(fd, pid)) {
        ar_log(AR_LOG_WARNING, "netlink leaves out process %d: it does not answer; is it stopped?",
               pid);
        survey->silent[survey->silent_count++] = pid;
        return 0;
    }
    memset(message.text, 0, sizeof(message.text));
    if (ar_socket_peek(fd, &message, sizeof(message) - 1, files) < 0)
        return errno == EMFILE ? EMFILE : 0;
    /* No text comes from a process that has ended, or from a device's further blocks. */
    if (files[0] >= 0)
        error = add_entries(survey->entries, files[0], pid);
    else if (*message.text && strcmp(message.text, AR_CONTROL_OK) != 0)
        ar_log(AR_LOG_WARNING, "netlink leaves out process %d: %s", pid, message.text);
    for (size_t i = 0; i < AR_MAX_ATTACHED; i++)
        ar_sys_close(files[i]);
    return error;
}

static int visit_block(struct survey *survey, uint32_t block)
{
    const int fd = ar_block_connect(survey->host, block, false);

    if (fd < 0 && errno == EAGAIN)
        ar_log(AR_LOG_WARNING, "netlink leaves out a process that takes no more calls");
    if (fd < 0)
        return errno == ECONNREFUSED || errno == EAGAIN || errno == EPROTOTYPE ? 0 : errno;

    const struct ucred peer = ar_socket_peer(fd);
    bool is_wanted = peer.uid == geteuid();
    for (size_t i = 0; peer.pid && peer.pid != getpid() && i < survey->silent_count; i++)
        is_wanted &= survey->silent[i] != peer.pid;
    const int error = is_wanted ? ask(survey, fd, peer.pid) : 0;
    ar_sys_close(fd);
    return error;
}

/* Returns 0 or an explained errno value. */
static int find_blocks(struct survey *survey)
{
    const struct ar_fabric *fabric = survey->host->fabric;

    for (uint32_t block = 0; fabric && block < BLOCKS; block++)
        survey->is_listening[block] = ar_lid_host(fabric->state->block_lids[block]) == fabric->host;
    /* To its end first, since each connection changes that file. */
    return fabric || ar_lines_walk("/proc/net/unix", note_block, survey)
               ? 0
               : ar_refuse(errno, "netlink cannot find processes: /proc/net/unix: %m");
}

int ar_netlink_ask_processes(const struct ar_device *device, struct ar_nl_buffer *entries)
{
    struct survey *survey = calloc(1, sizeof(*survey));

    if (!survey)
        return ENOMEM;
    survey->device_name = device->config.identity.name;
    survey->entries = entries;
    survey->host = device->config.host;

    int error = ar_host_join_fabric(device->config.host) ?: find_blocks(survey);
    for (uint32_t block = 0; !error && block < BLOCKS; block++)
        if (survey->is_listening[block])
            error = visit_block(survey, block);
    free(survey);
    return error;
}
