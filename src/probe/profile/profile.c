#include "probe/profile/profile.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text_file.h"
#include "probe/profile/keys.h"
#include "probe/profile/reader.h"
#include "probe/profile/shipped.h"
#include "probe/profile/text.h"

#define INLINE_PREFIX "inline:"

#define refuse(profiles, ...) (ar_append((profiles)->problem, __VA_ARGS__), false)

static const char *shipped_text(const char *name)
{
    const struct ar_shipped_profile *shipped = ar_shipped_profiles;

    while (shipped->name && strcmp(shipped->name, name) != 0)
        shipped++;
    return shipped->text;
}

bool ar_profile_is_shipped(const char *name)
{
    return shipped_text(name);
}

/* Even without -v, `ibv_devinfo` prints the MTUs after the device's name. */
static bool has_limits(const struct ar_profile *profile)
{
    struct ar_phrase unused;

    for (const struct ar_key *key = ar_profile_keys; key->name; key++)
        if (!(key->traits & AR_TRAIT_IDENTITY) && (key->form != AR_FORM_MTU || !*profile->hca_id) &&
            ar_key_show(key, profile, &unused))
            return true;
    return false;
}

static bool check_adapters(struct ar_profiles *profiles, enum ar_profile_use use)
{
    bool has_any = false;

    for (const struct ar_profile *at = profiles->at; at < profiles->at + profiles->count; at++) {
        const char *name = *at->hca_id ? at->hca_id : "it";

        has_any |= has_limits(at);
        if (use != AR_USE_IMITATION)
            continue;
        if (!has_limits(at))
            ar_append(profiles->warnings, "%s has no limits; 'ibv_devinfo -v' prints them\n", name);
        if (!ar_profile_is_ib_transport(at))
            ar_append(profiles->warnings, "%s is imitated with RoCE in place of its transport\n",
                      name);
    }
    return has_any || use == AR_USE_IMITATION ||
           refuse(profiles, "it gives no limits; save the output of 'ibv_devinfo -v'");
}

static bool load_file(const char *path, enum ar_profile_use use, struct ar_profiles *profiles)
{
    const char *reason;
    size_t length;
    bool is_output;
    char *text = ar_text_file_read(path, &length, &reason);

    if (!text) {
        ar_append(profiles->problem, "%s; expected a file, or one of", reason);
        for (const struct ar_shipped_profile *at = ar_shipped_profiles; at->name; at++)
            ar_append(profiles->problem, " %s", at->name);
        return false;
    }
    const bool is_valid =
        (ar_paste_clean(text, length, &is_output) || refuse(profiles, "out of memory")) &&
        ar_profiles_read(text, is_output, use, profiles) && check_adapters(profiles, use);
    free(text);
    return is_valid;
}

bool ar_profiles_load(const char *source, enum ar_profile_use use, struct ar_profiles *profiles)
{
    bool is_valid;

    memset(profiles, 0, sizeof(*profiles));
    if (shipped_text(source))
        is_valid = ar_profiles_read(shipped_text(source), false, use, profiles);
    else if (ar_starts_with(source, INLINE_PREFIX) && access(source, F_OK))
        is_valid = ar_profiles_read(source + strlen(INLINE_PREFIX), strstr(source, "hca_id"), use,
                                    profiles);
    else
        is_valid = load_file(source, use, profiles);
    profiles->count = is_valid ? profiles->count : 0;
    return is_valid;
}

char *ar_profiles_inline(const struct ar_profiles *profiles)
{
    struct ar_phrase value;
    char *source = NULL;
    size_t size;
    FILE *out = open_memstream(&source, &size);

    if (!out)
        return NULL;
    fputs(INLINE_PREFIX, out);
    for (const char *at = profiles->ignored.text; *at; at++)
        fprintf(out, *at == ' ' ? "=," : "%c", *at);
    for (uint32_t i = 0; i < profiles->count; i++)
        for (const struct ar_key *key = ar_profile_keys; key->name; key++)
            if (ar_key_show(key, &profiles->at[i], &value) || ar_key_is(key, hca_id))
                fprintf(out, "%s=%s,", key->name, value.text);
    fclose(out);
    return source;
}

const char *ar_profile_option(enum ar_profile_use use)
{
    return use == AR_USE_IMITATION ? "imitate" : "profile";
}

const char *ar_profile_source(enum ar_profile_use use)
{
    return use == AR_USE_IMITATION ? ar_options()->imitate : ar_options()->profile;
}

static struct ar_profiles in_force[AR_USE_COUNT];

static void load_options(void)
{
    for (enum ar_profile_use use = 0; use < AR_USE_COUNT; use++)
        if (ar_profile_source(use))
            ar_profiles_load(ar_profile_source(use), use, &in_force[use]);
}

const struct ar_profiles *ar_profiles_in_force(enum ar_profile_use use)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load_options);
    return &in_force[use];
}
