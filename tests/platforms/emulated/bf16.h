/* Put before the kernels, this gives them AVX-512 BF16's two instructions on a CPU that lacks them,
 * as Intel's manual describes them. Both round to nearest even, take a subnormal input for zero,
 * and flush a subnormal result. */
#ifndef TESTS_EMULATED_BF16_H
#define TESTS_EMULATED_BF16_H

#include <stddef.h>
#include <stdint.h>

static inline float flushed(float x) {
    return __builtin_fabsf(x) < 0x1p-126F ? __builtin_copysignf(0, x) : x;
}

static inline float bf16_at(const void *vector, size_t index) {
    uint16_t halves[2] = {0};
    float value;
    __builtin_memcpy(&halves[1], (const char *)vector + 2 * index, 2);
    __builtin_memcpy(&value, halves, sizeof value);
    return flushed(value);
}

/* `vdpbf16ps`: each lane gains its upper product and then its lower one, by an FMA each. */
static __attribute__((noinline, unused)) void add_bf16_products(void *sums, const void *a,
                                                                const void *b) {
    float lanes[16];
    __builtin_memcpy(lanes, sums, sizeof lanes);
    for (size_t i = 32; i-- > 0;) {
        lanes[i / 2] = flushed(__builtin_fmaf(bf16_at(a, i), bf16_at(b, i), flushed(lanes[i / 2])));
    }
    __builtin_memcpy(sums, lanes, sizeof lanes);
}

/* `vcvtne2ps2bf16`, which also makes a NaN quiet. */
static __attribute__((noinline, unused)) void round_to_bf16(void *to, const void *low,
                                                            const void *high) {
    for (size_t i = 0; i < 32; i++) {
        float value;
        uint32_t bits;
        __builtin_memcpy(&value, (const char *)(i < 16 ? low : high) + i % 16 * 4, sizeof value);
        value = flushed(value);
        __builtin_memcpy(&bits, &value, sizeof bits);
        uint16_t rounded =
            (uint16_t)(__builtin_isnan(value) ? bits >> 16 | 0x40
                                              : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
        __builtin_memcpy((char *)to + 2 * i, &rounded, sizeof rounded);
    }
}

#define TL_EMULATED_BF16_DOT(sums, a, b) add_bf16_products(&(sums), &(a), &(b))
#define TL_EMULATED_BF16_ROUND(pairs, low, high) round_to_bf16(&(pairs), &(low), &(high))

#endif
