#include "cli/program.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/arguments.h"
#include "cli/cli.h"

/* execvp also gives EACCES for a missing program, if a folder in PATH may not be searched. */
static int start_error(const char *program)
{
    if (errno != EACCES)
        return errno;
    char *path = ar_cli_search_path(program, F_OK);
    const int error = path ? EACCES : ENOENT;
    free(path);
    return error;
}

void ar_cli_become_program(char **program)
{
    execvp(*program, program);
    errno = start_error(*program);
    ar_cli_fail(errno == ENOENT || errno == ENOTDIR ? AR_EXIT_NOT_FOUND : AR_EXIT_CANNOT_RUN,
                "cannot run '%s': %m%s", *program, ar_arguments_hint());
}
