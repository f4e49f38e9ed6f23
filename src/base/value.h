/* Options and their value types, so that every command and file takes the same spellings. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "base/compiler.h"

/* Joins the uses of a repeatable option in its variable. */
#define AR_OPTION_SEPARATOR ";"

/* A row of a table, which ends with a row that has no name. */
struct ar_option {
    const char *name; /* without the dashes */
    const struct ar_value_type *type;
    size_t field;            /* offset in the struct that the table fills */
    const char *placeholder; /* what help calls the value; for a choice, its words joined by | */
    const char *initial;     /* the value when none is given, or NULL */
    uint64_t least, most;    /* bounds on a number */
    char letter;             /* of the short option, or 0 */
    int tag;                 /* for the table's owner */
    const char *implied;     /* if set, --NAME alone means this and a value needs --NAME=VALUE */
    const char *help;
};

struct ar_value_type {
    bool (*parse)(const struct ar_option *option, const char *text, void *field);
    void (*print)(const struct ar_option *option, const void *field, FILE *out); /* may be NULL */
    const char *expected; /* for messages; NULL if the placeholder says it */
    uint32_t range_unit;  /* if set, messages give the bounds, divided by this */
};

extern const struct ar_value_type ar_flag_type;   /* bool */
extern const struct ar_value_type ar_choice_type; /* int or enum: the index of the word */
extern const struct ar_value_type ar_count_type, ar_size_type, ar_power_type; /* uint64_t */
extern const struct ar_value_type ar_duration_type; /* uint64_t milliseconds, typed as seconds */
/* const char *, which points into the text that was parsed */
extern const struct ar_value_type ar_text_type, ar_path_type, ar_list_type;

/* Returned by value, so it lasts to the end of the statement. */
struct ar_phrase {
    char text[1024];
};

/* Adds to the text in an array, as far as it fits. */
#define ar_append(array, ...) \
    snprintf(strchr(array, '\0'), sizeof(array) - strlen(array), __VA_ARGS__)

/* Letter case does not count in these two, and `_` is the same as `-`. NULL or -1 if not found. */
const struct ar_option *ar_option_find(const struct ar_option *table, const char *name,
                                       size_t length);
int ar_word_index(const char *words, const char *word);

/* `words` are joined by |. */
struct ar_phrase ar_word_at(const char *words, unsigned int index);

bool ar_option_parse(const struct ar_option *option, const char *text, void *target);
void ar_option_set_defaults(const struct ar_option *table, void *target);

/* Such as "auto|off|always" or "a whole number from 1 to 1000". */
struct ar_phrase ar_option_expected(const struct ar_option *option);

/* Such as ANYRDMA_LINK_LAYER. */
struct ar_phrase ar_option_variable(const struct ar_option *option);

/* Reads 65536, 0x10000, 1e6, 64K, "64 KiB" or 64kb, and moves past it. K is always 1024. */
bool ar_scan_number(const char **text, uint64_t *number);

/* Reads a number such as 0.25, whatever the program's locale, and moves past it. */
bool ar_scan_fraction(const char **text, long double *number);

/* A time in ns, us, ms or s. A bare number counts in `bare_ns`; if that is 0 it is refused. */
bool ar_parse_time(const char *text, uint64_t bare_ns, uint64_t *time_ns);
