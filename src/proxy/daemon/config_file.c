/* The config file: INI, as people type it. inih splits the lines. */
#include <errno.h>
#include <ini.h>
#include <string.h>

#include "proxy/daemon/config.h"

#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    LINE_BYTES = 8192,
    MAX_SETTINGS = 32,
};

struct reading {
    struct ar_proxy_config *config;
    FILE *file;
    int line;
    int first_lines[MAX_SETTINGS]; /* where each setting was given */
    bool failed;
    struct ar_proxy_problem problem;
};

#define FAIL(reading, ...)                                                            \
    (snprintf((reading)->problem.text, sizeof((reading)->problem.text), __VA_ARGS__), \
     (reading)->failed = true)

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

/* No-break spaces come with text that was copied from a web page. */
static void mend_spaces(char *line)
{
    for (char *space; (space = strstr(line, "\xc2\xa0"));) {
        *space = ' ';
        memmove(space + 1, space + 2, strlen(space + 2) + 1);
    }
}

/* Ends lines at LF, CRLF or CR. Indentation goes, which inih would take for a continuation. */
static char *read_line(char *line, int room, void *stream)
{
    struct reading *reading = stream;
    int length = 0;
    int letter = reading->failed ? EOF : getc(reading->file);

    if (letter == EOF)
        return NULL;
    reading->line++;
    for (; letter != EOF && letter != '\n' && letter != '\r'; letter = getc(reading->file)) {
        if (!letter || length == room - 2) {
            FAIL(reading, letter ? "the line is too long"
                                 : "it is not plain text; if it is UTF-16, save it as UTF-8");
            return NULL;
        }
        line[length++] = (char)letter;
    }
    if (letter == '\r' && (letter = getc(reading->file)) != '\n')
        ungetc(letter, reading->file);
    line[length] = 0;
    mend_spaces(line);

    const char *start = line + (strncmp(line, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0);
    start += strspn(start, BLANKS);
    memmove(line, start, strlen(start) + 1);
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

static int take_setting(void *user, const char *section, const char *name, const char *value)
{
    struct reading *reading = user;
    const struct ar_proxy_setting *setting = ar_proxy_setting_find(name, &reading->problem);
    const size_t length = strlen(value);
    const bool is_quoted = length >= 2 && strchr("\"'", *value) && value[length - 1] == *value;
    char text[LINE_BYTES];

    snprintf(text, sizeof(text), "%.*s", (int)length - 2 * is_quoted, value + is_quoted);
    if (!is_our_section(section)) {
        FAIL(reading, "'%.64s' is in the unknown section [%s]; expected [proxy] or none", name,
             section);
    } else if (setting && reading->first_lines[setting - ar_proxy_settings]) {
        FAIL(reading, "%s was already given in line %d", setting->name,
             reading->first_lines[setting - ar_proxy_settings]);
    } else if (setting && ar_proxy_config_set(reading->config, setting, text, &reading->problem)) {
        reading->first_lines[setting - ar_proxy_settings] = reading->line;
    } else {
        reading->failed = true;
    }
    return !reading->failed;
}

bool ar_proxy_config_read(struct ar_proxy_config *config, FILE *file, const char *name,
                          struct ar_proxy_problem *problem)
{
    struct reading reading = {.config = config, .file = file};

    /* Debian's inih takes these when it runs. Elsewhere a line holds 200 bytes. */
#ifdef AR_INIH_HAS_VARIABLES
    ini_max_line = LINE_BYTES;
    ini_allow_inline_comments = false;
#endif
    const int bad_line = ini_parse_stream(read_line, &reading, take_setting, &reading);

    if (bad_line && (!reading.failed || bad_line < reading.line)) {
        reading.line = bad_line;
        FAIL(&reading, "expected KEY = VALUE, [proxy] or a comment");
    }
    if (ferror(file))
        FAIL(&reading, "cannot read it: %s", strerror(errno));
    snprintf(problem->text, sizeof(problem->text), "%.400s:%d: %.600s", name, reading.line,
             reading.problem.text);
    return !reading.failed;
}
