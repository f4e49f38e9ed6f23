#include "link/roce/crc32.h"

#include <endian.h>
#include <pthread.h>
#include <string.h>

#include "base/compiler.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

/* Bits are reflected: the top one is the coefficient of x^0. */
#define POLYNOMIAL 0xedb88320U
#define ONE 0x80000000U
#define X (ONE >> 1)
#define X_INVERSE (POLYNOMIAL << 1 | 1)

static uint32_t tables[8][256];
static ar_crc32_method *methods[4];
static size_t method_count;
static ar_crc32_method *_Atomic fastest;
static pthread_once_t prepared = PTHREAD_ONCE_INIT;

static uint32_t times_x(uint32_t value)
{
    return value >> 1 ^ (value & 1 ? POLYNOMIAL : 0);
}

uint32_t ar_crc32_multiply(uint32_t a, uint32_t b)
{
    uint32_t product = 0;

    for (; a; a <<= 1, b = times_x(b))
        product ^= a & ONE ? b : 0;
    return product;
}

uint32_t ar_crc32_x_to_the(int64_t exponent)
{
    uint32_t base = exponent < 0 ? X_INVERSE : X;
    uint32_t power = ONE;

    for (int64_t rest = exponent < 0 ? -exponent : exponent; rest; rest >>= 1) {
        if (rest & 1)
            power = ar_crc32_multiply(power, base);
        base = ar_crc32_multiply(base, base);
    }
    return power;
}

AR_INLINE uint32_t add_word(uint32_t crc, uint64_t word)
{
    word ^= crc;
    crc = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++)
        crc ^= tables[7 - i][(uint8_t)(word >> 8 * i)];
    return crc;
}

static uint32_t by_tables(uint32_t crc, uint8_t *to, const uint8_t *from, size_t length)
{
    if (to && length)
        from = memcpy(to, from, length);
    for (uint64_t word; length >= 8; from += 8, length -= 8) {
        memcpy(&word, from, 8);
        crc = add_word(crc, le64toh(word));
    }
    for (; length; from++, length--)
        crc = crc >> 8 ^ tables[0][(uint8_t)(crc ^ *from)];
    return crc;
}

#if defined(__x86_64__)

#define NARROW __attribute__((target("pclmul,sse4.1")))
#define MEDIUM __attribute__((target("pclmul,avx2,vpclmulqdq")))
#define WIDE __attribute__((target("pclmul,avx512f,vpclmulqdq")))

/* Folding: multiplying a 128-bit lane by one of these moves it that many bytes further on. */
static __m128i ahead_16;
static __m128i ahead_32;
static __m128i ahead_64;
static __m128i ahead_128;
static __m128i ahead_256;

static __m128i folding_factors(int64_t bytes)
{
    return _mm_set_epi64x((int64_t)ar_crc32_x_to_the(8 * bytes - 32) << 1,
                          (int64_t)ar_crc32_x_to_the(8 * bytes + 32) << 1);
}

NARROW AR_INLINE __m128i take_16(uint8_t *to, const uint8_t *from, size_t at)
{
    const __m128i data = _mm_loadu_si128((const __m128i *)(from + at));

    if (to)
        _mm_storeu_si128((__m128i *)(to + at), data);
    return data;
}

NARROW AR_INLINE __m128i fold_16(__m128i lane, __m128i factors, __m128i data)
{
    return _mm_clmulepi64_si128(lane, factors, 0) ^ _mm_clmulepi64_si128(lane, factors, 0x11) ^
           data;
}

/* `lane` stands for everything before `at`. */
NARROW AR_INLINE uint32_t finish(__m128i lane, uint8_t *to, const uint8_t *from, size_t at,
                                 size_t length)
{
    for (; at + 16 <= length; at += 16)
        lane = fold_16(lane, ahead_16, take_16(to, from, at));

    const uint32_t crc = add_word(add_word(0, _mm_cvtsi128_si64(lane)), _mm_extract_epi64(lane, 1));
    return at == length ? crc : by_tables(crc, to ? to + at : NULL, from + at, length - at);
}

NARROW static uint32_t by_pclmul(uint32_t crc, uint8_t *to, const uint8_t *from, size_t length)
{
    if (length < 16)
        return by_tables(crc, to, from, length);

    __m128i a = take_16(to, from, 0) ^ _mm_cvtsi32_si128((int)crc);
    size_t at = 16;
    if (length >= 128) {
        const __m128i factors = ahead_64;
        __m128i b = take_16(to, from, 16);
        __m128i c = take_16(to, from, 32);
        __m128i d = take_16(to, from, 48);
        for (at = 64; at + 64 <= length; at += 64) {
            a = fold_16(a, factors, take_16(to, from, at));
            b = fold_16(b, factors, take_16(to, from, at + 16));
            c = fold_16(c, factors, take_16(to, from, at + 32));
            d = fold_16(d, factors, take_16(to, from, at + 48));
        }
        a = fold_16(fold_16(fold_16(a, ahead_16, b), ahead_16, c), ahead_16, d);
    }
    return finish(a, to, from, at, length);
}

MEDIUM AR_INLINE __m256i take_32(uint8_t *to, const uint8_t *from, size_t at)
{
    const __m256i data = _mm256_loadu_si256((const __m256i *)(from + at));

    if (to)
        _mm256_storeu_si256((__m256i *)(to + at), data);
    return data;
}

MEDIUM AR_INLINE __m256i fold_32(__m256i lanes, __m256i factors, __m256i data)
{
    return _mm256_clmulepi64_epi128(lanes, factors, 0) ^
           _mm256_clmulepi64_epi128(lanes, factors, 0x11) ^ data;
}

/* For CPUs that multiply two lanes at once but lack AVX-512, such as Zen 3 and Alder Lake. */
MEDIUM static uint32_t by_vpclmul_256(uint32_t crc, uint8_t *to, const uint8_t *from, size_t length)
{
    if (length < 128)
        return by_pclmul(crc, to, from, length);

    const __m256i far = _mm256_broadcastsi128_si256(ahead_128);
    const __m256i near = _mm256_broadcastsi128_si256(ahead_32);
    __m256i a = take_32(to, from, 0) ^ _mm256_set_epi64x(0, 0, 0, crc);
    __m256i b = take_32(to, from, 32);
    __m256i c = take_32(to, from, 64);
    __m256i d = take_32(to, from, 96);
    size_t at = 128;
    for (; at + 128 <= length; at += 128) {
        a = fold_32(a, far, take_32(to, from, at));
        b = fold_32(b, far, take_32(to, from, at + 32));
        c = fold_32(c, far, take_32(to, from, at + 64));
        d = fold_32(d, far, take_32(to, from, at + 96));
    }
    a = fold_32(fold_32(fold_32(a, near, b), near, c), near, d);
    return finish(fold_16(_mm256_castsi256_si128(a), ahead_16, _mm256_extracti128_si256(a, 1)), to,
                  from, at, length);
}

WIDE AR_INLINE __m512i take_64(uint8_t *to, const uint8_t *from, size_t at)
{
    const __m512i data = _mm512_loadu_si512(from + at);

    if (to)
        _mm512_storeu_si512(to + at, data);
    return data;
}

WIDE AR_INLINE __m512i fold_64(__m512i lanes, __m512i factors, __m512i data)
{
    return _mm512_clmulepi64_epi128(lanes, factors, 0) ^
           _mm512_clmulepi64_epi128(lanes, factors, 0x11) ^ data;
}

WIDE static uint32_t by_vpclmul_512(uint32_t crc, uint8_t *to, const uint8_t *from, size_t length)
{
    if (length < 256)
        return by_pclmul(crc, to, from, length);

    const __m512i far = _mm512_broadcast_i32x4(ahead_256);
    const __m512i near = _mm512_broadcast_i32x4(ahead_64);
    __m512i a = take_64(to, from, 0) ^ _mm512_maskz_set1_epi32(1, (int)crc);
    __m512i b = take_64(to, from, 64);
    __m512i c = take_64(to, from, 128);
    __m512i d = take_64(to, from, 192);
    size_t at = 256;
    for (; at + 256 <= length; at += 256) {
        a = fold_64(a, far, take_64(to, from, at));
        b = fold_64(b, far, take_64(to, from, at + 64));
        c = fold_64(c, far, take_64(to, from, at + 128));
        d = fold_64(d, far, take_64(to, from, at + 192));
    }
    a = fold_64(fold_64(fold_64(a, near, b), near, c), near, d);

    __m128i lane = _mm512_castsi512_si128(a);
    lane = fold_16(lane, ahead_16, _mm512_extracti32x4_epi32(a, 1));
    lane = fold_16(lane, ahead_16, _mm512_extracti32x4_epi32(a, 2));
    lane = fold_16(lane, ahead_16, _mm512_extracti32x4_epi32(a, 3));
    return finish(lane, to, from, at, length);
}

static void add_cpu_methods(void)
{
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("pclmul") || !__builtin_cpu_supports("sse4.1"))
        return;
    ahead_16 = folding_factors(16);
    ahead_32 = folding_factors(32);
    ahead_64 = folding_factors(64);
    ahead_128 = folding_factors(128);
    ahead_256 = folding_factors(256);
    methods[method_count++] = by_pclmul;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("vpclmulqdq"))
        return;
    methods[method_count++] = by_vpclmul_256;
    if (__builtin_cpu_supports("avx512f"))
        methods[method_count++] = by_vpclmul_512;
}

#elif defined(__aarch64__)

static uint32_t by_instruction(uint32_t crc, uint8_t *to, const uint8_t *from, size_t length)
{
    size_t at = 0;

    for (uint64_t word; at + 8 <= length; at += 8) {
        memcpy(&word, from + at, 8);
        if (to)
            memcpy(to + at, &word, 8);
        __asm__(".arch_extension crc\n\tcrc32x %w0, %w0, %x1" : "+r"(crc) : "r"(le64toh(word)));
    }
    return by_tables(crc, to ? to + at : NULL, from + at, length - at);
}

static void add_cpu_methods(void)
{
    if (getauxval(AT_HWCAP) & HWCAP_CRC32)
        methods[method_count++] = by_instruction;
}

#else
#define add_cpu_methods() ((void)0)
#endif

static void prepare(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t value = byte;
        for (size_t table = 0; table < ar_countof(tables); table++) {
            for (int bit = 0; bit < 8; bit++)
                value = times_x(value);
            tables[table][byte] = value;
        }
    }
    methods[method_count++] = by_tables;
    add_cpu_methods();
    ar_store_release(&fastest, methods[method_count - 1]);
}

size_t ar_crc32_methods(ar_crc32_method *const **list)
{
    pthread_once(&prepared, prepare);
    *list = methods;
    return method_count;
}

uint32_t ar_crc32_copy(uint32_t crc, void *to, const void *from, size_t length)
{
    ar_crc32_method *method = ar_load_acquire(&fastest);

    if (ar_unlikely(!method)) {
        pthread_once(&prepared, prepare);
        method = fastest;
    }
    return method(crc, to, from, length);
}

uint32_t ar_crc32(uint32_t crc, const void *data, size_t length)
{
    return ar_crc32_copy(crc, NULL, data, length);
}
