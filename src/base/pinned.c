#include "base/pinned.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/maps.h"

static bool look_for_no_buffers(char *line, void *has_buffers)
{
    if (strcmp(line, "UserBufs:\t0") == 0)
        *(bool *)has_buffers = false;
    return true;
}

static bool is_ring_with_buffers(int fd, const void *unused)
{
    static const char ring[] = "anon_inode:[io_uring]";
    char path[48];
    char target[sizeof(ring) + 1] = "";
    bool has_buffers = true;

    (void)unused;
    snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
    if (readlink(path, target, sizeof(ring)) < 0 || strcmp(target, ring) != 0)
        return false;
    snprintf(path, sizeof(path), "/proc/thread-self/fdinfo/%d", fd);
    ar_lines_walk(path, look_for_no_buffers, &has_buffers);
    return has_buffers;
}

bool ar_has_pinned_pages(void)
{
    /* VmPin can leave out the buffers of a process that may lock any amount. */
    return ar_status_field("VmPin") != 0 || ar_descriptor_find(is_ring_with_buffers, NULL) >= 0;
}
