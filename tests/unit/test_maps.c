/* A walk from an address sees what the text of /proc has, whichever way the kernel answers. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/maps.h"

#include <cmocka.h>

enum {
    PAGES = 8,
};

struct listing {
    uintptr_t start;
    uintptr_t end;
    char text[4096];
};

static bool list_mapping(const struct ar_mapping *mapping, void *argument)
{
    struct listing *listing = argument;
    const size_t used = strlen(listing->text);

    snprintf(listing->text + used, sizeof(listing->text) - used, "%jx-%jx %d %d %jx %ju %s\n",
             (uintmax_t)mapping->start, (uintmax_t)mapping->end, mapping->protection,
             mapping->shared, (uintmax_t)mapping->offset, (uintmax_t)mapping->inode, mapping->name);
    return mapping->end < listing->end;
}

static bool list_if_later(const struct ar_mapping *mapping, void *listing)
{
    return mapping->end <= ((struct listing *)listing)->start || list_mapping(mapping, listing);
}

static void both_walks_agree(void **state)
{
    const size_t page = (size_t)getpagesize();
    const int file = memfd_create("some file", MFD_CLOEXEC);
    char *pages = mmap(NULL, PAGES * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    (void)state;
    assert_true(file >= 0 && pages != MAP_FAILED);
    assert_ptr_equal(mmap(pages + page, 2 * page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                          file, (off_t)page),
                     pages + page);
    assert_int_equal(munmap(pages + 4 * page, page), 0);
    assert_int_equal(mprotect(pages + 6 * page, page, PROT_READ | PROT_EXEC), 0);
    for (size_t at = page; at < 7 * page; at += page / 2) {
        struct listing whole = {(uintptr_t)pages + at, (uintptr_t)pages + 7 * page, ""};
        struct listing part = whole;

        assert_true(ar_maps_walk(list_if_later, &whole));
        assert_true(ar_maps_walk_from(part.start, list_mapping, &part));
        assert_true(strlen(whole.text) > 0);
        assert_string_equal(part.text, whole.text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(both_walks_agree)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
