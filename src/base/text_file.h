/* Reads a config or a profile, however an editor or a shell has saved it. */
#pragma once

#include <stddef.h>

/*
 * Returns the text, to be freed, with LF for line ends and spaces for no-break spaces and
 * byte-order marks. UTF-16 becomes UTF-8; other bytes stay, zeros too, since a path may be in any
 * encoding. The file may be a pipe. NULL, and why in `problem`, if it is unreadable or past 1 MiB.
 */
char *ar_text_file_read(const char *path, size_t *length, const char **problem);
