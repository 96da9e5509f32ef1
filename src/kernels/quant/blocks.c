/* Unpacks GGML's block formats. Each block is described by a struct of bytes, so it needs no
 * alignment. Numbers of several bytes are little-endian. */
#include "kernels/quant/blocks.h"

#include <string.h>

#include "kernels/ieee754.h"

enum { K_ELEMENTS = 256, K_GROUPS = K_ELEMENTS / TL_GROUP_ELEMENTS };

typedef uint8_t half[2];

/* In these four, `low` has elements 0 to 15 in its low nibbles and 16 to 31 in its high ones, and
 * bit i of `high` is the fifth bit of element i. */
typedef struct q4_0 {
    half scale;
    uint8_t low[16];
} q4_0;

typedef struct q4_1 {
    half scale, offset;
    uint8_t low[16];
} q4_1;

typedef struct q5_0 {
    half scale;
    uint8_t high[4], low[16];
} q5_0;

typedef struct q5_1 {
    half scale, offset;
    uint8_t high[4], low[16];
} q5_1;

typedef struct q8_0 {
    half scale;
    int8_t values[32];
} q8_0;

/* A group's scale is `scale` times a 6-bit factor, and its offset is minus `minimum` times
 * another. */
typedef struct k_scales {
    half scale, minimum;
    uint8_t factors[3][4];
} k_scales;

/* In these two, `low[p]` has group 2p in its low nibbles and group 2p + 1 in its high ones, and bit
 * g of `high[i]` is the fifth bit of element i of group g. */
typedef struct q4_k {
    k_scales scales;
    uint8_t low[4][32];
} q4_k;

typedef struct q5_k {
    k_scales scales;
    uint8_t high[32], low[4][32];
} q5_k;

/* The first index is the half of the block. Of its four groups, 0 and 1 are in the low nibbles of
 * `low[0]` and `low[1]`, and 2 and 3 in the high ones. Each has two bits of each byte of `high`. */
typedef struct q6_k {
    uint8_t low[2][2][32], high[2][32];
    int8_t factors[K_GROUPS][2];
    half scale;
} q6_k;

const tl_block_info *tl_block_info_of(tl_block_format format) {
    static const tl_block_info formats[] = {
        [TL_BLOCK_Q4_0] = {"Q4_0", TL_GROUP_ELEMENTS, sizeof(q4_0), 4, false},
        [TL_BLOCK_Q4_1] = {"Q4_1", TL_GROUP_ELEMENTS, sizeof(q4_1), 4, true},
        [TL_BLOCK_Q5_0] = {"Q5_0", TL_GROUP_ELEMENTS, sizeof(q5_0), 5, false},
        [TL_BLOCK_Q5_1] = {"Q5_1", TL_GROUP_ELEMENTS, sizeof(q5_1), 5, true},
        [TL_BLOCK_Q8_0] = {"Q8_0", TL_GROUP_ELEMENTS, sizeof(q8_0), 8, false},
        [TL_BLOCK_Q4_K] = {"Q4_K", K_ELEMENTS, sizeof(q4_k), 4, true},
        [TL_BLOCK_Q5_K] = {"Q5_K", K_ELEMENTS, sizeof(q5_k), 5, true},
        [TL_BLOCK_Q6_K] = {"Q6_K", K_ELEMENTS, sizeof(q6_k), 6, false},
    };
    bool known = format < sizeof formats / sizeof *formats && formats[format].bytes != 0;
    return known ? &formats[format] : NULL;
}

/* Converts an IEEE 754 binary16 number, which is exact. */
static float widen(const half bytes) {
    uint32_t exponent = bytes[1] >> 2 & 0x1F;
    uint32_t fraction = (uint32_t)(bytes[1] & 3) << 8 | bytes[0];
    float magnitude = (float)fraction * 0x1p-24f; /* zero or subnormal */
    if (exponent != 0) {
        uint32_t rebiased = exponent == 0x1F ? 0xFF : exponent + (127 - 15);
        uint32_t bits = rebiased << 23 | fraction << 13;
        memcpy(&magnitude, &bits, sizeof bits);
    }
    return bytes[1] & 0x80 ? -magnitude : magnitude;
}

static void set_scale(tl_quant_group *group, float scale, float offset) {
    group->scales[0] = scale;
    group->scales[1] = scale;
    group->offset = offset;
}

/* The values of a Q4 block, or of a Q5 block if there is a `high`, less `zero_point`. */
static inline void unpack_nibbles(const uint8_t *restrict low, const uint8_t *restrict high,
                                  int zero_point, int8_t *restrict values) {
    for (size_t i = 0; i < TL_GROUP_HALF; i++) {
        values[i] = (int8_t)((low[i] & 0xF) - zero_point);
        values[i + TL_GROUP_HALF] = (int8_t)((low[i] >> 4) - zero_point);
    }
    for (size_t i = 0; high != NULL && i < TL_GROUP_ELEMENTS; i++) {
        values[i] = (int8_t)(values[i] + ((high[i / 8] >> i % 8 & 1) << 4));
    }
}

/* Group `g` of a Q4_K block, or of a Q5_K block if there is a `high`. */
static inline void unpack_k(const k_scales *scales, const uint8_t *restrict low,
                            const uint8_t *restrict high, size_t g,
                            tl_quant_group *restrict group) {
    /* The first four groups have their factors in the low 6 bits of rows 0 and 1. The others have
     * 4 bits in row 2, and 2 more at the top of rows 0 and 1. */
    unsigned first = scales->factors[0][g % 4];
    unsigned second = scales->factors[1][g % 4];
    unsigned third = scales->factors[2][g % 4];
    unsigned scale = g < 4 ? first & 0x3F : (third & 0xF) | first >> 6 << 4;
    unsigned minimum = g < 4 ? second & 0x3F : third >> 4 | second >> 6 << 4;
    set_scale(group, widen(scales->scale) * (float)scale,
              -(widen(scales->minimum) * (float)minimum));

    unsigned shift = g % 2 * 4;
    for (size_t i = 0; i < TL_GROUP_ELEMENTS; i++) {
        int fifth = high == NULL ? 0 : high[i] >> g & 1;
        group->values[i] = (int8_t)((low[i] >> shift & 0xF) | fifth << 4);
    }
}

static void unpack_q6_k(const q6_k *restrict block, size_t g, tl_quant_group *restrict group) {
    const uint8_t *low = block->low[g / 4][g % 2];
    const uint8_t *high = block->high[g / 4];
    unsigned low_shift = g % 4 / 2 * 4;
    unsigned high_shift = g % 4 * 2;
    for (size_t i = 0; i < TL_GROUP_ELEMENTS; i++) {
        int value = (low[i] >> low_shift & 0xF) | (high[i] >> high_shift & 3) << 4;
        group->values[i] = (int8_t)(value - 32);
    }
    float scale = widen(block->scale);
    group->scales[0] = scale * (float)block->factors[g][0];
    group->scales[1] = scale * (float)block->factors[g][1];
    group->offset = -0.0f;
}

void tl_unpack_group(tl_block_format format, const void *row, size_t index, tl_quant_group *group) {
    size_t g = index % K_GROUPS;
    switch (format) {
    case TL_BLOCK_Q4_0: {
        const q4_0 *block = (const q4_0 *)row + index;
        unpack_nibbles(block->low, NULL, 8, group->values);
        set_scale(group, widen(block->scale), -0.0f);
        break;
    }
    case TL_BLOCK_Q4_1: {
        const q4_1 *block = (const q4_1 *)row + index;
        unpack_nibbles(block->low, NULL, 0, group->values);
        set_scale(group, widen(block->scale), widen(block->offset));
        break;
    }
    case TL_BLOCK_Q5_0: {
        const q5_0 *block = (const q5_0 *)row + index;
        unpack_nibbles(block->low, block->high, 16, group->values);
        set_scale(group, widen(block->scale), -0.0f);
        break;
    }
    case TL_BLOCK_Q5_1: {
        const q5_1 *block = (const q5_1 *)row + index;
        unpack_nibbles(block->low, block->high, 0, group->values);
        set_scale(group, widen(block->scale), widen(block->offset));
        break;
    }
    case TL_BLOCK_Q8_0: {
        const q8_0 *block = (const q8_0 *)row + index;
        memcpy(group->values, block->values, sizeof group->values);
        set_scale(group, widen(block->scale), -0.0f);
        break;
    }
    case TL_BLOCK_Q4_K: {
        const q4_k *block = (const q4_k *)row + index / K_GROUPS;
        unpack_k(&block->scales, block->low[g / 2], NULL, g, group);
        break;
    }
    case TL_BLOCK_Q5_K: {
        const q5_k *block = (const q5_k *)row + index / K_GROUPS;
        unpack_k(&block->scales, block->low[g / 2], block->high, g, group);
        break;
    }
    default:
        unpack_q6_k((const q6_k *)row + index / K_GROUPS, g, group);
    }
}
