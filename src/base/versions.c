/* Alone in its file, so that a test can link the library with other numbers. */
#include "base/versions.h"

const struct ar_versions ar_versions = {.local = 5, .handover = 3, .cm = 3, .proxy = 2};
