/* Private and shared memory of every kind, for cases that unmap and replace it. */
#pragma once

#include <sys/mman.h>
#include <sys/types.h>

#include "case.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define PRIVATE_PAGES (MAP_PRIVATE | MAP_ANONYMOUS)

/* An unused range, far from where the kernel puts mappings, so that a hole in it stays empty. */
uint8_t *lonely_address(size_t size);
uint8_t *map_lonely_pages(size_t size);

/* Fills memory that no key may reach with bytes that no pattern holds. */
void paint_foreign(uint8_t *bytes, size_t size);
bool is_all_foreign(const uint8_t *bytes, size_t size);
bool has_foreign_word(const uint8_t *bytes, size_t size);
/* New private pages at just this place, painted. `flag` is MAP_FIXED, or 0 for a mere hint. */
void map_foreign(uint8_t *place, size_t size, int flag);

enum sharing {
    SHARED_ANONYMOUS,
    SHARED_SYSV, /* marked for removal once it is attached, so that no failure leaves it behind */
    SHARED_CLOSED_MEMFD,
    SHARED_UNLINKED_FILE,
    SHARED_HUGE, /* skips the case if there are no huge pages */
};

/*
 * New shared memory, of which the process keeps no descriptor. It replaces what is at `place`, if
 * that is given. `view`, if given, receives a second mapping of the same pages.
 */
uint8_t *map_shared(enum sharing kind, size_t size, uint8_t *place, uint8_t **view);
/* An empty file of this size, in memory. */
int new_memory_file(size_t size);
size_t huge_page_size(void);

/* What /proc/PID/maps says of a mapping. */
struct mapping {
    uintptr_t start;
    uintptr_t end;
    char rights[5];
    dev_t device;
    ino_t inode;
    char name[128];
};

struct mapping mapping_at(const void *address);
/* Whether the process maps the file that lies behind `mapping`. */
bool maps_same_file(pid_t process, const struct mapping *mapping);
