/*
 * Adoption, for `--zerocopy always`: private pages of a region are copied into a memfd that is then
 * mapped over them, so that peers can map them too. docs/zerocopy.md gives the conditions.
 */
#pragma once

#include "core/device/device.h"

#define AR_ADOPTED_NAME "anyrdma-region"

/* Adopts the whole pages of a region that is being registered, if it may and can. */
bool ar_adopt(struct ar_device *device, uint32_t key, uintptr_t va, size_t length);

/* A new descriptor of the memfd that holds the region's whole pages, or -1. */
int ar_adopt_open(struct ar_device *device, uint32_t key);

/* Makes the region's pages private again, if it was adopted, and says whether it was. */
bool ar_adopt_undo(struct ar_device *device, uint32_t key);

/* The same at deregistration. While the kernel has pinned any page, the pages stay shared. */
bool ar_adopt_end(struct ar_device *device, uint32_t key);

/* Before the program unmaps or discards pages. Cheap when nothing is adopted. */
void ar_adopt_undo_range(uintptr_t va, size_t length);

/* Maps new anonymous pages wherever the range still maps an undone adoption's file. True if any. */
bool ar_adopt_discard(uintptr_t va, size_t length);

/* Takes ar_process.adoptions.lock, and sees to it that a child gets private pages. */
void ar_adopt_prepare_fork(void);
