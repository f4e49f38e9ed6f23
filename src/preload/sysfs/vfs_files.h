/*
 * Open entries of the tree. Each is a memfd with an odd mode, whose times are the entry's id.
 * A file's memfd holds its text, so that it can be read in ways that no hook sees.
 */
#pragma once

#include <stdio.h>

#include "preload/sysfs/vfs_tree.h"

enum {
    AR_VFS_MAX_DESCRIPTORS = 1 << 20
};

/* As open(). */
int ar_vfs_open(const struct ar_vfs_entry *entry, int flags);

/* As fdopen(), for a stream that reads through the hooks, which libc's own do not. */
FILE *ar_vfs_open_stream(int fd);

/* Whether a real mode is that of an open entry. */
static inline bool ar_vfs_looks_open(mode_t mode)
{
    return ar_unlikely(mode == (S_IFREG | S_ISVTX | 0444));
}

/* 0, or false, if the descriptor is not ours. Both leave errno alone. */
uint64_t ar_vfs_id_of(int fd);
bool ar_vfs_find_descriptor(int fd, struct ar_vfs_entry *entry);

/* Until this is set, no descriptor needs a second look. */
extern _Atomic bool ar_vfs_was_opened;

/* A bit for each descriptor that may be ours, and at its start. */
extern _Atomic uint64_t ar_vfs_marks[AR_VFS_MAX_DESCRIPTORS / 64];

static inline bool ar_vfs_is_marked(int fd)
{
    return ar_load_relaxed(&ar_vfs_was_opened) && (unsigned int)fd < AR_VFS_MAX_DESCRIPTORS &&
           ar_unlikely(ar_load_relaxed(&ar_vfs_marks[fd / 64]) >> fd % 64 & 1);
}

void ar_vfs_mark(int fd, bool is_marked);

/* Makes the text of a descriptor of ours afresh. False, with errno, if reading it must fail. */
bool ar_vfs_refresh(int fd, struct ar_vfs_text *out);
