/* Kernels for masks, repeats and the range of indices. In a mask, any nonzero byte is true. */
#ifndef TL_KERNELS_SELECT_SELECT_H
#define TL_KERNELS_SELECT_SELECT_H

#include "kernels/rows.h"

enum { TL_WORD_BITS = 64, TL_ELEMENT_SIZES = 4 };

typedef struct tl_value_range {
    int64_t least, most;
} tl_value_range;

/* The kernels for one size of element, which only move its bits. */
typedef struct tl_element_kernels {
    /* Operands, with any strides: the result, which overlaps no other, the mask, the value, x. In
     * place there is no x, and only the masked elements of the result are written. */
    tl_row_kernel *fill, *fill_in_place;
    /* `packed[i] = spread[positions[i]]`, and the reverse. `step` is the bytes between packed
     * elements. */
    void (*compress)(size_t count, const uint16_t *positions, const char *spread, char *packed,
                     int64_t step);
    void (*expand)(size_t count, const uint16_t *positions, char *spread, const char *packed,
                   int64_t step);
    /* Writes each of `count` contiguous elements `repeats` times, which is at least once. */
    void (*repeat)(size_t count, const void *x, size_t repeats, void *y);
} tl_element_kernels;

typedef struct tl_select_kernels {
    tl_element_kernels by_size[TL_ELEMENT_SIZES]; /* of 1, 2, 4 and 8 bytes */
    /* Sets a bit of `words` for each true byte, and returns how many those are. It clears the
     * rest of the last word. */
    int64_t (*pack)(size_t count, const uint8_t *mask, uint64_t *words);
    /* Widens `range` to include each of `x`. */
    void (*widen_range)(size_t count, const int64_t *x, tl_value_range *range);
} tl_select_kernels;

TL_FAMILY_BY_ISA(tl_select_kernels)

static inline const tl_element_kernels *tl_element_kernels_for(tl_isa isa, tl_dtype dtype) {
    return &tl_select_kernels_for(isa)->by_size[__builtin_ctzll(tl_element_size(dtype))];
}

#endif
