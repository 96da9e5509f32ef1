/* Masks, repeats and ranges. Most loops are plain, for the compiler to vectorise. */
#include "kernels/select/select.h"

#include "kernels/simd/vector.h"

enum { TARGET, MASK, VALUE, X };

/* For shorter rows, the fast paths cost more than they save. */
enum { LONG_ROW = 16 };

/* In bytes. Such a store seldom crosses a cache line. */
enum { SHORT_STORE = 16 };

/* Writes each 32-bit element twice, as upsampling by two does. */
static void double_words(size_t count, const uint32_t *x, uint32_t *y) {
    const vint sources = v_lane_numbers() >> 1;
    for (size_t i = 0; i < count; i += LANES / 2) {
        const size_t left = tl_min_size(count - i, LANES / 2);
        const vreal words = v_load_up_to(x + i, count - i);
        v_store_up_to(y + 2 * i, v_pick(words, words, sources), 2 * left);
    }
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */

/* Contiguous elements and one value. In place it becomes masked stores, if there are any. */
#define CONTIGUOUS_FILL(type)                                                                \
    static inline void fill_run_##type(int64_t count, void *to, const char *mask,            \
                                       const void *value, const void *from, bool in_place) { \
        type *restrict y = to;                                                               \
        const type filler = *(const type *)value, *x = from;                                 \
        for (int64_t i = 0; i < count; i++) {                                                \
            if (!in_place) {                                                                 \
                const type chosen = (type)(0 - (type)(mask[i] != 0));                        \
                y[i] = (type)((filler & chosen) | (x[i] & ~chosen));                         \
            } else if (mask[i] != 0) {                                                       \
                y[i] = filler;                                                               \
            }                                                                                \
        }                                                                                    \
    }

/* Whole stores of copies are made while there is room, and the next overwrites the excess. */
#define REPEAT(type)                                                                      \
    static void repeat_##type(size_t count, const void *from, size_t repeats, void *to) { \
        typedef type vector __attribute__((vector_size(TL_VECTOR_BYTES)));                \
        typedef type short_vector __attribute__((vector_size(SHORT_STORE)));              \
        if (repeats == 2 && sizeof(type) == sizeof(uint32_t)) {                           \
            double_words(count, from, to);                                                \
            return;                                                                       \
        }                                                                                 \
        const size_t lanes = sizeof(vector) / sizeof(type);                               \
        const size_t reach = tl_round_up(repeats, lanes);                                 \
        const size_t roomy = count - tl_min_size(count, (reach - 1) / repeats);           \
        const type *x = from;                                                             \
        type *y = to;                                                                     \
        size_t i = 0;                                                                     \
        for (; repeats * sizeof(type) <= SHORT_STORE && i < roomy; i++, y += repeats) {   \
            const short_vector copies = (short_vector){0} + x[i];                         \
            memcpy(y, &copies, sizeof copies);                                            \
        }                                                                                 \
        for (; i < roomy; i++, y += repeats) {                                            \
            const vector copies = (vector){0} + x[i];                                     \
            for (size_t j = 0; j < reach; j += lanes) {                                   \
                v_store(y + j, (vreal)copies);                                            \
            }                                                                             \
        }                                                                                 \
        for (; i < count; i++, y += repeats) {                                            \
            const type element = x[i];                                                    \
            for (size_t j = 0; j < repeats; j++) {                                        \
                y[j] = element;                                                           \
            }                                                                             \
        }                                                                                 \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

#define EACH_SIZE(each) each(uint8_t) each(uint16_t) each(uint32_t) each(uint64_t)
EACH_SIZE(CONTIGUOUS_FILL)
EACH_SIZE(REPEAT)

typedef void fill_run_fn(int64_t count, void *to, const char *mask, const void *value,
                         const void *from, bool in_place);

/* There is no branch on the mask to mispredict: in place, it indexes a pair of addresses. */
TL_INLINE void fill_strided(const tl_rows *rows, size_t row, size_t size, bool in_place) {
    const tl_row_operand *at = rows->operands;
    char *y = tl_row_element(rows, TARGET, row, 0);
    const char *mask = tl_row_element(rows, MASK, row, 0);
    const char *value = tl_row_element(rows, VALUE, row, 0);
    const char *x = in_place ? value : tl_row_element(rows, X, row, 0);
    uint64_t discarded;
    for (int64_t i = 0; i < (int64_t)rows->length; i++) {
        const bool chosen = mask[i * at[MASK].step] != 0;
        if (in_place) {
            char *const targets[] = {(char *)&discarded, y + i * at[TARGET].step};
            memcpy(targets[chosen], value + i * at[VALUE].step, size);
        } else {
            uint64_t kept = 0, filler = 0;
            memcpy(&kept, x + i * at[X].step, size);
            memcpy(&filler, value + i * at[VALUE].step, size);
            kept ^= (kept ^ filler) & (0 - (uint64_t)chosen);
            memcpy(y + i * at[TARGET].step, &kept, size);
        }
    }
}

/* A mask that is broadcast along a row fills all of it or none. */
TL_INLINE void fill_whole(size_t length, char *restrict y, bool chosen, const char *value,
                          const char *x, size_t size) {
    if (chosen) {
        for (size_t i = 0; i < length; i++) {
            memcpy(y + i * size, value, size);
        }
    } else if (x != NULL) {
        memcpy(y, x, length * size);
    }
}

TL_INLINE void fill(const tl_rows *given, size_t size, fill_run_fn *fill_run, bool in_place) {
    const tl_rows rows = *given;
    const tl_row_operand *at = rows.operands;
    const bool contiguous = rows.length >= LONG_ROW && at[TARGET].step == (int64_t)size &&
                            at[VALUE].step == 0 && (in_place || at[X].step == (int64_t)size);
    if (!contiguous || (at[MASK].step != 0 && at[MASK].step != 1)) {
        for (size_t row = 0; row < rows.count; row++) {
            fill_strided(&rows, row, size, in_place);
        }
        return;
    }
    for (size_t row = 0; row < rows.count; row++) {
        char *y = tl_row_element(&rows, TARGET, row, 0);
        const char *mask = tl_row_element(&rows, MASK, row, 0);
        const char *value = tl_row_element(&rows, VALUE, row, 0);
        const char *x = in_place ? NULL : tl_row_element(&rows, X, row, 0);
        if (at[MASK].step == 0) {
            fill_whole(rows.length, y, *mask != 0, value, x, size);
        } else {
            fill_run((int64_t)rows.length, y, mask, value, x, in_place);
        }
    }
}

#define MASK_KERNELS(type)                                                                   \
    static void fill_##type(const tl_rows *rows, const void *unused) {                       \
        (void)unused;                                                                        \
        fill(rows, sizeof(type), fill_run_##type, false);                                    \
    }                                                                                        \
    static void fill_in_place_##type(const tl_rows *rows, const void *unused) {              \
        (void)unused;                                                                        \
        fill(rows, sizeof(type), fill_run_##type, true);                                     \
    }                                                                                        \
    static void compress_##type(size_t count, const uint16_t *positions, const char *spread, \
                                char *packed, int64_t step) {                                \
        for (int64_t i = 0; i < (int64_t)count; i++) {                                       \
            memcpy(packed + i * step, spread + positions[i] * sizeof(type), sizeof(type));   \
        }                                                                                    \
    }                                                                                        \
    static void expand_##type(size_t count, const uint16_t *positions, char *spread,         \
                              const char *packed, int64_t step) {                            \
        for (int64_t i = 0; i < (int64_t)count; i++) {                                       \
            memcpy(spread + positions[i] * sizeof(type), packed + i * step, sizeof(type));   \
        }                                                                                    \
    }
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

static void widen_range(size_t count, const int64_t *x, tl_value_range *range) {
    tl_value_range wider = *range;
    for (size_t i = 0; i < count; i++) {
        wider.least = tl_min_int(wider.least, x[i]);
        wider.most = tl_max_int(wider.most, x[i]);
    }
    *range = wider;
}

#define TABLE(type) \
    {fill_##type, fill_in_place_##type, compress_##type, expand_##type, repeat_##type},

TL_DEFINE_BY_ISA(tl_select_kernels) = {{EACH_SIZE(TABLE)}, pack, widen_range};
