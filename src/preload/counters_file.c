/* --counters-file: a process appends the counters of each device that it opened, when it exits. */
#include <inttypes.h>

#include "base/options.h"
#include "base/sys.h"
#include "core/device/device.h"

static void append_line(const struct ar_device *device)
{
    char line[(AR_COUNTER_COUNT + 2) * 96] = ""; /* ample for a name and 20 digits each */

    /* No character of a device's name needs quoting. */
    ar_append(line, "{\"pid\":%d,\"device\":\"%s\",\"counters\":{", getpid(), device->ibv.name);
    for (enum ar_counter counter = 0; counter < AR_COUNTER_COUNT; counter++)
        ar_append(line, "\"%s\":%" PRIu64 "%s", ar_counter_name(counter),
                  ar_counter_read(device, counter), counter + 1 < AR_COUNTER_COUNT ? "," : "}}\n");

    /* One write, so that the lines of several processes do not mix. */
    const char *path = ar_options()->counters_file;
    const int fd = (int)syscall(SYS_openat, AT_FDCWD, path,
                                O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666);
    if (fd < 0 || ar_sys_write(fd, line, strlen(line)) != (ssize_t)strlen(line))
        ar_explain("cannot append the counters to %s: %m", path);
    ar_sys_close(fd);
}

__attribute__((destructor)) static void append_counters(void)
{
    if (!ar_process.devices || !ar_options()->counters_file)
        return;
    ar_host_for_each_device(ar_process.devices->config.host, device)
        if (device->started)
            append_line(device);
}
