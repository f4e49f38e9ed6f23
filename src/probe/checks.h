/* The names of the strict checks, as used in findings and in --strict-skip. Needs no device. */
#pragma once

#include <string.h>

#include "base/value.h"

#define AR_CHECK_NAMES "gid psn mtu read-depth buffer unmapped cq-size threads leak"

/* In the same order. */
enum ar_check {
    AR_CHECK_GID,
    AR_CHECK_PSN,
    AR_CHECK_MTU,
    AR_CHECK_READ_DEPTH,
    AR_CHECK_BUFFER,
    AR_CHECK_UNMAPPED,
    AR_CHECK_CQ_SIZE,
    AR_CHECK_THREADS,
    AR_CHECK_LEAK,
    AR_CHECK_COUNT,
};

/* The result has no terminator: it is `length` characters long. */
static inline const char *ar_check_name(enum ar_check check, int *length)
{
    const char *name = AR_CHECK_NAMES;

    for (enum ar_check before = 0; before < check; before++)
        name += strcspn(name, " ") + 1;
    *length = (int)strcspn(name, " ");
    return name;
}

/* Sets a bit for each check in a list. Returns NULL, or the list from its first bad word on. */
static inline const char *ar_checks_parse(const char *list, uint32_t *checks)
{
    for (;; list++) {
        const int length = (int)strcspn(list, "," AR_OPTION_SEPARATOR);
        enum ar_check check = 0;

        for (int known = 0; check < AR_CHECK_COUNT; check++)
            if (strncmp(ar_check_name(check, &known), list, (size_t)length) == 0 && known == length)
                break;
        if (check == AR_CHECK_COUNT)
            return list;
        *checks |= 1U << check;
        list += length;
        if (!*list)
            return NULL;
    }
}
