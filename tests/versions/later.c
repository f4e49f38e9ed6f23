/* Linked in place of src/base/versions.c, this makes a release in which every protocol differs. */
#include "base/versions.h"

const struct ar_versions ar_versions = {
    .local = 99, .handover = 99, .cm = 99, .fabric = 99, .proxy = 99};
