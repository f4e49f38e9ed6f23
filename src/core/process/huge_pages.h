/*
 * process_vm_readv and process_vm_writev pin a huge page as fast as a small one. So private memory
 * that they copy often is collapsed into huge pages with MADV_COLLAPSE, which keeps its contents
 * and addresses, as khugepaged does.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

void ar_huge_pages_start(void);

/* Notes that a large process_vm copy used this range of our memory. From any thread. */
void ar_huge_pages_note(uintptr_t start, size_t length);
