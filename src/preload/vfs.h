/*
 * The few files that a kernel driver would put in /sys and /dev. They are on no disk: each process
 * answers from the tree in sysfs.c, so there is nothing to write or to clean up.
 *
 * A hook makes the real call first, and asks here only afterwards. So real files win, other paths
 * cost next to nothing, and a bad pointer still ends in EFAULT.
 */
#pragma once

#include <sys/stat.h>

#include "base/compiler.h"

#define AR_VFS_PATH_MAX 256
#define AR_VFS_TEXT_MAX 1024

struct ar_vfs_text {
    char text[AR_VFS_TEXT_MAX];
};

/*
 * A folder has `children`, a character device has `open`, and anything else is a file.
 * A node with `list` stands for a series of entries, which its functions tell apart by `index`.
 */
struct ar_vfs_node {
    const char *name;
    bool (*list)(uint32_t index, struct ar_vfs_text *name); /* false past the last */
    const struct ar_vfs_node *children;                     /* ends with an empty node */
    const char *text;                                       /* a file that never changes */
    int (*show)(uint32_t index, struct ar_vfs_text *out);   /* 0, or an errno */
    int (*open)(int flags);                                 /* a descriptor, or -1 and errno */
    dev_t (*device_number)(void);
};

struct ar_vfs_entry {
    const struct ar_vfs_node *node; /* NULL for a path that leads out of the tree */
    uint32_t index;
    char path[AR_VFS_PATH_MAX];
};

/*
 * Looks a path up after the real call ended with `error`, or 0. True if the call is ours to answer:
 * with an entry of the tree, or, if the path starts at a folder of ours but names nothing in it,
 * by trying entry->path instead. Leaves errno alone.
 */
bool ar_vfs_find(int folder_fd, const char *path, int error, struct ar_vfs_entry *entry);

/* Whether a descriptor, whose real status has this mode and link count, is a folder of ours. */
bool ar_vfs_find_open_folder(int fd, mode_t mode, nlink_t links, struct ar_vfs_entry *entry);

/* The entry at a position, counted from 0, in a folder. False past the last. */
bool ar_vfs_child(const struct ar_vfs_entry *folder, uint32_t position, struct ar_vfs_entry *child);

void ar_vfs_status(const struct ar_vfs_entry *entry, struct stat *status);

/* As open(). A file's text is taken now. */
int ar_vfs_open(const struct ar_vfs_entry *entry, int flags);

/* Hides the tree from this thread, while libibverbs looks for the kernel's devices. */
void ar_vfs_hide(bool hidden);
