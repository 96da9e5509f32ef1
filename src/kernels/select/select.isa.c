/* Masks and ranges. Most loops are plain, for the compiler to vectorise. */
#include "kernels/select/select.h"

#include "kernels/simd/loop.h"

enum { TARGET, MASK, VALUE, X };

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */
#define MASK_KERNELS(type)                                                                   \
    MAP_KERNEL(fill_##type) {                                                                \
        type *restrict y = operands[TARGET];                                                 \
        const uint8_t *mask = operands[MASK];                                                \
        const type *value = operands[VALUE], *x = operands[X];                               \
        for (size_t i = 0; i < count; i++) {                                                 \
            const type chosen = (type)(0 - (type)(mask[i] != 0));                            \
            y[i] = (type)((value[i] & chosen) | (x[i] & ~chosen));                           \
        }                                                                                    \
    }                                                                                        \
    static void fill_in_place_##type(const tl_rows *rows, const void *unused) {              \
        (void)unused;                                                                        \
        const tl_row_operand x = rows->operands[TARGET], mask = rows->operands[MASK];        \
        const tl_row_operand value = rows->operands[VALUE];                                  \
        const int64_t length = (int64_t)rows->length;                                        \
        if (x.step == sizeof(type) && mask.step == 1 && value.step == 0) {                   \
            fill_where_##type(length, (type *)x.data, mask.data, *(const type *)value.data); \
        } else if (mask.step != 0 || *mask.data != 0) {                                      \
            for (int64_t i = 0; i < length; i++) {                                           \
                if (mask.data[i * mask.step] != 0) {                                         \
                    memcpy(x.data + i * x.step, value.data + i * value.step, sizeof(type));  \
                }                                                                            \
            }                                                                                \
        }                                                                                    \
    }                                                                                        \
    static void compress_##type(size_t count, const uint16_t *positions, const void *spread, \
                                char *packed, int64_t step) {                                \
        for (int64_t i = 0; i < (int64_t)count; i++) {                                       \
            memcpy(packed + i * step, (const type *)spread + positions[i], sizeof(type));    \
        }                                                                                    \
    }                                                                                        \
    static void expand_##type(size_t count, const uint16_t *positions, void *spread,         \
                              const char *packed, int64_t step) {                            \
        for (int64_t i = 0; i < (int64_t)count; i++) {                                       \
            memcpy((type *)spread + positions[i], packed + i * step, sizeof(type));          \
        }                                                                                    \
    }

/* It becomes masked stores where the instruction set has them. */
#define FILL_WHERE(type)                                                                \
    TL_INLINE void fill_where_##type(int64_t count, type *restrict x, const char *mask, \
                                     type value) {                                      \
        for (int64_t i = 0; i < count; i++) {                                           \
            if (mask[i] != 0) {                                                         \
                x[i] = value;                                                           \
            }                                                                           \
        }                                                                               \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

#define EACH_SIZE(each) each(uint8_t) each(uint16_t) each(uint32_t) each(uint64_t)
EACH_SIZE(FILL_WHERE)
EACH_SIZE(MASK_KERNELS)

/* Bit i is whether byte i of a little-endian word is nonzero. The sum carries into the top bit of
 * each such byte, and the product gathers those bits. */
TL_INLINE uint64_t pack_eight(uint64_t bytes) {
    const uint64_t low_bits = UINT64_C(0x7F7F7F7F7F7F7F7F);
    const uint64_t tops = (((bytes & low_bits) + low_bits) | bytes) & ~low_bits;
    return tops * UINT64_C(0x0002040810204081) >> 56;
}

TL_INLINE uint64_t pack_word(const uint8_t *mask) {
    uint64_t word = 0;
    TL_UNROLL
    for (size_t i = 0; i < TL_WORD_BITS; i += sizeof word) {
        uint64_t bytes;
        memcpy(&bytes, mask + i, sizeof bytes);
        word |= pack_eight(bytes) << i;
    }
    return word;
}

/* The builtin would call the compiler's library where there is no instruction. */
TL_INLINE int64_t count_ones(uint64_t word) {
    word -= word >> 1 & UINT64_C(0x5555555555555555);
    word = (word & UINT64_C(0x3333333333333333)) + (word >> 2 & UINT64_C(0x3333333333333333));
    word = (word + (word >> 4)) & UINT64_C(0x0F0F0F0F0F0F0F0F);
    return (int64_t)(word * UINT64_C(0x0101010101010101) >> 56);
}

static int64_t pack(size_t count, const uint8_t *mask, uint64_t *words) {
    const size_t whole = count / TL_WORD_BITS, rest = count % TL_WORD_BITS;
    for (size_t i = 0; i < whole; i++) {
        words[i] = pack_word(mask + i * TL_WORD_BITS);
    }
    if (rest != 0) {
        uint8_t padded[TL_WORD_BITS] = {0};
        words[whole] = pack_word(memcpy(padded, mask + whole * TL_WORD_BITS, rest));
    }
    /* Volatile, so that the count is of the stored words, and never of a second read of the mask.
     */
    int64_t total = 0;
    for (size_t i = 0; i < whole + (rest != 0); i++) {
        total += count_ones(((const volatile uint64_t *)words)[i]);
    }
    return total;
}

static void widen_range(size_t count, const int64_t *x, tl_range *range) {
    tl_range wider = *range;
    for (size_t i = 0; i < count; i++) {
        wider.least = tl_min_int(wider.least, x[i]);
        wider.most = tl_max_int(wider.most, x[i]);
    }
    *range = wider;
}

#define MASK_TABLE(type) {fill_##type, fill_in_place_##type, compress_##type, expand_##type},

TL_DEFINE_BY_ISA(tl_select_kernels) = {{EACH_SIZE(MASK_TABLE)}, pack, widen_range};
