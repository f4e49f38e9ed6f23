#include "cli/cli.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

void ar_cli_fail(int status, const char *format, ...)
{
    char message[PIPE_BUF];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    /* In one piece, since commands that run side by side share it. */
    fprintf(stderr, "anyrdma: %s\n", message);
    exit(status);
}

char *ar_cli_format(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        ar_cli_fail(EXIT_FAILURE, "out of memory");
    return text;
}

bool ar_cli_wants_help(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
            return true;
    return false;
}

void ar_cli_print_word(FILE *out, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_";

    if (*word && !word[strspn(word, plain)]) {
        fputs(word, out);
        return;
    }
    fputc('\'', out);
    for (; *word; word++) {
        if (*word == '\'')
            fputs("'\\''", out);
        else
            fputc(*word, out);
    }
    fputc('\'', out);
}

char *ar_cli_own_path(void)
{
    char *path = realpath("/proc/self/exe", NULL);

    if (!path)
        path = realpath((const char *)getauxval(AT_EXECFN), NULL);
    if (!path)
        ar_cli_fail(EXIT_FAILURE, "cannot tell where this command is installed: %m");
    return path;
}

/* Both folders are relative to the command's own, so that an installation can be moved. */
static char *find_file(const char *built_in, const char *installed_in, const char *name)
{
    const char *const folders[] = {built_in, installed_in};
    char *self = ar_cli_own_path();
    const char *home = dirname(self);
    char *found = NULL;

    for (size_t i = 0; i < ar_countof(folders) && !found; i++) {
        char *path = ar_cli_format("%s/%s/%s", home, folders[i], name);

        found = realpath(path, NULL);
        free(path);
    }
    if (!found)
        ar_cli_fail(EXIT_FAILURE, "the installation is incomplete: %s/%s/%s: %m", home,
                    installed_in, name);
    free(self);
    return found;
}

char *ar_cli_find_library(const char *name)
{
    return find_file("../lib", AR_BIN_TO_LIB, name);
}

char *ar_cli_find_program(const char *name)
{
    return find_file("../libexec/anyrdma", AR_BIN_TO_LIBEXEC "/anyrdma", name);
}

char *ar_cli_search_path(const char *name, int mode)
{
    const char *folders = getenv("PATH");

    if (strchr(name, '/'))
        return ar_cli_format("%s", name);
    for (const char *at = folders ? folders : "/bin:/usr/bin";; at++) {
        const int length = (int)strcspn(at, ":");
        char *path = ar_cli_format("%.*s%s%s", length, at, length ? "/" : "", name);

        if (access(path, mode) == 0)
            return path;
        free(path);
        at += length;
        if (!*at)
            return NULL;
    }
}

bool ar_cli_is_writable(const char *path)
{
    struct stat status;

    if (stat(path, &status) == 0) {
        errno = EISDIR;
        return !S_ISDIR(status.st_mode) && eaccess(path, W_OK) == 0;
    }
    if (errno != ENOENT)
        return false;
    /* Under another name, since a process that starts beside this one may be writing the file. */
    char *trial = ar_cli_format("%s.XXXXXX", path);
    const int fd = mkstemp(trial);
    if (fd >= 0) {
        unlink(trial);
        close(fd);
    }
    free(trial);
    return fd >= 0;
}

void ar_cli_raise_file_limit(void)
{
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

int ar_cli_finish_output(void)
{
    if (fflush(stdout) || ferror(stdout))
        ar_cli_fail(EXIT_FAILURE, "cannot write the output: %m");
    return EXIT_SUCCESS;
}
