/* Stands in for libFuzzer: runs each file that is named, and seeded variations of it and of noise.
 */
#include <string.h>

#include "fuzzer.h"

enum {
    MAX_INPUT_BYTES = 1 << 16,
    NOISE_BYTES = 512,
    VARIATIONS = 3000,
};

static unsigned short state[3] = {1, 2, 3};

/* From an allocation of its exact size, so that a sanitizer sees any overrun. */
static void run(const uint8_t *input, size_t size, size_t changes)
{
    uint8_t *copy = malloc(size ?: 1);

    FUZZ_CHECK(copy);
    memcpy(copy, input, size);
    while (size && changes--)
        copy[(size_t)nrand48(state) % size] = (uint8_t)nrand48(state);
    LLVMFuzzerTestOneInput(copy, size);
    free(copy);
}

int main(int argc, char **argv)
{
    static uint8_t input[MAX_INPUT_BYTES];

    for (int i = 0; i < VARIATIONS; i++) {
        const size_t size = (size_t)nrand48(state) % NOISE_BYTES;
        run(input, size, size * (i % 4));
    }
    for (int file = 1; file < argc; file++) {
        FILE *stream = fopen(argv[file], "rb");
        FUZZ_CHECK(stream);

        const size_t size = fread(input, 1, sizeof(input), stream);
        fclose(stream);
        run(input, size, 0);
        for (int i = 0; i < VARIATIONS / (argc - 1); i++)
            run(input, i % 4 ? size : (size_t)nrand48(state) % (size + 1), 1 + i % 3);
    }
    return 0;
}
