#include "perf/pattern.h"

#include <endian.h>
#include <string.h>

#include "base/compiler.h"

static uint64_t word_at(size_t offset, uint64_t key)
{
    const uint64_t mixed =
        ((key + 1) * UINT64_C(0x9e3779b97f4a7c15) + offset) * UINT64_C(0xd1342543de82ef95);

    return htole64(mixed ^ mixed >> 32);
}

void ar_pattern_fill(void *bytes, size_t length, uint64_t key)
{
    for (size_t offset = 0; offset < length; offset += 8) {
        const uint64_t word = word_at(offset, key);

        memcpy((uint8_t *)bytes + offset, &word, ar_min(8, length - offset));
    }
}

size_t ar_pattern_check(const void *bytes, size_t length, uint64_t key)
{
    const uint8_t *found = bytes;

    for (size_t offset = 0; offset < length; offset += 8) {
        const uint64_t word = word_at(offset, key);

        if (length - offset >= 8 && !memcmp(found + offset, &word, 8))
            continue;
        for (size_t i = 0; i < ar_min(8, length - offset); i++) {
            if (found[offset + i] != ((const uint8_t *)&word)[i])
                return offset + i;
        }
    }
    return length;
}
