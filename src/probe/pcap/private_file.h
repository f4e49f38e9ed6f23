/* Files for one user's eyes only, also in a folder that others can write to. */
#pragma once

#include <stdbool.h>

/*
 * Opens or creates a regular file of this user's, through no link that another has planted.
 * Returns the descriptor; or -1, with the reason in `problem`.
 */
int ar_private_file_open(const char *path, int flags, const char **problem);

/* Takes all rights from the group and others, and says so. False if they keep some. */
bool ar_private_file_restrict(int fd, const char *path);
