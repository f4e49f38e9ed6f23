#include "base/descriptors.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/maps.h"
#include "base/sys.h"

int ar_descriptor_find(bool (*matches)(int fd, const void *argument), const void *argument)
{
    DIR *descriptors = opendir("/proc/thread-self/fd");
    int found = -1;

    /* Without a free number, every number is a descriptor. */
    if (!descriptors && errno == EMFILE)
        for (int fd = 0, end = getdtablesize(); fd < end; fd++)
            if (matches(fd, argument))
                return fd;
    if (!descriptors)
        return -1;
    for (const struct dirent *entry; found < 0 && (entry = readdir(descriptors));) {
        const int fd = (int)strtol(entry->d_name, NULL, 10);

        if (entry->d_name[0] != '.' && matches(fd, argument))
            found = fd;
    }
    closedir(descriptors);
    return found;
}

struct path {
    char text[48];
};

static struct path path_in(const char *folder, int fd)
{
    struct path path;

    snprintf(path.text, sizeof(path.text), "/proc/thread-self/%s/%d", folder, fd);
    return path;
}

int ar_descriptor_reopen(int fd, int flags)
{
    return ar_sys_open(path_in("fd", fd).text, flags);
}

bool ar_descriptor_is_file(int fd, dev_t device, ino_t inode)
{
    struct stat status;

    return fstat(fd, &status) == 0 && status.st_dev == device && status.st_ino == inode;
}

bool ar_descriptor_has_name(int fd, const char *name)
{
    char target[PATH_MAX];
    const ssize_t length = readlink(path_in("fd", fd).text, target, sizeof(target));

    return length == (ssize_t)strlen(name) && !memcmp(target, name, (size_t)length);
}

void ar_descriptor_walk_info(int fd, bool (*visit)(char *line, void *argument), void *argument)
{
    ar_lines_walk(path_in("fdinfo", fd).text, visit, argument);
}

size_t ar_descriptor_page_size(int fd)
{
    struct statfs system;

    if (fstatfs(fd, &system))
        return 0;
    return (uint32_t)system.f_type == HUGETLBFS_MAGIC ? (size_t)system.f_bsize : ar_page_size();
}
