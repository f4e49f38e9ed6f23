/* The tree of vfs.h as data: its nodes, and moving among them. Real files play no part here. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "base/compiler.h"

#define AR_VFS_PATH_MAX 512

struct ar_device;

struct ar_vfs_name {
    char text[NAME_MAX + 1];
};

struct ar_vfs_text {
    char text[4096];
    size_t length;
};

/* A place in the tree. */
struct ar_vfs_entry {
    const struct ar_vfs_node *node; /* NULL for a path that the tree does not have */
    struct ar_device *device;       /* the first that has this path; NULL above all devices */
    uint32_t absent;                /* a bit for each device that does not have it */
    uint32_t index;                 /* in the nearest series above, or of the nearest node */
    uint64_t route, routes;         /* the way from the root as a number, and how many there are */
    bool is_real;                   /* set by ar_vfs_find(): the kernel answers for `path` */
    char path[AR_VFS_PATH_MAX];     /* absolute, and through no link */
};

/*
 * A folder has `children`, a link has `link`, a character device has `open`, and anything else is a
 * file. `name`, `link` and `text` are patterns (ar_sysfs_expand()). A node whose name has a
 * variable, or that has `list`, is there for each device, and those that give it one name share it.
 */
struct ar_vfs_node {
    const char *name;
    /* Names a series of up to 256 entries. False past the last. */
    bool (*list)(const char *folder, struct ar_device *device, uint32_t index,
                 struct ar_vfs_name *name);
    const struct ar_vfs_node *children; /* ends with a nameless node, whose children follow */
    const char *link;                   /* absolute */
    const char *text;
    int (*show)(const struct ar_vfs_entry *entry, struct ar_vfs_text *out); /* 0, or an errno */
    uint32_t binary_size;   /* of a file that is not a line of text */
    uint32_t index;         /* tells apart the nodes that share functions */
    int (*open)(int flags); /* a descriptor, or -1 and errno */
    dev_t (*device_number)(const struct ar_vfs_entry *entry);
};

/* clang-format off */
#define AR_VFS_FOLDER(...) .children = (const struct ar_vfs_node[]){__VA_ARGS__, {}}
/* clang-format on */

/* Starts as zeros. */
struct ar_vfs_cursor {
    uint32_t node, device, index;
};

/* The folder's next entry. False past the last. */
bool ar_vfs_next(const struct ar_vfs_entry *folder, struct ar_vfs_cursor *cursor,
                 struct ar_vfs_entry *child);

/* Moves to a child, whether the tree has it or not. False if the path would be too long. */
bool ar_vfs_step(struct ar_vfs_entry *entry, const char *name, size_t length);

/* Fills in the entry from its path. */
void ar_vfs_walk(struct ar_vfs_entry *entry);

/*
 * A number between 2^62 and 2^63 that leads to the entry in any process with the same devices. So
 * the kernel can keep it for us, with a descriptor or a process, and no table follows dup and exec.
 */
uint64_t ar_vfs_id(const struct ar_vfs_entry *entry);
bool ar_vfs_is_id(uint64_t number);
bool ar_vfs_find_id(uint64_t id, struct ar_vfs_entry *entry);

/* A link's text, which is relative as Linux's are. */
void ar_vfs_read_link(const struct ar_vfs_entry *entry, char out[AR_VFS_PATH_MAX]);

/* A file's contents now. 0, or the errno with which reading it fails. */
int ar_vfs_show(const struct ar_vfs_entry *entry, struct ar_vfs_text *out);

void ar_vfs_status(const struct ar_vfs_entry *entry, struct stat *status);
