#include "probe/profile/text.h"

#include <stdlib.h>

#include "probe/profile/keys.h"

/* The last byte of a terminal's escape sequence, such as ESC [ 1 m or ESC ( B. */
static const char *end_of_escape(const char *at)
{
    const char least_final = at[1] == '[' ? '@' : '0';

    at += at[1] == '[';
    while (at[1] > ' ' && at[1] < least_final)
        at++;
    return at + (at[1] >= least_final && at[1] <= '~');
}

/* Drops zero bytes and terminal escapes. Keys and values are ASCII, so the rest becomes space. */
static void make_plain(char *text, size_t length)
{
    char *to = text;

    for (size_t i = 0; i < length; i++)
        if (text[i])
            *to++ = text[i];
    *to = '\0';
    to = text;
    for (const char *at = text; *at; at++) {
        if (*at == '\033') {
            at = end_of_escape(at);
        } else if (*at == '\\' && at[1] && strchr("nrt", at[1])) { /* quoted in a log */
            *to++ = ' ';
            at++;
        } else {
            *to++ = *at == '\n' || (*at > ' ' && *at < 0x7f) ? *at : ' ';
        }
    }
    *to = '\0';
}

/* Whether the text has what only `ibv_devinfo` prints. */
static bool is_devinfo(const char *text)
{
    return strcasestr(text, "hca_id") || strcasestr(text, "max_pkeys") ||
           strcasestr(text, "page_size_cap");
}

/* In pasted output, a # right after a word belongs to a prompt or to a line's prefix. */
static void blank_comments(char *text, bool is_pasted)
{
    bool starts_line = true;

    for (char *at = text; *at; at++) {
        const bool starts_word = starts_line || at[-1] == ' ';

        if ((*at == '#' && (starts_word || !is_pasted)) || (*at == ';' && starts_line) ||
            (*at == '/' && at[1] == '/' && starts_word))
            memset(at, ' ', strcspn(at, "\n"));
        starts_line = *at == '\n' || (starts_line && *at == ' ');
    }
}

/* The first limit or name with its value, before `end`; else `end`. */
static char *find_figure(char *at, char *end)
{
    for (size_t length; at < end; at += length ? length : 1) {
        length = strspn(at, AR_WORD_LETTERS);
        if (!length || !memchr(at, '_', length) || !ar_key_find(at, length))
            continue;

        const char *colon = ar_key_end(at, length);
        if (ar_is_separator(*colon) && strspn(colon + 1 + strspn(colon + 1, " "), AR_WORD_LETTERS))
            return at;
    }
    return end;
}

/* Whether a line has a prompt or the command, ahead of any key or comment. */
static bool is_command(const char *line)
{
    const char *start = line + strspn(line, " ");
    bool has_place = false; /* a user or a folder */
    bool has_colon = false;

    for (const char *at = start; *at && *at != '\n';) {
        const size_t length = strspn(at, AR_WORD_LETTERS);

        if (ar_starts_with(at, "ibv_devinfo"))
            return true;
        if ((length && ar_key_find(at, length) && (at == start || at[-1] != '/')) ||
            *start == ';' || ar_starts_with(start, "//"))
            return false;
        if (!length && strchr(" \n", at[1]) &&
            (strchr("$%", *at) || (*at == '#' && has_place) ||
             (*at == '>' && (has_place || has_colon) && !strchr("> ", at[-1]))))
            return true;
        if (*at == '#' && (at == start || at[-1] == ' '))
            return false;
        has_place |= strchr("@~/\\", *at) != NULL;
        has_colon |= *at == ':';
        at += length ? length : 1;
    }
    return false;
}

/* A command may name keys, as grep's does. Output may follow on its line if line ends were lost. */
static bool blank_commands(char *text)
{
    bool has_any = false;

    for (char *line = text, *end; *line; line = end + (*end == '\n')) {
        end = line + strcspn(line, "\n");
        if (is_command(line)) {
            memset(line, ' ', (size_t)(find_figure(line, end) - line));
            has_any = true;
        }
        /* Root's bare prompt goes as a comment. */
        has_any |= ar_starts_with(line + strspn(line, "# "), "ibv_devinfo");
    }
    return has_any;
}

bool ar_paste_clean(char *text, size_t length, bool *is_output)
{
    make_plain(text, length);

    const bool is_pasted = is_devinfo(text);
    *is_output = blank_commands(text) || is_pasted;

    char *uncommented = strdup(text);
    if (!uncommented)
        return false;
    blank_comments(uncommented, is_pasted);
    /* If every key is behind a #, that is a root prompt or a build log's prefix, not a comment. */
    if (!*is_output || *find_figure(uncommented, strchr(uncommented, '\0')))
        memcpy(text, uncommented, strlen(text));
    free(uncommented);
    return true;
}
