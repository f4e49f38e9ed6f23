/* Alone in its file, so that a test can link the library with other numbers. */
#include "base/versions.h"

const struct ar_versions ar_versions = {
    .local = 9, .handover = 5, .cm = 6, .fabric = 1, .proxy = 6};
