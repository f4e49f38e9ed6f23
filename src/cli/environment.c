#include "cli/environment.h"

#include <envz.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

#define LIBRARY "libanyrdma-preload.so"

/* The names that were set, one after another, each ending in a zero byte. */
static char *names;
static size_t names_size;

bool ar_environment_was_set(const char *name)
{
    return envz_entry(names, names_size, name);
}

static void note_name(const char *name)
{
    if (!ar_environment_was_set(name) && argz_add(&names, &names_size, name))
        ar_cli_fail(EXIT_FAILURE, "out of memory");
}

void ar_environment_take(const char *name, char *value)
{
    if (setenv(name, value, 1))
        ar_cli_fail(EXIT_FAILURE, "cannot set %s: %m", name);
    free(value);
    note_name(name);
}

static bool has_item(const char *list, const char *item)
{
    const size_t length = strlen(item);

    for (const char *at = strstr(list, item); at; at = strstr(at + 1, item))
        if ((at == list || strchr(": ", at[-1])) && strchr(": ", at[length]))
            return true;
    return false;
}

/* Puts an item at the front of a list of items joined by colons, unless it is there already. */
static void prepend(const char *name, const char *item)
{
    const char *list = getenv(name);

    if (!list || !*list)
        ar_environment_take(name, ar_cli_format("%s", item));
    else if (has_item(list, item))
        note_name(name);
    else
        ar_environment_take(name, ar_cli_format("%s:%s", item, list));
}

/* A second copy of the library, from another installation, would add a second device. */
static void drop_other_copies(void)
{
    const char *list = getenv("LD_PRELOAD");

    if (!list || !strstr(list, LIBRARY))
        return;
    char *items = ar_cli_format("%s", list);
    char *kept = ar_cli_format("%s", list);
    char *end = kept;
    *end = '\0';
    for (char *rest = items, *item; (item = strsep(&rest, ": "));) {
        const char *slash = strrchr(item, '/');

        if (*item && strcmp(slash ? slash + 1 : item, LIBRARY) != 0)
            end = stpcpy(stpcpy(end, end == kept ? "" : ":"), item);
    }
    free(items);
    ar_environment_take("LD_PRELOAD", kept);
}

void ar_environment_preload(void)
{
    char *path = ar_cli_find_library(LIBRARY);

    drop_other_copies();
    /* The loader has no quoting. It splits LD_PRELOAD at spaces too, but not its search path. */
    if (strpbrk(path, ":;"))
        ar_cli_fail(EXIT_FAILURE, "cannot preload %s: its path holds ':' or ';'", path);
    if (strchr(path, ' ')) {
        prepend("LD_LIBRARY_PATH", dirname(path));
        prepend("LD_PRELOAD", LIBRARY);
    } else {
        prepend("LD_PRELOAD", path);
    }
    free(path);
#ifdef AR_SANITIZER_RUNTIME
    prepend("LD_PRELOAD", AR_SANITIZER_RUNTIME);
#endif
    /* A program built with gcc's AddressSanitizer refuses to start behind a preloaded library. */
    prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
}

void ar_environment_print(void)
{
    for (const char *name = NULL; (name = argz_next(names, names_size, name));) {
        printf("export %s='", name);
        for (const char *letter = getenv(name); letter && *letter; letter++) {
            if (*letter == '\'')
                fputs("'\\''", stdout);
            else
                putchar(*letter);
        }
        puts("'");
    }
}
