/* Any bytes as a device profile. A result is in range, and is the same however the text is saved.
 */
#include "input_file.h"
#include "probe/profile.h"

static bool is_mtu(uint64_t bytes)
{
    return bytes == AR_PROFILE_UNSET ||
           (bytes >= 256 && bytes <= 4096 && __builtin_popcountll(bytes) == 1);
}

static void check_ranges(const struct ar_profile *profile)
{
    FUZZ_CHECK(profile->max_mr_size && profile->max_qp && profile->max_qp_wr && profile->max_sge);
    FUZZ_CHECK(profile->max_cq && profile->max_cqe && profile->max_mr && profile->max_pd);
    FUZZ_CHECK(profile->num_comp_vectors && profile->max_msg_sz);
    FUZZ_CHECK(is_mtu(profile->max_mtu) && is_mtu(profile->active_mtu));
    FUZZ_CHECK(profile->atomic_cap <= 2 || profile->atomic_cap == AR_PROFILE_UNSET);
    FUZZ_CHECK(profile->general_odp_caps <= 1 || profile->general_odp_caps == AR_PROFILE_UNSET);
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

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct ar_profile_problem problem;
    struct ar_profile profile;
    struct ar_profile again;
    const bool valid = ar_profile_load(input_file(data, size), &profile, &problem);

    FUZZ_CHECK(valid == !*problem.text);
    if (valid) {
        check_ranges(&profile);
        FUZZ_CHECK(ar_profile_load(ar_profile_inline(&profile).text, &again, &problem));
        FUZZ_CHECK(memcmp(&profile, &again, sizeof(profile)) == 0 && !*problem.warnings);
    }
    if (memchr(data, '\r', size) || memchr(data, '\0', size))
        return 0;

    char *wide = malloc(2 + 4 * size);
    FUZZ_CHECK(wide);
    FUZZ_CHECK(ar_profile_load(input_file(wide, widen(data, size, wide)), &again, &problem) ==
               valid);
    FUZZ_CHECK(!valid || memcmp(&profile, &again, sizeof(profile)) == 0);
    free(wide);
    return 0;
}
