/* --counters-file: a process that opened the device appends its counters when it exits. */
#include <inttypes.h>

#include "base/options.h"
#include "base/sys.h"
#include "core/device/device.h"

__attribute__((destructor)) static void append_counters(void)
{
    const struct ar_device *device = ar_process.devices;

    if (!device || !device->started || !ar_options()->counters_file)
        return;

    char line[(AR_COUNTER_COUNT + 1) * 96] = ""; /* ample for a name and 20 digits each */
    ar_append(line, "{\"pid\":%d,\"counters\":{", getpid());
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
