/*
 * The files that a kernel driver would put in /sys and /dev. They are on no disk: each process
 * answers from the tree in layout.c, so there is nothing to write or to clean up.
 *
 * A hook makes the real call first, and asks here only afterwards. So other paths cost next to
 * nothing, and a bad pointer still ends in EFAULT. Folders that both have are merged. Of two other
 * entries the real one wins, unless its path has "infiniband" in it.
 */
#pragma once

#include <fcntl.h>

#include "preload/sysfs/vfs_tree.h"

/* Beside AT_SYMLINK_NOFOLLOW: also find a real folder that the tree adds entries to. */
#define AR_VFS_LISTING (1 << 30)

/*
 * Looks a path up after the real call ended with `error`, or 0. True if the call is ours to answer:
 * from the entry's node or, if it `is_real`, by trying its path instead. Leaves errno alone, but
 * for ENOTDIR if the path leads through a file of ours.
 */
bool ar_vfs_find(int folder_fd, const char *path, int error, int flags, struct ar_vfs_entry *entry);

/*
 * The same before a real call that changes something, and so must not start from the folder that
 * stands in for a working folder of ours. False whenever the working folder is real.
 */
bool ar_vfs_find_before(int folder_fd, const char *path, int flags, struct ar_vfs_entry *entry);

/* Whether a path, or a pattern of paths, starts where it could lead into the tree. */
bool ar_vfs_is_near(const char *path);

/* Whether the kernel has it, be it only as a link. */
bool ar_vfs_really_exists(const char *path);
