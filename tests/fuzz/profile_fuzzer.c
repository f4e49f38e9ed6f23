/* Any bytes as a profile. A result is in range, and is the same however the text is saved. */
#include "input_file.h"
#include "probe/profile/drivers.h"
#include "probe/profile/profile.h"

static bool is_mtu(uint64_t bytes)
{
    return bytes == AR_PROFILE_UNSET ||
           (bytes >= 256 && bytes <= 4096 && __builtin_popcountll(bytes) == 1);
}

static void check_ranges(const struct ar_profile *profile)
{
    FUZZ_CHECK(profile->max_mr_size && profile->max_qp && profile->max_qp_wr && profile->max_sge);
    FUZZ_CHECK(profile->max_cq && profile->max_cqe && profile->max_mr && profile->max_pd);
    FUZZ_CHECK(profile->num_comp_vectors && profile->max_msg_sz && profile->gid_tbl_len);
    FUZZ_CHECK(is_mtu(profile->max_mtu) && is_mtu(profile->active_mtu));
    FUZZ_CHECK(profile->atomic_cap <= 2 || profile->atomic_cap == AR_PROFILE_UNSET);
    FUZZ_CHECK(profile->general_odp_caps <= 3 || profile->general_odp_caps == AR_PROFILE_UNSET);
}

static void check_identity(const struct ar_profiles *profiles, uint32_t index)
{
    const struct ar_identity identity = ar_profile_identity(&profiles->at[index]);

    FUZZ_CHECK(ar_is_name(identity.name) && ar_is_name(identity.fw_ver));
    FUZZ_CHECK(!*identity.board_id || ar_is_name(identity.board_id));
    FUZZ_CHECK(__builtin_popcount(identity.active_width) == 1 && identity.active_width <= 16);
    FUZZ_CHECK(__builtin_popcount(identity.active_speed) == 1 && identity.active_speed <= 256);
    FUZZ_CHECK(identity.gid_layout <= AR_GIDS_V1_AND_V2);
    for (uint32_t other = 0; other < index; other++)
        FUZZ_CHECK(strcmp(ar_profile_identity(&profiles->at[other]).name, identity.name) != 0);
}

static bool are_same(const struct ar_profiles *a, const struct ar_profiles *b)
{
    return a->count == b->count && memcmp(a->at, b->at, a->count * sizeof(*a->at)) == 0 &&
           (!a->count || strcmp(a->ignored.text, b->ignored.text) == 0);
}

/* As Windows would: with a byte order mark, CRLF and 16 bits a letter. */
static size_t widen(const uint8_t *data, size_t size, char *wide)
{
    char *end = mempcpy(wide, "\xff\xfe", 2);

    for (size_t i = 0; i < size; i++) {
        if (data[i] == '\n')
            end = mempcpy(end, "\r", 2);
        end = mempcpy(end, (char[]){(char)data[i], 0}, 2);
    }
    return (size_t)(end - wide);
}

static void check_use(const uint8_t *data, size_t size, enum ar_profile_use use)
{
    static struct ar_profiles profiles;
    static struct ar_profiles again;
    const bool valid = ar_profiles_load(input_file(data, size), use, &profiles);

    FUZZ_CHECK(valid == !*profiles.problem && valid == (profiles.count > 0));
    for (uint32_t i = 0; i < profiles.count; i++) {
        check_ranges(&profiles.at[i]);
        if (use == AR_USE_IMITATION)
            check_identity(&profiles, i);
    }
    if (valid) {
        char *source = ar_profiles_inline(&profiles);

        FUZZ_CHECK(source && ar_profiles_load(source, use, &again));
        FUZZ_CHECK(are_same(&profiles, &again) && !*again.warnings);
        free(source);
    }
    if (memchr(data, '\r', size) || memchr(data, '\0', size))
        return;

    char *wide = malloc(2 + 4 * size);
    FUZZ_CHECK(wide);
    ar_profiles_load(input_file(wide, widen(data, size, wide)), use, &again);
    FUZZ_CHECK(are_same(&profiles, &again));
    free(wide);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_use(data, size, AR_USE_LIMITS);
    check_use(data, size, AR_USE_IMITATION);
    return 0;
}
