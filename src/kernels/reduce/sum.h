/* Kernels for a plain sum of floats, the commonest fold. They give the bits of TL_FOLD_SUM without
 * a centre, at the speed of memory for short rows, long rows and columns. */
#ifndef TL_KERNELS_REDUCE_SUM_H
#define TL_KERNELS_REDUCE_SUM_H

#include "kernels/chains.h"
#include "kernels/rows.h"

/* `across` reads eight runs at a time. A run is a row of the matrix, or several narrow ones. With a
 * single band, long runs of those cost more to add together than they save. */
enum { TL_SUM_STREAMS = 8, TL_SUM_RUN_BYTES = 16384, TL_SUM_SHORT_RUN_BYTES = 4096 };

static inline size_t tl_sum_joined_bytes(size_t length, size_t element_size) {
    enum { BAND_BYTES = 4 * TL_LONG_CHAIN_BYTES };
    return length * element_size <= BAND_BYTES ? TL_SUM_SHORT_RUN_BYTES : TL_SUM_RUN_BYTES;
}

/* The room that a run takes in the scratch. */
static inline size_t tl_sum_padded(size_t run_bytes) {
    enum { WIDEST_VECTOR = 64 };
    return tl_round_up(run_bytes, WIDEST_VECTOR) + WIDEST_VECTOR;
}

/* The bytes of scratch that `across` needs for up to `count` rows of this length: a run for the
 * sums, two for padding, and one for each level of the tree that joining leaves. */
static inline size_t tl_sum_scratch(size_t count, size_t length, size_t element_size) {
    size_t levels = 0, most = 0;
    while ((size_t)TL_SUM_STREAMS << levels < length &&
           element_size << levels < TL_LONG_CHAIN_BYTES) {
        levels++;
    }
    const size_t row = tl_min_size(count * element_size, TL_SUM_RUN_BYTES);
    for (size_t joins = 0; joins <= levels; joins++) {
        const size_t run =
            joins == 0 ? row : tl_min_size(row << joins, tl_sum_joined_bytes(length, element_size));
        most = tl_max_size(most, (3 + levels - joins) * tl_sum_padded(run));
    }
    return most;
}

typedef struct tl_sum_kernels {
    /* Operands: x, the result. As in tl_fold_kernels, `along` needs contiguous rows, and `across`
     * a row stride of one element, but takes runs. The parameter of `along` is the length of a
     * piece, a size_t: a longer row gives a result for each piece. */
    tl_row_kernel *along, *across;
    /* Operands: the result, x. The sum of a row of copies of x. The parameter is their number, a
     * size_t. */
    tl_map_kernel *copies;
} tl_sum_kernels;

TL_FAMILY_BY_WIDTH(tl_sum_kernels)

#endif
