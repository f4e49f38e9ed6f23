/*
 * A working folder in the tree. The kernel cannot go there, so the process waits in a real folder
 * where nothing can be made, and the entry's id is its soft value of a resource limit that Linux
 * ignores. Like a working folder, a limit is shared by threads and passes through fork, vfork
 * and exec, whatever the program does to its descriptors and its environment.
 */
#pragma once

#include "preload/sysfs/vfs_tree.h"

/* False if the working folder is certainly real. Only the first call makes a system call. */
bool ar_vfs_may_be_cwd(void);

/* False if the working folder is real. Leaves errno alone. */
bool ar_vfs_find_cwd(struct ar_vfs_entry *entry);

/* As chdir(). */
int ar_vfs_enter(const struct ar_vfs_entry *entry);

/* After a change to a real folder. */
void ar_vfs_leave(void);
