/* Words for a resource that has run out. */
#pragma once

#include <stdbool.h>

#include "base/log.h"

/* Whether the errno value says so. */
bool ar_is_shortage(int error);

/*
 * What went wrong. For a shortage it names the limit that was reached, and how to raise it.
 * ar_shortage(error).text lasts to the end of the statement. It does not change errno.
 */
struct ar_shortage {
    char text[192];
};
struct ar_shortage ar_shortage(int error);

/* ar_refuse(), with that text after a colon. */
#define ar_refuse_for(error, format, ...)                                            \
    ({                                                                               \
        const int lacking = (error);                                                 \
        ar_refuse(lacking, format ": %s", ##__VA_ARGS__, ar_shortage(lacking).text); \
    })
