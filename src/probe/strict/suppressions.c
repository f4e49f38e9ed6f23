#include "probe/strict/suppressions.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include "base/text_file.h"

#define refuse(suppressions, ...) (ar_append((suppressions)->problem.text, __VA_ARGS__), false)

static char *trim(char *text, const char *spare)
{
    char *end = strchr(text, '\0');

    text += strspn(text, spare);
    while (end > text && strchr(spare, end[-1]))
        end--;
    *end = '\0';
    return text;
}

/* 0 if there is no such check. */
static uint32_t checks_named(const char *name)
{
    for (enum ar_check check = 0; check < AR_CHECK_COUNT; check++)
        if (ar_word_index(ar_check_names[check], name) == 0)
            return 1U << check;
    return strcmp(name, "*") == 0 ? AR_ALL_CHECKS : 0;
}

static bool read_line(struct ar_suppressions *suppressions, char *line)
{
    char *colon = strchr(line, ':');
    struct ar_suppression added = {0};

    if (!colon || colon[1] == ':')
        return refuse(suppressions, "expected CHECK:NAME, such as buffer:%.100s or *:%.100s", line,
                      line);
    *colon = '\0';
    for (char *name; (name = strsep(&line, ","));) {
        name = trim(name, " \t");
        if (!checks_named(name))
            return refuse(suppressions, "unknown check '%.60s'; expected * or one of %s", name,
                          AR_CHECK_NAMES);
        added.checks |= checks_named(name);
    }

    char *pattern = trim(colon + 1, " \t\"'");
    const size_t length = strlen(pattern);
    if (length > 2 && strcmp(pattern + length - 2, "()") == 0)
        pattern[length - 2] = '\0';
    if (!*pattern)
        return refuse(suppressions, "expected a function or a library after the colon");
    if (suppressions->count == AR_MAX_SUPPRESSIONS)
        return refuse(suppressions, "a file can have %d suppressions", AR_MAX_SUPPRESSIONS);
    added.pattern = pattern;
    suppressions->at[suppressions->count++] = added;
    return true;
}

bool ar_suppressions_read(const char *path, struct ar_suppressions *suppressions)
{
    const char *problem = "every process reads it, so it must be a regular file";
    struct stat status;
    size_t length = 0;
    unsigned int number = 0;

    suppressions->count = 0;
    suppressions->problem.text[0] = '\0';
    suppressions->text = stat(path, &status) == 0 && !S_ISREG(status.st_mode)
                             ? NULL
                             : ar_text_file_read(path, &length, &problem);
    if (!suppressions->text || strlen(suppressions->text) != length)
        return refuse(suppressions, "cannot read the suppressions in %.500s: %s", path,
                      suppressions->text ? "it is not text" : problem);
    for (char *rest = suppressions->text, *line; (line = strsep(&rest, "\n"));) {
        snprintf(suppressions->problem.text, sizeof(suppressions->problem.text),
                 "%.500s:%u: ", path, ++number);
        line = trim(strsep(&line, "#"), " \t");
        if (*line && !read_line(suppressions, line))
            return false;
    }
    return true;
}

/* The whole name, or its part before a dot or a parenthesis: libucp for libucp.so.0, f for f(int).
 */
static bool matches(const char *pattern, const char *name)
{
    char start[1024];

    if (strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0)
        return true;
    for (const char *end = name; (end = strpbrk(end + 1, ".(<"));) {
        snprintf(start, sizeof(start), "%.*s", (int)(end - name), name);
        if (fnmatch(pattern, start, 0) == 0)
            return true;
    }
    return false;
}

/* The name of a template's instance starts with its return type. */
static bool matches_function(const char *pattern, const char *function)
{
    for (const char *name = function; name; name = strchr(name, ' ')) {
        name += *name == ' ';
        if (name > function + strcspn(function, "("))
            break;
        if (*name && matches(pattern, name))
            return true;
    }
    return false;
}

uint32_t ar_suppressions_match(const struct ar_suppressions *suppressions, const char *function,
                               const char *file)
{
    uint32_t checks = 0;

    for (size_t i = 0; i < suppressions->count; i++) {
        const char *pattern = suppressions->at[i].pattern;

        if (matches_function(pattern, function) ||
            matches(pattern, strchr(pattern, '/') ? file : basename(file)))
            checks |= suppressions->at[i].checks;
    }
    return checks;
}
