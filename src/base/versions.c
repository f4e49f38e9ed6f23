/* Alone in its file, so that a test can link the library with other numbers. */
#include "base/versions.h"

const struct ar_versions ar_versions = {.local = 4, .handover = 2, .cm = 2, .proxy = 1};
