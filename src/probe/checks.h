/* The names of the strict checks, as used in findings and in --strict-skip. Needs no device. */
#pragma once

#include <string.h>

#include "base/value.h"

#define AR_CHECKS(X)                  \
    X(GID, "gid")                     \
    X(ADDRESS, "address")             \
    X(PSN, "psn")                     \
    X(MTU, "mtu")                     \
    X(READ_DEPTH, "read-depth")       \
    X(BUFFER, "buffer")               \
    X(FENCE, "fence")                 \
    X(UNMAPPED, "unmapped")           \
    X(FREED, "freed")                 \
    X(RECEIVE, "receive")             \
    X(CQ_SIZE, "cq-size")             \
    X(THREADS, "threads")             \
    X(LATE_LISTENER, "late-listener") \
    X(LATE_RECEIVE, "late-receive")   \
    X(LEAK, "leak")

#define AR_CHECK_ID(id, name) AR_CHECK_##id,
#define AR_CHECK_NAME(id, name) name,
#define AR_CHECK_WORD(id, name) " " name
#define AR_CHECK_NAMES (&AR_CHECKS(AR_CHECK_WORD)[1]) /* one string, for messages */

enum ar_check {
    AR_CHECKS(AR_CHECK_ID) AR_CHECK_COUNT
};

#define AR_ALL_CHECKS ((1U << AR_CHECK_COUNT) - 1)

static const char *const ar_check_names[] = {AR_CHECKS(AR_CHECK_NAME)};

/* Sets a bit for each check in a list. Returns NULL, or the list from its first bad word on. */
static inline const char *ar_checks_parse(const char *list, uint32_t *checks)
{
    for (;; list++) {
        const size_t length = strcspn(list, "," AR_OPTION_SEPARATOR);
        enum ar_check check = 0;

        while (check < AR_CHECK_COUNT &&
               (strncmp(ar_check_names[check], list, length) != 0 || ar_check_names[check][length]))
            check++;
        if (check == AR_CHECK_COUNT)
            return list;
        *checks |= 1U << check;
        list += length;
        if (!*list)
            return NULL;
    }
}
