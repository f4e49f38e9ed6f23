#include "proxy/daemon/config_file.h"

#include <ini.h>
#include <stdlib.h>
#include <string.h>

#include "base/text_file.h"

#define BLANKS " \t"

enum {
    LINE_BYTES = 8192
};

struct reading {
    struct ar_proxy_config *config;
    const char *next, *end; /* of the text */
    int line;
    int first_lines[AR_PROXY_SETTINGS]; /* where each setting was given */
    char problem[600];                  /* empty until something is wrong */
};

#define FAIL(reading, ...) ar_append((reading)->problem, __VA_ARGS__)

/* A comment starts the line or follows a blank, and is not between quotes. */
static void cut_comment(char *line)
{
    char quote = 0;

    for (char *at = line; *at; at++) {
        const bool starts_word = at == line || strchr(BLANKS "=", at[-1]);

        if (quote && *at == quote) {
            quote = 0;
        } else if (!quote && starts_word && strchr("\"'", *at)) {
            quote = *at;
        } else if (!quote && starts_word && strchr("#;", *at)) {
            *at = 0;
            return;
        }
    }
}

/* Hands inih a line without its indentation, which it would take for a continuation. */
static char *read_line(char *line, int room, void *stream)
{
    struct reading *reading = stream;

    if (*reading->problem || reading->next >= reading->end)
        return NULL;
    const char *start = reading->next + strspn(reading->next, BLANKS);
    const char *stop = strchrnul(start, '\n');

    reading->line++;
    reading->next = stop + 1;
    if (!*stop && stop < reading->end)
        FAIL(reading, "it is not plain text; if it is UTF-16, save it as UTF-8");
    else if (snprintf(line, (size_t)room, "%.*s", (int)(stop - start), start) > room - 2)
        FAIL(reading, "the line has more than %d bytes", room - 2);
    if (*reading->problem)
        return NULL;
    cut_comment(line);
    return line;
}

static bool is_our_section(const char *section)
{
    section += strspn(section, BLANKS);
    if (strncasecmp(section, "proxy", 5) == 0)
        section += 5;
    return !section[strspn(section, BLANKS)];
}

static void refuse_key(struct reading *reading, const char *name)
{
    FAIL(reading, "unknown key '%.64s'; expected", name);
    for (size_t i = 0; i < AR_PROXY_SETTINGS; i++)
        FAIL(reading, "%s %s", i ? "," : "", ar_proxy_settings[i].name);
}

static int take_setting(void *user, const char *section, const char *name, const char *value)
{
    struct reading *reading = user;
    const struct ar_option *setting = ar_option_find(ar_proxy_settings, name, strlen(name));
    const size_t length = strlen(value);
    const bool is_quoted = length >= 2 && strchr("\"'", *value) && value[length - 1] == *value;
    char text[LINE_BYTES];

    snprintf(text, sizeof(text), "%.*s", (int)length - 2 * is_quoted, value + is_quoted);
    if (!is_our_section(section))
        FAIL(reading, "'%.64s' is in the unknown section [%s]; expected [proxy] or none", name,
             section);
    else if (!setting)
        refuse_key(reading, name);
    else if (reading->first_lines[setting - ar_proxy_settings])
        FAIL(reading, "%s was already given in line %d", setting->name,
             reading->first_lines[setting - ar_proxy_settings]);
    else if (!ar_option_parse(setting, text, reading->config))
        FAIL(reading, "invalid value '%.200s' for %s; expected %.200s", text, setting->name,
             ar_option_expected(setting).text);
    else
        reading->first_lines[setting - ar_proxy_settings] = reading->line;
    return !*reading->problem;
}

bool ar_proxy_config_read(struct ar_proxy_config *config, const char *path,
                          struct ar_phrase *problem)
{
    const char *reason;
    size_t length;
    char *text = ar_text_file_read(path, &length, &reason);

    if (!text) {
        snprintf(problem->text, sizeof(problem->text), "cannot read %.400s: %s", path, reason);
        return false;
    }
    struct reading reading = {.config = config, .next = text, .end = text + length};

    /* Debian's inih takes these when it runs. Elsewhere a line holds 200 bytes. */
#ifdef AR_INIH_HAS_VARIABLES
    ini_max_line = LINE_BYTES;
    ini_allow_inline_comments = false;
#endif
    const int bad_line = ini_parse_stream(read_line, &reading, take_setting, &reading);

    if (bad_line && (!*reading.problem || bad_line < reading.line)) {
        reading.line = bad_line;
        snprintf(reading.problem, sizeof(reading.problem),
                 "expected KEY = VALUE, [proxy] or a comment");
    }
    snprintf(problem->text, sizeof(problem->text), "%.400s:%d: %s", path, reading.line,
             reading.problem);
    free(text);
    return !*reading.problem;
}
