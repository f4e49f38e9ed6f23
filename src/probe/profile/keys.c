#include "probe/profile/keys.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/device/identity.h"
#include "core/device/limits.h"

enum {
    MINOR = AR_TRAIT_MINOR,
    IDENTITY = AR_TRAIT_IDENTITY,
    OF_PORT = AR_TRAIT_OF_PORT,
    OF_FILE = AR_TRAIT_OF_FILE,
    LAST = AR_TRAIT_LAST,
};

/* clang-format off */
#define KEY(name, form, traits) {#name, offsetof(struct ar_profile, name), AR_FORM_##form, traits},
const struct ar_key ar_profile_keys[] = {
    KEY(hca_id, NAME, MINOR | IDENTITY)
    KEY(fw_ver, NAME, MINOR | IDENTITY)
    KEY(board_id, NAME, MINOR | IDENTITY)
    AR_PROFILE_NUMBERS(KEY)
    {0},
};
/* clang-format on */

static const char *const words_of[] = {
    [AR_FORM_ATOMICS] = "ATOMIC_NONE|ATOMIC_HCA|ATOMIC_GLOB",
    [AR_FORM_TRANSPORT] = "InfiniBand|iWARP|usNIC|usNIC UDP|unspecified",
    [AR_FORM_STATE] = "PORT_NOP|PORT_DOWN|PORT_INIT|PORT_ARMED|PORT_ACTIVE",
    [AR_FORM_LINK_LAYER] = "Ethernet|InfiniBand|IB",
    [AR_FORM_GID_LAYOUT] = "routable_first|link_local_first|v1_and_v2",
};

/* Lanes, and Gb/s a lane, by the bit that stands for them. */
#define WIDTHS "1X|4X|8X|12X|2X"
#define SPEEDS "2.5 |5.0 |10.0 |10.0 |14.0 |25.0 |50.0 |100.0 |200.0 "

const struct ar_key *ar_key_find(const char *word, size_t length)
{
    for (const struct ar_key *key = ar_profile_keys; key->name; key++)
        if (strncasecmp(word, key->name, length) == 0 && !key->name[length])
            return key;
    return NULL;
}

bool ar_key_is_unused(const char *word, size_t length)
{
    static const char unused[] =
        "node_guid|sys_image_guid|page_size_cap|device_cap_exp_flags|max_ee_rd_atom|"
        "max_ee_init_rd_atom|max_ee|max_rdd|max_raw_ipv6_qp|max_raw_ethy_qp|max_fmr|"
        "max_map_per_fmr|max_pkeys|max_comp_cntr|local_ca_ack_delay|dc_odp_caps|raw_eth_odp_caps|"
        "tso_caps|max_tso|rss_caps|max_rwq_indirection_tables|max_rwq_indirection_table_size|"
        "max_wq_type_rq|packet_pacing_caps|qp_rate_limit_min|qp_rate_limit_max|supported_qp|"
        "sm_lid|port_lid|port_lmc|port_cap_flags|port_cap_flags2|max_vl_num|pkey_tbl_len|"
        "effective_speed|phys_state";
    char name[40];

    snprintf(name, sizeof(name), "%.*s", (int)ar_min(length, sizeof(name)), word);
    return ar_word_index(unused, name) >= 0;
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
    return ar_min(ar_max(lengths[0], lengths[1]) - head - tail, head >= 10 ? 2 : SIZE_MAX);
}

const struct ar_key *ar_key_nearest(const char *name)
{
    const struct ar_key *nearest = NULL;

    for (const struct ar_key *key = ar_profile_keys; key->name; key++)
        if (!(key->traits & IDENTITY) &&
            difference(name, key->name) < (nearest ? difference(name, nearest->name) : 3))
            nearest = key;
    return nearest && !ar_key_is_unused(name, strlen(name)) ? nearest : NULL;
}

void ar_add_word(struct ar_phrase *list, const char *word)
{
    const size_t length = strlen(word);
    const char *at = list->text;

    while (*at && (strncmp(at, word, length) != 0 || at[length] != ' '))
        at = strchr(at, ' ') + 1;
    if (!*at && strlen(list->text) + length + 1 < sizeof(list->text))
        ar_append(list->text, "%s ", word);
}

void ar_profile_clear(struct ar_profile *profile)
{
    memset(profile, 0, sizeof(*profile));
    memset(profile, 0xff, offsetof(struct ar_profile, hca_id));
}

static void merge(const struct ar_key *key, struct ar_profile *profile, const void *value)
{
    char *name = (char *)profile + key->field;
    uint64_t *field = (uint64_t *)name;

    if (key->form == AR_FORM_NAME) {
        if (!*name)
            memcpy(name, value, strlen(value) + 1);
        return;
    }
    const uint64_t number = *(const uint64_t *)value;
    if (*field == AR_PROFILE_UNSET || number == AR_PROFILE_UNSET || (key->traits & IDENTITY))
        *field = ar_figure_or(*field, number);
    else if (key->form >= AR_FORM_FLAGS && key->form <= AR_FORM_OPERATIONS)
        *field &= number;
    else if (key->form == AR_FORM_FILLED && !(*field && number))
        *field |= number;
    else
        *field = ar_min(*field, number);
}

void ar_profile_merge(struct ar_profile *into, const struct ar_profile *from, uint32_t skipped)
{
    for (const struct ar_key *key = ar_profile_keys; key->name; key++)
        if (!(key->traits & skipped))
            merge(key, into, (const char *)from + key->field);
}

static bool starts_with_unit(const char *text)
{
    const size_t length = strspn(text, AR_WORD_LETTERS);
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

    return strspn(end, AR_WORD_LETTERS) ||
           (*end && strchr(",.'", *end) && strspn(end + 1, AR_DIGITS)) ||
           (strspn(next, AR_DIGITS) == 3 && strchr(" \n", next[3])) || starts_with_unit(next) ||
           (operand > next && strspn(operand + strspn(operand, " "), AR_DIGITS));
}

static bool read_number(const char *text, enum ar_key_form form, uint64_t *value)
{
    char *end;

    errno = 0;
    *value = strtoull(text, &end, ar_starts_with(text, "0x") ? 16 : 10);
    return strspn(text, AR_DIGITS) && !errno &&
           (!number_goes_on(end) || (form == AR_FORM_AMOUNT &&
                                     (ar_starts_with(end, "Bytes") || ar_starts_with(end, "kHZ"))));
}

/* Finds the first of `words` that the text starts with. */
static bool read_word(const char *text, const char *words, uint64_t *index)
{
    for (*index = 0; *words; ++*index) {
        const size_t length = strcspn(words, "|");

        if (strncasecmp(text, words, length) == 0)
            return true;
        words += length + (words[length] == '|');
    }
    return false;
}

/* "25.0 Gbps (32)". An old `ibv_devinfo` has no words for a new adapter, but shows the bit. */
static bool read_rate(const char *text, const char *words, uint64_t most, uint64_t *value)
{
    const char *code = text + strcspn(text, "(:=,\n");

    if (*code == '(')
        return read_number(code + 1, AR_FORM_COUNT, value) && *value <= most &&
               __builtin_popcountll(*value) == 1;
    const bool is_known = read_word(text, words, value);
    *value = UINT64_C(1) << *value;
    return is_known;
}

/* The flags follow on lines of their own, whatever prefix those have been given. */
static uint64_t read_paging(const char *at, enum ar_key_form form)
{
    uint64_t flags = 0;
    bool is_given = form == AR_FORM_PAGING;

    for (size_t length; *at; at += length ? length : 1) {
        char word[32];

        length = strspn(at, AR_WORD_LETTERS);
        if (!length)
            continue;
        if (ar_is_separator(*ar_key_end(at, length)) &&
            (ar_key_find(at, length) || ar_key_is_unused(at, length)))
            break;
        snprintf(word, sizeof(word), "%.*s", (int)ar_min(length, sizeof(word)), at);
        if (form == AR_FORM_PAGING && ar_starts_with(word, "ODP_SUPPORT")) {
            flags |=
                IBV_ODP_SUPPORT | (strcasestr(word, "IMPLICIT") ? IBV_ODP_SUPPORT_IMPLICIT : 0);
        } else if (form == AR_FORM_OPERATIONS && ar_starts_with(word, "SUPPORT")) {
            const char *name = word + strlen("SUPPORT") + (word[strlen("SUPPORT")] == '_');
            const int bit =
                ar_word_index(AR_ODP_OPERATIONS, ar_starts_with(name, "SRQ") ? "SRQ" : name);

            flags |= bit < 0 ? 0 : 1U << bit;
            is_given = true; /* also by NO SUPPORT */
        } else if (form == AR_FORM_OPERATIONS && ar_starts_with(at, "Unknown flags: ")) {
            flags |= strtoul(at + strlen("Unknown flags: "), NULL, 16) & UINT8_MAX;
        }
    }
    return is_given ? flags : AR_PROFILE_UNSET;
}

static const char *read_figure(enum ar_key_form form, const char *text, uint64_t *value)
{
    if (form >= AR_FORM_ATOMICS)
        return read_word(text, words_of[form], value) ? NULL : words_of[form];
    switch (form) {
    case AR_FORM_PAGING:
    case AR_FORM_OPERATIONS:
        *value = read_paging(text, form);
        return NULL;
    case AR_FORM_WIDTH:
        return read_rate(text, WIDTHS, 16, value) ? NULL : "a width such as 4X";
    case AR_FORM_SPEED:
        return read_rate(text, SPEEDS, 256, value) ? NULL : "a lane's speed such as 25.0 Gbps";
    case AR_FORM_MTU:
        return read_number(text, form, value) && *value >= 256 && *value <= 4096 &&
                       !(*value & (*value - 1))
                   ? NULL
                   : "256, 512, 1024, 2048 or 4096";
    case AR_FORM_ID:
        return read_number(text, form, value) && *value <= UINT32_MAX ? NULL
                                                                      : "a number of 32 bits";
    case AR_FORM_POSITIVE:
        return read_number(text, form, value) && *value ? NULL
                                                        : "a whole number from 1, in digits alone";
    default:
        return read_number(text, form, value) ? NULL : "a whole number, in digits alone";
    }
}

const char *ar_key_read_value(const struct ar_key *key, const char *text,
                              struct ar_profile *profile)
{
    uint64_t number;

    if (key->form != AR_FORM_NAME) {
        const char *expected = read_figure(key->form, text, &number);

        if (!expected)
            merge(key, profile, &number);
        return expected;
    }

    const size_t length = strcspn(text, " \n,\"'*`|");
    char name[IBV_SYSFS_NAME_MAX + 1];
    /* Where the value is empty, the next key follows. */
    if (!length || text[length - 1] == ':')
        return NULL;
    snprintf(name, sizeof(name), "%.*s", (int)ar_min(length, sizeof(name)), text);
    if (!ar_is_name(name))
        return AR_NAME_RULE;
    merge(key, profile, name);
    return NULL;
}

bool ar_key_show(const struct ar_key *key, const struct ar_profile *profile,
                 struct ar_phrase *value)
{
    const char *field = (const char *)profile + key->field;

    *value->text = '\0';
    if (key->form == AR_FORM_NAME)
        return ar_append(value->text, "%s", field);

    const uint64_t number = *(const uint64_t *)field;
    if (number == AR_PROFILE_UNSET)
        return false;
    if (key->form >= AR_FORM_ATOMICS) {
        *value = ar_word_at(words_of[key->form], (unsigned int)number);
    } else if (key->form == AR_FORM_PAGING) {
        ar_append(value->text, "%s%s", number ? "ODP_SUPPORT" : "",
                  number & IBV_ODP_SUPPORT_IMPLICIT ? " ODP_SUPPORT_IMPLICIT" : "");
    } else if (key->form == AR_FORM_OPERATIONS) {
        for (unsigned int bit = 0; number >> bit; bit++)
            if (number >> bit & 1)
                ar_append(value->text, " SUPPORT_%.20s", ar_word_at(AR_ODP_OPERATIONS, bit).text);
        ar_append(value->text, "%s", number ? "" : "NO SUPPORT");
    } else {
        ar_append(value->text,
                  key->form == AR_FORM_WIDTH || key->form == AR_FORM_SPEED ? "(%" PRIu64 ")"
                                                                           : "%" PRIu64,
                  number);
    }
    return true;
}
