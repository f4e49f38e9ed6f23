#include "base/fork_copy.h"

#include "base/copy.h"
#include "base/sys.h"

/* In a page of its own, after the copy. */
struct snapshot {
    struct snapshot *next;
    uintptr_t start;
    size_t length;
    int protection;
};

static struct snapshot *snapshots; /* under the locks that a fork holds */

void ar_fork_copy_finish(bool in_child)
{
    while (snapshots) {
        const struct snapshot taken = *snapshots;
        char *copy = (char *)snapshots - taken.length;

        syscall(SYS_munmap, snapshots, ar_page_size());
        snapshots = taken.next;
        if (in_child) {
            syscall(SYS_mprotect, copy, taken.length, taken.protection);
            if (syscall(SYS_mremap, copy, taken.length, taken.length, MREMAP_MAYMOVE | MREMAP_FIXED,
                        taken.start) != -1)
                continue;
        }
        syscall(SYS_munmap, copy, taken.length);
    }
}

void ar_fork_copy_take(uintptr_t start, size_t length, int protection)
{
    char *copy = mmap(NULL, length + ar_page_size(), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (copy == MAP_FAILED)
        return;
    if (protection & PROT_READ)
        ar_copy_out(copy, (const void *)start, length);

    struct snapshot *snapshot = (struct snapshot *)(copy + length);
    *snapshot = (struct snapshot){snapshots, start, length, protection};
    snapshots = snapshot;
}
