/*
 * Pasted output loses its layout and gains prefixes, so the reader looks for "KEY: VALUE" wherever
 * it stands. Of several devices or ports, the least of each figure counts.
 */
#include "probe/profile.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text_file.h"

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
#define WORD_LETTERS LETTERS DIGITS
#define INLINE_PREFIX "inline:"

/* What owners of these adapters have published of their `ibv_devinfo -v`. */
static const struct {
    const char *name;
    const char *text;
} shipped[] = {
    /* Part 4099, firmware 2.33.5100: https://github.com/claudebarthels/infinity/issues/5 */
    {"connectx-3", "max_qp: 131000 max_qp_wr: 16351 device_cap_flags: 0x057e9c66 max_sge: 32 "
                   "max_cq: 65408 max_cqe: 4194303 max_mr: 524032 max_pd: 32764 max_qp_rd_atom: 16 "
                   "max_qp_init_rd_atom: 128 atomic_cap: ATOMIC_HCA max_srq: 65472 "
                   "max_srq_wr: 16383 max_srq_sge: 31 general_odp_caps:"},
    /* Part 4119, firmware 16.23.1020: https://github.com/open-mpi/ompi/pull/6137 */
    {"connectx-5", "max_qp: 262144 max_qp_wr: 32768 device_cap_flags: 0xe5721c36 max_sge: 30 "
                   "max_cqe: 4194303 max_qp_rd_atom: 16 max_qp_init_rd_atom: 16 "
                   "atomic_cap: ATOMIC_HCA"},
    /* Intel's, firmware 1.74: https://github.com/deepseek-ai/3FS/issues/192 */
    {"e810", "max_mr_size: 0x200000000000 max_qp: 4092 max_qp_wr: 8127 "
             "device_cap_flags: 0x01221000 max_sge: 6 max_cq: 8189 max_cqe: 1048574 "
             "max_mr: 4194301 max_pd: 262141 max_qp_rd_atom: 8 max_qp_init_rd_atom: 8 "
             "atomic_cap: ATOMIC_NONE max_ah: 131072 max_srq: 0 general_odp_caps:"},
    /* QLogic's part 32880, firmware 8.37.7.0: https://github.com/openucx/ucx/issues/5148 */
    {"qedr", "max_mr_size: 0x10000000000 max_qp: 8568 max_qp_wr: 32767 "
             "device_cap_flags: 0x00209080 max_sge: 4 max_cq: 17136 max_cqe: 8388480 "
             "max_mr: 131070 max_pd: 65536 max_qp_rd_atom: 32 max_qp_init_rd_atom: 32"},
};

enum form {
    COUNT,
    POSITIVE,
    FLAGS,
    MTU,
    ATOMICS,
    PAGING,
};

static const char *const atomics[] = {"ATOMIC_NONE", "ATOMIC_HCA", "ATOMIC_GLOB"};

static const struct key {
    const char *name;
    size_t field;
    enum form form;
} keys[] = {
#define KEY(name, form) {#name, offsetof(struct ar_profile, name), form},
    AR_PROFILE_KEYS(KEY)};

#define refuse(problem, ...) (ar_append((problem)->text, __VA_ARGS__), false)

static const char *shipped_text(const char *name)
{
    for (size_t i = 0; i < ar_countof(shipped); i++)
        if (strcmp(shipped[i].name, name) == 0)
            return shipped[i].text;
    return NULL;
}

bool ar_profile_is_shipped(const char *name)
{
    return shipped_text(name);
}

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
static void blank_comments(char *text)
{
    const bool is_pasted = is_devinfo(text);
    bool starts_line = true;

    for (char *at = text; *at; at++) {
        const bool starts_word = starts_line || at[-1] == ' ';

        if ((*at == '#' && (starts_word || !is_pasted)) || (*at == ';' && starts_line) ||
            (*at == '/' && at[1] == '/' && starts_word))
            memset(at, ' ', strcspn(at, "\n"));
        starts_line = *at == '\n' || (starts_line && *at == ' ');
    }
}

static bool starts_with(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) == 0;
}

static bool starts_with_unit(const char *text)
{
    const size_t length = strspn(text, WORD_LETTERS);
    char ending[8];

    if (!length || !strchr("kmgtKMGT", *text) || text[length] == ':')
        return false;
    snprintf(ending, sizeof(ending), "%.*s", (int)length - 1, text + 1);
    return ar_word_index("|b|ib|bytes", ending) >= 0;
}

/* None of "1,024", "1 024", "1.5", "64k", "64 KB" and "1 << 20" may be read as its first digits. */
static bool number_goes_on(const char *end)
{
    const char *next = end + strspn(end, " ");
    const char *operand = next + strspn(next, "*<^+");

    return strspn(end, WORD_LETTERS) || (*end && strchr(",.'", *end) && strspn(end + 1, DIGITS)) ||
           (strspn(next, DIGITS) == 3 && strchr(" \n", next[3])) || starts_with_unit(next) ||
           (operand > next && strspn(operand + strspn(operand, " "), DIGITS));
}

static bool read_number(const char *text, uint64_t *value)
{
    char *end;

    errno = 0;
    *value = strtoull(text, &end, starts_with(text, "0x") ? 16 : 10);
    return strspn(text, DIGITS) && !errno && !number_goes_on(end);
}

/* Returns NULL, or what was expected. */
static const char *read_value(enum form form, const char *text, uint64_t *value)
{
    switch (form) {
    case PAGING:
        /* The flags follow on lines of their own, whatever prefix those have been given. */
        *value = strcasestr(text, "ODP_SUPPORT") &&
                 (!strcasestr(text, "rc_odp_caps") ||
                  strcasestr(text, "ODP_SUPPORT") < strcasestr(text, "rc_odp_caps"));
        return NULL;
    case ATOMICS:
        for (*value = 0; *value < ar_countof(atomics); ++*value)
            if (starts_with(text, atomics[*value]))
                return NULL;
        return "ATOMIC_NONE, ATOMIC_HCA or ATOMIC_GLOB";
    case MTU:
        return read_number(text, value) && *value >= 256 && *value <= 4096 &&
                       !(*value & (*value - 1))
                   ? NULL
                   : "256, 512, 1024, 2048 or 4096";
    case POSITIVE:
        return read_number(text, value) && *value ? NULL : "a whole number from 1, in digits alone";
    default:
        return read_number(text, value) ? NULL : "a whole number, in digits alone";
    }
}

static const struct key *find_key(const char *word, size_t length)
{
    for (const struct key *key = keys; key < keys + ar_countof(keys); key++)
        if (strlen(key->name) == length && starts_with(word, key->name))
            return key;
    return NULL;
}

/* A rough edit distance: the length that is left without the common prefix and suffix. */
static size_t difference(const char *typed, const char *name)
{
    const size_t lengths[] = {strlen(typed), strlen(name)};
    const size_t shorter = ar_min(lengths[0], lengths[1]);
    size_t head = 0;
    size_t tail = 0;

    while (head < shorter && typed[head] == name[head])
        head++;
    while (head + tail < shorter && typed[lengths[0] - 1 - tail] == name[lengths[1] - 1 - tail])
        tail++;
    /* A long common prefix is a near miss too, as in max_inline or max_locked_mem. */
    return head >= 10 ? 2 : ar_max(lengths[0], lengths[1]) - head - tail;
}

/* Warns if the words at `text` come before a value, and are nearly a key. */
static void check_spelling(const char *text, size_t line, struct ar_profile_problem *problem)
{
    /* Real keys of ibv_devinfo that resemble ours. */
    static const char others[] = "max_ee|max_rdd|max_fmr|max_ee_rd_atom|max_ee_init_rd_atom|"
                                 "device_cap_flags_ex|device_cap_exp_flags";
    const struct key *nearest = NULL;
    size_t length = 0;
    char name[32] = "";

    for (; length < sizeof(name) - 1 && text[length] && strchr(LETTERS "- ", text[length]);
         length++)
        name[length] = (char)(strchr("-_ ", text[length]) ? '_' : text[length] | 0x20);
    if (!text[length] || !strchr(":=" DIGITS, text[length]))
        return;
    while (length && text[length - 1] == ' ')
        name[--length] = '\0';
    for (const struct key *key = keys; key < keys + ar_countof(keys); key++)
        if (difference(name, key->name) < (nearest ? difference(name, nearest->name) : 3))
            nearest = key;
    if (nearest && ar_word_index(others, name) < 0)
        ar_append(problem->warnings, "line %zu: ignoring '%.*s'; did you mean %s?\n", line,
                  (int)length, text, nearest->name);
}

static bool take(const struct key *key, const char *text, size_t line, struct ar_profile *profile,
                 struct ar_profile_problem *problem)
{
    uint64_t *field = (uint64_t *)((char *)profile + key->field);
    uint64_t value;

    text += strspn(text, " \n\"'*`|");
    const char *expected = read_value(key->form, text, &value);
    if (expected)
        return refuse(problem, "line %zu: invalid value '%.*s' for %s; expected %s", line,
                      (int)ar_min(strcspn(text, "\n"), 30), text, key->name, expected);
    *field = key->form == FLAGS ? *field & value : ar_min(*field, value);
    return true;
}

/* `ibv_devinfo` prints many other keys. Unless `is_output`, an unknown key is an error. */
static bool parse(const char *text, bool is_output, struct ar_profile *profile,
                  struct ar_profile_problem *problem)
{
    bool found = false;
    bool in_tag_matching = false;
    size_t line = 1;

    memset(profile, 0xff, sizeof(*profile));
    for (const char *at = text; *at;) {
        const size_t length = strspn(at, WORD_LETTERS);
        const char *colon = length ? at + length + strspn(at + length, " \"'*`") : "";
        const struct key *key = find_key(at, length);

        if (length && (!key || !strchr(":=", *colon)))
            check_spelling(at, line, problem);
        /* The section on tag matching has a max_sge of its own, right after max_ops. */
        if (key && in_tag_matching) {
            in_tag_matching = false;
            key = strcmp(key->name, "max_sge") == 0 ? NULL : key;
        }
        in_tag_matching |= starts_with(at, "max_ops");
        if (key && *colon != ':' && *colon != '=' && (!is_output || strspn(colon, DIGITS)))
            return refuse(problem, "line %zu: expected ':' after %s", line, key->name);
        if (*colon == ':' || *colon == '=') {
            if (!key && !is_output)
                return refuse(problem, "line %zu: unknown key '%.*s'", line,
                              (int)ar_min(length, 60), at);
            if (key && !take(key, colon + 1, line, profile, problem))
                return false;
            found |= key != NULL;
        }
        line += *at == '\n';
        at += length ? length : 1;
    }
    if (!found || (is_devinfo(text) && profile->max_sge == AR_PROFILE_UNSET))
        return refuse(problem, "it gives no limits; save the output of 'ibv_devinfo -v'");
    return true;
}

static bool parse_file(char *text, size_t length, struct ar_profile *profile,
                       struct ar_profile_problem *problem)
{
    make_plain(text, length);

    char *uncommented = strdup(text);
    if (!uncommented)
        return refuse(problem, "out of memory");
    blank_comments(uncommented);

    /* If every key is behind a #, that is a root prompt or a build log's prefix, not a comment. */
    bool is_prefix = is_devinfo(text);
    for (const struct key *key = keys; key < keys + ar_countof(keys); key++)
        is_prefix &= !strcasestr(uncommented, key->name);
    const bool is_valid = parse(is_prefix ? text : uncommented, is_devinfo(text), profile, problem);
    free(uncommented);
    return is_valid;
}

bool ar_profile_load(const char *source, struct ar_profile *profile,
                     struct ar_profile_problem *problem)
{
    const char *reason;
    size_t length;

    *problem = (struct ar_profile_problem){0};
    if (shipped_text(source))
        return parse(shipped_text(source), false, profile, problem);
    if (starts_with(source, INLINE_PREFIX) && access(source, F_OK))
        return parse(source + strlen(INLINE_PREFIX), false, profile, problem);

    char *text = ar_text_file_read(source, &length, &reason);
    if (!text) {
        ar_append(problem->text, "%s; expected a file, or one of", reason);
        for (size_t i = 0; i < ar_countof(shipped); i++)
            ar_append(problem->text, " %s", shipped[i].name);
        return false;
    }
    const bool is_valid = parse_file(text, length, profile, problem);
    free(text);
    return is_valid;
}

struct ar_phrase ar_profile_inline(const struct ar_profile *profile)
{
    struct ar_phrase source = {INLINE_PREFIX};

    /* The first key is written even if it is unset, since a profile with none is refused. */
    ar_append(source.text, "max_mr_size=%" PRIu64, profile->max_mr_size);
    for (const struct key *key = keys + 1; key < keys + ar_countof(keys); key++) {
        const uint64_t value = *(const uint64_t *)((const char *)profile + key->field);

        if (value == AR_PROFILE_UNSET)
            continue;
        ar_append(source.text, ",%s=", key->name);
        if (key->form == ATOMICS)
            ar_append(source.text, "%s", atomics[value]);
        else if (key->form == PAGING)
            ar_append(source.text, "%s", value ? "ODP_SUPPORT" : "");
        else
            ar_append(source.text, "%" PRIu64, value);
    }
    return source;
}
