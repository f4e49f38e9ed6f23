/*
 * A peer maps shared memory through a descriptor of its file. Shared anonymous memory has none, and
 * programs close a memfd or unlink a file once it is mapped. Without privilege such memory cannot
 * be opened again, so the hooks keep a descriptor while it is mapped, for core/memory/share.c.
 */
#pragma once

#include "base/compiler.h"

/* How many mappings are recorded. */
extern _Atomic uint32_t ar_shared_file_count;

/* For a program that loads libibverbs late: from now on its shared mappings matter. */
void ar_shared_files_start(void);

/* Whether to keep a descriptor for a shared mapping that the program is making now. */
bool ar_shared_files_wanted(void);

/* A memfd that can replace shared anonymous memory with these flags of mmap, or -1. */
int ar_shared_file_create(size_t length, int flags);

/* These keep errno. */
void ar_shared_file_mapped(uintptr_t start, size_t length, int fd);
void ar_shared_files_unmapped(uintptr_t start, size_t length);
/* After mremap has mapped what was at `from` at `start`. */
void ar_shared_file_copied(uintptr_t from, uintptr_t start, size_t length);
