#include "base/pinned.h"

#include <string.h>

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
    bool has_buffers = ar_descriptor_has_name(fd, "anon_inode:[io_uring]");

    (void)unused;
    if (has_buffers)
        ar_descriptor_walk_info(fd, look_for_no_buffers, &has_buffers);
    return has_buffers;
}

bool ar_has_pinned_pages(void)
{
    /* VmPin can leave out the buffers of a process that may lock any amount. */
    return ar_status_field("VmPin") != 0 || ar_descriptor_find(is_ring_with_buffers, NULL) >= 0;
}
