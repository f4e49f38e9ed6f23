/* Alone in its file, so that a test can link the library with other numbers. */
#include "base/versions.h"

const struct ar_versions ar_versions = {.local = 7, .handover = 4, .cm = 5, .proxy = 5};
