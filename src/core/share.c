#include "core/share.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/maps.h"
#include "base/sys.h"

struct search {
    struct ar_share *share;
    char path[PATH_MAX];
};

static bool find_mapping(const struct ar_mapping *mapping, void *argument)
{
    struct search *search = argument;
    struct ar_share *share = search->share;

    if (mapping->end <= share->host)
        return true;
    /* Pages adopted for another region go back to being private when that one says so. */
    if (mapping->shared && !strstr(mapping->name, AR_ADOPTED_NAME) &&
        ar_range_within(share->host, share->length, mapping->start,
                        mapping->end - mapping->start)) {
        share->inode = mapping->inode;
        share->offset = mapping->offset + (share->host - mapping->start);
        snprintf(search->path, sizeof(search->path), "%s", mapping->name);
    }
    return false;
}

static bool is_the_file(int fd, const struct search *search)
{
    char link[48];
    char target[PATH_MAX];
    struct stat status;

    if (fstat(fd, &status) || !S_ISREG(status.st_mode) || status.st_ino != search->share->inode)
        return false;
    /* Inodes repeat across file systems, and overlays hide the device number: compare names. */
    snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", fd);
    const ssize_t length = readlink(link, target, sizeof(target));
    return length == (ssize_t)strlen(search->path) && !memcmp(target, search->path, (size_t)length);
}

static int find_open_descriptor(const struct search *search)
{
    DIR *descriptors = opendir("/proc/thread-self/fd");
    int found = -1;

    if (!descriptors)
        return -1;
    for (const struct dirent *entry; found < 0 && (entry = readdir(descriptors));) {
        const int fd = (int)strtol(entry->d_name, NULL, 10);

        if (entry->d_name[0] != '.' && is_the_file(fd, search))
            found = fd;
    }
    closedir(descriptors);
    return found;
}

static int open_by_name(const struct search *search, bool writable)
{
    struct stat status;

    /* Opening a device could have effects of its own. */
    if (stat(search->path, &status) || !S_ISREG(status.st_mode))
        return -1;
    const int fd = ar_sys_open(search->path, writable ? O_RDWR : O_RDONLY);
    if (fd < 0 || is_the_file(fd, search))
        return fd;
    ar_sys_close(fd);
    return -1;
}

bool ar_share_find(const struct ar_grant *region, struct ar_share *share)
{
    struct search search = {.share = share};

    if (!(region->flags & AR_KEY_MAPPABLE))
        return false;
    if (region->flags & AR_KEY_ADOPTED)
        return ar_adopt_find(region->key, share);

    *share = (struct ar_share){.host = ar_align_up(region->host, ar_page_size())};
    share->length = ar_align_down(region->host + region->length, ar_page_size()) - share->host;
    ar_maps_walk(find_mapping, &search);
    if (!share->inode)
        return false;
    /* Closing a duplicate would drop the program's record locks, so its own descriptor is lent. */
    share->fd = find_open_descriptor(&search);
    share->borrowed = share->fd >= 0;
    if (!share->borrowed)
        share->fd = open_by_name(&search, region->flags & IBV_ACCESS_LOCAL_WRITE);
    return share->fd >= 0;
}
