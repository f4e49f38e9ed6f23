/*
 * Pasted output loses its layout and gains prefixes, so the reader looks for "KEY: VALUE" wherever
 * it stands. Each hca_id starts an adapter, and what stands before the first holds for all.
 */
#include "probe/profile/reader.h"

#include <stdlib.h>

#include "core/device/identity.h"
#include "probe/profile/drivers.h"
#include "probe/profile/keys.h"

#define ADDRESS_LETTERS AR_DIGITS "abcdefABCDEF:."

struct reader {
    struct ar_profiles *profiles;
    enum ar_profile_use use;
    bool is_output;
    size_t line;
    const struct ar_key *last_key;

    struct ar_profile common;
    struct ar_profile of_file;
    struct ar_profile named;
    struct ar_profile *adapter; /* `common`, or `named` from the first hca_id on */
    bool has_port_lines;

    /* A device has one port, so an imitation takes the first active one, or else the first. */
    uint32_t port_count;
    struct ar_profile port;
    struct ar_profile chosen_port;
    const char *first_gid;
};

#define refuse(reader, ...) (ar_append((reader)->profiles->problem, __VA_ARGS__), false)
#define warn(reader, format, ...) \
    ar_append((reader)->profiles->warnings, "line %zu: " format "\n", (reader)->line, ##__VA_ARGS__)

static struct ar_profile *place_for(struct reader *reader, uint32_t traits)
{
    if (traits & AR_TRAIT_OF_FILE)
        return &reader->of_file;
    return (traits & AR_TRAIT_OF_PORT) && reader->port_count ? &reader->port : reader->adapter;
}

static void end_port(struct reader *reader)
{
    if (reader->port_count == 1 || (reader->port_count && reader->port.state == IBV_PORT_ACTIVE &&
                                    reader->chosen_port.state != IBV_PORT_ACTIVE))
        reader->chosen_port = reader->port;
    ar_profile_clear(&reader->port);
    reader->first_gid = NULL;
}

static void end_ports(struct reader *reader)
{
    end_port(reader);
    if (reader->port_count)
        ar_profile_merge(reader->adapter, &reader->chosen_port, 0);
    reader->port_count = 0;
}

static bool end_adapter(struct reader *reader)
{
    struct ar_profiles *profiles = reader->profiles;
    const bool imitates = reader->use == AR_USE_IMITATION;
    struct ar_profile adapter = reader->common;

    ar_profile_merge(&adapter, reader->adapter, 0);
    for (struct ar_profile *known = profiles->at; known < profiles->at + profiles->count; known++) {
        if (imitates
                ? strcmp(known->hca_id, adapter.hca_id) == 0
                : ar_driver_of(known) == ar_driver_of(&adapter) &&
                      ar_profile_has_link(known, false) == ar_profile_has_link(&adapter, false)) {
            ar_profile_merge(known, &adapter, imitates ? 0 : AR_TRAIT_IDENTITY);
            return true;
        }
    }
    if (profiles->count == AR_MAX_DEVICES)
        return refuse(reader, "it has more than %d devices; leave out %s and those after it",
                      AR_MAX_DEVICES, adapter.hca_id);
    if (imitates && profiles->count && !(*adapter.hca_id && *profiles->at->hca_id))
        return refuse(reader, "one of its devices has no name after hca_id");
    profiles->at[profiles->count++] = adapter;
    return true;
}

static bool start_adapter(struct reader *reader)
{
    end_ports(reader);
    if (reader->adapter == &reader->named) {
        if (!end_adapter(reader))
            return false;
    } else if (reader->has_port_lines && reader->use == AR_USE_IMITATION) {
        warn(reader, "ignoring what comes before this hca_id, as the end of another device");
        ar_profile_clear(&reader->common);
    } else if (reader->has_port_lines) {
        ar_profile_clear(&reader->named);
        ar_profile_merge(&reader->named, &reader->common, AR_TRAIT_IDENTITY);
        reader->common = reader->named;
    }
    reader->adapter = &reader->named;
    ar_profile_clear(&reader->named);
    return true;
}

/* `ibv_devinfo` leaves out the last of a device's figures if it lacks those features. */
static void end_device_figures(struct reader *reader)
{
    struct ar_profile *adapter = reader->adapter;

    if (reader->last_key && (reader->last_key->traits & AR_TRAIT_LAST) &&
        adapter->max_pd != AR_PROFILE_UNSET && adapter->device_cap_flags_ex != AR_PROFILE_UNSET) {
        adapter->max_cq_count = ar_figure_or(adapter->max_cq_count, 0);
        adapter->max_dm_size = ar_figure_or(adapter->max_dm_size, 0);
    }
}

static void start_port(struct reader *reader)
{
    end_device_figures(reader);
    end_port(reader);
    reader->port_count += reader->use == AR_USE_IMITATION;
}

/* "[  1]: fe80::1, RoCE v2". The first two tell the layout. Old output has no types. */
static const char *read_gid(struct reader *reader, const char *at)
{
    char *end;
    const unsigned long index = strtoul(at + 1 + strspn(at + 1, " "), &end, 10);
    const char *gid = end + strspn(end, "]: ");
    const size_t length = strspn(gid, ADDRESS_LETTERS "xX*");
    const char *type = gid + length + strspn(gid + length, ", ");
    const bool is_v1 = ar_starts_with(type, "RoCE v1") || ar_starts_with(type, "IB/RoCE v1");
    const bool is_v2 = ar_starts_with(type, "RoCE v2");
    uint64_t *layout = &place_for(reader, AR_TRAIT_OF_PORT)->gid_layout;

    reader->has_port_lines = true;
    reader->first_gid = index ? reader->first_gid : gid;
    if (index > 1 || !reader->first_gid || (!index && !is_v2))
        return gid + length;

    const bool is_twice =
        index && (is_v2 || (!is_v1 && strncmp(gid, reader->first_gid, length) == 0));
    *layout =
        ar_figure_or(*layout, is_twice                                    ? AR_GIDS_V1_AND_V2
                              : ar_starts_with(reader->first_gid, "fe80") ? AR_GIDS_LINK_LOCAL_FIRST
                                                                          : AR_GIDS_ROUTABLE_FIRST);
    return gid + length;
}

/* Tag matching has a max_sge too, after max_ops. After `grep sge`, only mlx5's value, 1, tells. */
static bool is_of_tags(const struct reader *reader, const char *value)
{
    const struct ar_key *last = reader->last_key;

    return last &&
           (ar_key_is(last, max_ops) ||
            ((ar_key_is(last, max_sge_rd) || ar_key_is(last, max_srq_sge)) &&
             reader->adapter->max_sge != AR_PROFILE_UNSET &&
             reader->adapter->max_sge_rd != AR_PROFILE_UNSET && strtoul(value, NULL, 10) == 1));
}

static bool take(struct reader *reader, const struct ar_key *key, const char *text)
{
    const bool imitates = reader->use == AR_USE_IMITATION;

    text += strspn(text, " \n\"'*`|");
    if (ar_key_is(key, max_sge) && is_of_tags(reader, text))
        key = ar_key_find("max_tag_sge", strlen("max_tag_sge"));
    if (ar_key_is(key, hca_id) && !start_adapter(reader))
        return false;
    if (ar_key_is(key, num_comp_vectors))
        end_device_figures(reader);

    const char *expected = ar_key_read_value(key, text, place_for(reader, key->traits));
    const int shown = expected ? (int)ar_min(strcspn(text, "\n"), 30) : 0;
    if (!expected)
        reader->has_port_lines |= ar_key_is(key, state);
    else if (!reader->is_output || !(key->traits & AR_TRAIT_MINOR) ||
             (imitates && ar_key_is(key, hca_id)))
        return refuse(reader, "line %zu: invalid value '%.*s' for %s; expected %s", reader->line,
                      shown, text, key->name, expected);
    /* "state:" and "transport:" may be prose. */
    else if (!(key->traits & AR_TRAIT_IDENTITY) || (imitates && strchr(key->name, '_')))
        warn(reader, "ignoring '%.*s' for %s; expected %s", shown, text, key->name, expected);
    reader->last_key = key;
    return true;
}

/* The length of `phrase` at `text`, however many blanks stand between its words; or 0. */
static size_t match_phrase(const char *text, const char *phrase)
{
    const char *at = text;

    for (; *phrase; phrase++) {
        if (*phrase == ' ' ? *at != ' ' : strncasecmp(at, phrase, 1) != 0)
            return 0;
        at += *phrase == ' ' ? strspn(at, " ") : 1;
    }
    return (size_t)(at - text);
}

/* Where `ibv_devinfo` has words in place of a key. Returns their length, or 0. */
static size_t find_phrase(const char *text, const struct ar_key **key, bool *is_absent)
{
    static const char *const phrases[][2] = {
        {"completion timestamp_mask", "completion_timestamp_mask"},
        {"completion_timestamp_mask not supported", "completion_timestamp_mask"},
        {"core clock not supported", "hca_core_clock"},
        {"tag matching not supported", "max_num_tags"},
        {"maximum available device memory", "max_dm_size"},
    };

    for (size_t i = 0; i < ar_countof(phrases); i++) {
        const size_t length = match_phrase(text, phrases[i][0]);

        if (length) {
            *key = ar_key_find(phrases[i][1], strlen(phrases[i][1]));
            *is_absent = strstr(phrases[i][0], " not ");
            return length;
        }
    }
    return 0;
}

/* The key that the words at `text` nearly spell, if a value follows them. */
static const struct ar_key *find_misspelt(const char *text, int *typed)
{
    int length = 0;
    char name[32] = "";

    for (; length < (int)sizeof(name) - 1 && text[length] && strchr(AR_LETTERS "- ", text[length]);
         length++)
        name[length] = (char)(strchr("-_ ", text[length]) ? '_' : text[length] | 0x20);
    if (!text[length] || !strchr(":=" AR_DIGITS, text[length]))
        return NULL;
    while (length && text[length - 1] == ' ')
        name[--length] = '\0';
    *typed = length;
    return ar_key_nearest(name);
}

/* The keys of `ibv_devinfo` are in lower case, and have a '_', as most prefixes of lines do not. */
static void note_ignored(struct ar_profiles *profiles, const char *word, size_t length)
{
    char name[40];

    if (length >= sizeof(name) - 1 || !memchr(word, '_', length) ||
        strspn(word, "abcdefghijklmnopqrstuvwxyz_" AR_DIGITS) < length)
        return;
    snprintf(name, sizeof(name), "%.*s:", (int)length, word);
    if (find_misspelt(name, &(int){0}))
        return;
    name[length] = '\0';
    ar_add_word(&profiles->ignored, name);
}

/* A name is no key, whatever it looks like. */
static const char *past_name(const char *text)
{
    const char *name = text + strspn(text, " ");
    const char *end = name + strspn(name, AR_WORD_LETTERS ".-");

    return ar_is_separator(*end) ? text : end;
}

/* Takes the word at `*text`, and moves past it. */
static bool read_word(struct reader *reader, const char **text)
{
    const char *word = *text;
    const struct ar_key *key = NULL;
    bool is_absent = false;
    const size_t length = find_phrase(word, &key, &is_absent) ?: strspn(word, AR_WORD_LETTERS);
    const char *colon = ar_key_end(word, length);

    *text = word + length;
    if (is_absent)
        return take(reader, key, "0");
    if (length == 3 && ar_starts_with(word, "GID[")) {
        *text = read_gid(reader, *text);
        return true;
    }
    key = key ?: ar_key_find(word, length);
    if (key && ar_is_separator(*colon)) {
        *text = key->form == AR_FORM_NAME ? past_name(colon + 1) : *text;
        return take(reader, key, colon + 1);
    }
    if (key && !(key->traits & AR_TRAIT_IDENTITY) &&
        (!reader->is_output || (!(key->traits & AR_TRAIT_MINOR) && strspn(colon, AR_DIGITS))))
        return refuse(reader, "line %zu: expected ':' after %s", reader->line, key->name);

    int typed;
    if ((key = find_misspelt(word, &typed)))
        warn(reader, "ignoring '%.*s'; did you mean %s?", typed, word, key->name);
    if (!ar_is_separator(*colon))
        return true;
    if (length == 4 && ar_starts_with(word, "port")) {
        if (strspn(colon + 1 + strspn(colon + 1, " \n\"'*`|"), AR_DIGITS))
            start_port(reader);
        return true;
    }
    if (!reader->is_output && !ar_key_is_unused(word, length))
        return refuse(reader, "line %zu: unknown key '%.*s'", reader->line, (int)ar_min(length, 60),
                      word);
    note_ignored(reader->profiles, word, length);
    return true;
}

bool ar_profiles_read(const char *text, bool is_output, enum ar_profile_use use,
                      struct ar_profiles *profiles)
{
    struct reader reader = {.profiles = profiles, .use = use, .is_output = is_output, .line = 1};

    reader.adapter = &reader.common;
    ar_profile_clear(&reader.common);
    ar_profile_clear(&reader.of_file);
    while (*text) {
        if (!strchr(AR_WORD_LETTERS, *text))
            reader.line += *text++ == '\n';
        else if (!read_word(&reader, &text))
            return false;
    }
    if (!reader.last_key)
        return refuse(&reader, "it gives no limits; save the output of 'ibv_devinfo -v'");
    end_ports(&reader);
    if (!end_adapter(&reader))
        return false;
    for (uint32_t i = 0; i < profiles->count; i++)
        ar_profile_merge(&profiles->at[i], &reader.of_file, 0);
    return true;
}
