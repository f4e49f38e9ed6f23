/* The keys of a profile, and how their values are read, combined and written. */
#pragma once

#include "probe/profile/figures.h"

#define AR_DIGITS "0123456789"
#define AR_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
#define AR_WORD_LETTERS AR_LETTERS AR_DIGITS

enum ar_key_form {
    AR_FORM_COUNT,
    AR_FORM_POSITIVE,
    AR_FORM_FILLED, /* a count that some drivers leave at 0 */
    AR_FORM_AMOUNT, /* a count with its unit attached */
    AR_FORM_ID,
    AR_FORM_MTU,
    AR_FORM_FLAGS,
    AR_FORM_PAGING,     /* enum ibv_odp_general_caps */
    AR_FORM_OPERATIONS, /* enum ibv_odp_transport_cap_bits */
    AR_FORM_WIDTH,      /* these two as in struct ibv_port_attr */
    AR_FORM_SPEED,
    AR_FORM_NAME,
    /* The index of a word. */
    AR_FORM_ATOMICS,    /* enum ibv_atomic_cap */
    AR_FORM_TRANSPORT,  /* enum ibv_transport_type */
    AR_FORM_STATE,      /* enum ibv_port_state */
    AR_FORM_LINK_LAYER, /* 0 for Ethernet */
    AR_FORM_GID_LAYOUT, /* enum ar_gid_layout */
};

enum ar_key_trait {
    AR_TRAIT_MINOR = 1 << 0,    /* in saved output, a bad value merits only a warning */
    AR_TRAIT_IDENTITY = 1 << 1, /* no limit: of several values the first counts, not the least */
    AR_TRAIT_OF_PORT = 1 << 2,
    AR_TRAIT_OF_FILE = 1 << 3, /* `ibv_devinfo` lacks it, so it holds for every adapter */
    AR_TRAIT_LAST = 1 << 4,    /* printed at the end of a device's own figures */
};

struct ar_key {
    const char *name;
    size_t field;
    enum ar_key_form form;
    uint32_t traits;
};

/* Ends with a row that has no name. */
extern const struct ar_key ar_profile_keys[];

#define ar_key_is(key, member) ((key)->field == offsetof(struct ar_profile, member))

static inline bool ar_starts_with(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) == 0;
}

/* Past a word that may be a key: at its ':' or '=', if it has one. */
static inline const char *ar_key_end(const char *word, size_t length)
{
    return word + length + strspn(word + length, " \"'*`");
}

static inline bool ar_is_separator(char letter)
{
    return letter == ':' || letter == '=';
}

const struct ar_key *ar_key_find(const char *word, size_t length);
/* Whether `ibv_devinfo` prints this key, and we have no use for it. */
bool ar_key_is_unused(const char *word, size_t length);
/* The limit that `name` looks like a misspelling of, or NULL. */
const struct ar_key *ar_key_nearest(const char *name);

/* Adds the word and a space, if the list lacks it and has room. */
void ar_add_word(struct ar_phrase *list, const char *word);

void ar_profile_clear(struct ar_profile *profile);
/* Takes the figures of the keys that have none of the `skipped` traits. */
void ar_profile_merge(struct ar_profile *into, const struct ar_profile *from, uint32_t skipped);

/* Merges in the value at `text`. Returns NULL, or what was expected. */
const char *ar_key_read_value(const struct ar_key *key, const char *text,
                              struct ar_profile *profile);
/* As ar_key_read_value() takes it. False if the profile does not give it. */
bool ar_key_show(const struct ar_key *key, const struct ar_profile *profile,
                 struct ar_phrase *value);
