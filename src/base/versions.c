/* Alone in its file, so that a test can link the library with other numbers. */
#include "base/versions.h"

const struct ar_versions ar_versions = {.local = 6, .handover = 4, .cm = 4, .proxy = 4};
