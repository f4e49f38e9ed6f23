#include "probe/command_line.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/sys.h"
#include "probe/fault_spec.h"

void ar_command_line_read(struct ar_command_line *line)
{
    char all[sizeof(line->words)] = "";
    const int fd = ar_sys_open("/proc/self/cmdline", O_RDONLY);
    ssize_t size = fd < 0 ? 0 : ar_sys_read(fd, all, sizeof(all) - 1);

    ar_sys_close(fd);
    if (size <= 0)
        size = snprintf(all, sizeof(all), "%.255s", program_invocation_short_name);

    const char *first = basename(all);
    line->size = (uint32_t)(all + size - first) + (size && all[size - 1]);
    memcpy(line->words, first, line->size);
}

bool ar_command_line_has(const struct ar_command_line *line, uint64_t hash)
{
    ar_command_line_for_each(word, line)
        if (ar_fault_hash(word) == hash)
            return true;
    return false;
}

bool ar_command_line_equals(const struct ar_command_line *one, const struct ar_command_line *other)
{
    return one->size == other->size && memcmp(one->words, other->words, one->size) == 0;
}
