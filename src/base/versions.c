/* Alone in its file, so that a test can link the library with other numbers. */
#include "base/versions.h"

const struct ar_versions ar_versions = {.local = 2, .handover = 1, .cm = 1, .proxy = 1};
