#include "base/value.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>

#include "base/clock.h"

#define BLANKS " \t"
#define FLAG_WORDS "no|yes|off|on|0|1|false|true"

static const char size_units[] = "KMGT";

/* As in a variable's name. Not toupper(), which follows the program's locale. */
static char fold(char letter)
{
    return (char)(letter == '-'                    ? '_'
                  : letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A'
                                                   : letter);
}

/* Whether the string `name` is the `length` characters at `text`. */
static bool is_named(const char *name, const char *text, size_t length)
{
    for (; length && *name && fold(*name) == fold(*text); length--)
        name++, text++;
    return !length && !*name;
}

const struct ar_option *ar_option_find(const struct ar_option *table, const char *name,
                                       size_t length)
{
    while (table->name && !is_named(table->name, name, length))
        table++;
    return table->name ? table : NULL;
}

int ar_word_index(const char *words, const char *word)
{
    for (int index = 0; *words; index++) {
        const size_t length = strcspn(words, "|");

        if (is_named(word, words, length))
            return index;
        words += length + (words[length] == '|');
    }
    return -1;
}

struct ar_phrase ar_word_at(const char *words, unsigned int index)
{
    struct ar_phrase word;

    while (index--)
        words += strcspn(words, "|") + 1;
    snprintf(word.text, sizeof(word.text), "%.*s", (int)strcspn(words, "|"), words);
    return word;
}

bool ar_scan_number(const char **text, uint64_t *number)
{
    const char *start = *text + strspn(*text, BLANKS);
    char *end;

    errno = 0;
    *number = strtoull(start, &end, *start == '0' && fold(start[1]) == 'X' ? 16 : 10);
    bool is_valid = isdigit((unsigned char)*start) && !errno;
    if (fold(*end) == 'E' && isdigit((unsigned char)end[1]))
        for (uint64_t zeros = strtoull(end + 1, &end, 10); zeros && is_valid && *number; zeros--)
            is_valid = !__builtin_mul_overflow(*number, 10, number);
    end += strspn(end, BLANKS);

    const char *unit = *end ? strchr(size_units, fold(*end)) : NULL;
    if (unit) {
        is_valid &= !__builtin_mul_overflow(*number, 1024ULL << 10 * (unit - size_units), number);
        end++;
    }
    *text = end + (is_named("iB", end, 2) ? 2 : is_named("B", end, 1));
    return is_valid;
}

bool ar_scan_fraction(const char **text, long double *number)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    const char *start = *text;
    char *end;

    if (!plain)
        return false;
    *number = strtold_l(start, &end, plain);
    freelocale(plain);
    *text = end + strspn(end, BLANKS);
    return end != start && *number >= 0;
}

bool ar_parse_time(const char *text, uint64_t bare_ns, uint64_t *time_ns)
{
    const uint64_t units_ns[] = {bare_ns, 1, AR_US, AR_MS, AR_SECOND};
    long double amount;
    const int unit = ar_scan_fraction(&text, &amount) ? ar_word_index("|ns|us|ms|s", text) : -1;

    if (unit < 0 || !units_ns[unit] || amount * units_ns[unit] > 1e18L)
        return false;
    *time_ns = (uint64_t)(amount * units_ns[unit] + 0.5L);
    return true;
}

static bool parse_flag(const struct ar_option *option, const char *text, void *field)
{
    const int index = ar_word_index(FLAG_WORDS, text);

    (void)option;
    if (index >= 0)
        *(bool *)field = index % 2;
    return index >= 0;
}

static bool parse_choice(const struct ar_option *option, const char *text, void *field)
{
    const int index = ar_word_index(option->placeholder, text);

    if (index >= 0)
        *(int *)field = index;
    return index >= 0;
}

static bool store_in_range(const struct ar_option *option, uint64_t number, uint64_t *field)
{
    if (number < option->least || number > option->most)
        return false;
    *field = number;
    return true;
}

static bool parse_number(const struct ar_option *option, const char *text, void *field)
{
    uint64_t number;

    return ar_scan_number(&text, &number) && !*text &&
           (option->type != &ar_power_type || __builtin_popcountll(number) == 1) &&
           store_in_range(option, number, field);
}

static bool parse_duration(const struct ar_option *option, const char *text, void *field)
{
    uint64_t ns;

    return ar_parse_time(text, AR_SECOND, &ns) && store_in_range(option, ns / AR_MS, field);
}

static bool parse_text(const struct ar_option *option, const char *text, void *field)
{
    (void)option;
    if (*text)
        *(const char **)field = text;
    return *text;
}

static void print_flag(const struct ar_option *option, const void *field, FILE *out)
{
    (void)option;
    fputs(*(const bool *)field ? "yes" : "no", out);
}

static void print_choice(const struct ar_option *option, const void *field, FILE *out)
{
    fputs(ar_word_at(option->placeholder, *(const unsigned int *)field).text, out);
}

static void print_number(const struct ar_option *option, const void *field, FILE *out)
{
    uint64_t number = *(const uint64_t *)field;
    int unit = 0;

    for (; option->type != &ar_count_type && number && number % 1024 == 0 && size_units[unit];
         unit++)
        number /= 1024;
    fprintf(out, "%" PRIu64, number);
    if (unit)
        fputc(size_units[unit - 1], out);
}

const struct ar_value_type ar_flag_type = {parse_flag, print_flag,
                                           "yes, no, on, off, true, false, 1 or 0", 0},
                           ar_choice_type = {parse_choice, print_choice, NULL, 0},
                           ar_count_type = {parse_number, print_number, "a whole number", 1},
                           ar_size_type = {parse_number, print_number, "a size such as 64K,", 1},
                           ar_power_type = {parse_number, print_number,
                                            "a power of two such as 512K,", 1},
                           ar_duration_type = {parse_duration, NULL,
                                               "a time such as 250ms, or seconds", 1000},
                           ar_text_type = {parse_text, NULL, NULL, 0},
                           ar_path_type = {parse_text, NULL, NULL, 0},
                           ar_list_type = {parse_text, NULL, NULL, 0};

bool ar_option_parse(const struct ar_option *option, const char *text, void *target)
{
    return option->type->parse(option, text, (char *)target + option->field);
}

void ar_option_set_defaults(const struct ar_option *table, void *target)
{
    for (const struct ar_option *option = table; option->name; option++)
        if (option->initial)
            ar_option_parse(option, option->initial, target);
}

struct ar_phrase ar_option_expected(const struct ar_option *option)
{
    const struct ar_value_type *type = option->type;
    struct ar_phrase expected;
    char *end = stpcpy(expected.text, type->expected ? type->expected : option->placeholder);

    if (type->range_unit)
        sprintf(end, " from %.15g to %.15g", (double)option->least / type->range_unit,
                (double)option->most / type->range_unit);
    return expected;
}

struct ar_phrase ar_option_variable(const struct ar_option *option)
{
    struct ar_phrase name;

    snprintf(name.text, sizeof(name.text), "ANYRDMA_%s", option->name);
    for (char *letter = name.text; *letter; letter++)
        *letter = fold(*letter);
    return name;
}
