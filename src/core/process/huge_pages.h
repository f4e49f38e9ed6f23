/*
 * A system call pins a huge page for the price of a small one. So private memory that such calls
 * keep coming back to is collapsed into huge pages, which the kernel does atomically and in place,
 * as its own khugepaged would.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

void ar_huge_pages_start(void);

/* Counts bytes of this process's that a large system call has moved. From any thread. */
void ar_huge_pages_note(uintptr_t start, size_t length);
