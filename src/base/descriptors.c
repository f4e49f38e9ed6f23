#include "base/descriptors.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/sys.h"

int ar_descriptor_find(bool (*matches)(int fd, const void *argument), const void *argument)
{
    DIR *descriptors = opendir("/proc/thread-self/fd");
    int found = -1;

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

int ar_descriptor_reopen(int fd, int flags)
{
    char path[48];

    snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
    return ar_sys_open(path, flags);
}
