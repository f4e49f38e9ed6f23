/* What every fuzzer defines, how it reads its input, and how it reports a broken rule. */
#pragma once

#include <endian.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define FUZZ_CHECK(condition) \
    ((condition)              \
         ? (void)0            \
         : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), abort()))

/* What is left of an input. */
struct fuzz_input {
    const uint8_t *data;
    size_t size;
};

/* Returns how many bytes there were. The rest of `to` stays as it is. */
static inline size_t fuzz_take_bytes(struct fuzz_input *input, void *to, size_t wanted)
{
    const size_t count = wanted < input->size ? wanted : input->size;

    memcpy(to, input->data, count);
    input->data += count;
    input->size -= count;
    return count;
}

/* A number of up to 4 bytes, the least first; 0 once the input has ended. */
static inline uint32_t fuzz_take(struct fuzz_input *input, size_t bytes)
{
    uint32_t number = 0;

    fuzz_take_bytes(input, &number, bytes);
    return le32toh(number);
}

#define FUZZ_PICK(input, array) ((array)[fuzz_take(input, 1) % (sizeof(array) / sizeof(*(array)))])
