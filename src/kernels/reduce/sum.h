/* Kernels for a plain sum of floats, the commonest fold. They give the bits of TL_FOLD_SUM without
 * a centre, at the speed of memory for short rows, long rows and columns. */
#ifndef TL_KERNELS_REDUCE_SUM_H
#define TL_KERNELS_REDUCE_SUM_H

#include "kernels/chains.h"
#include "kernels/rows.h"

/* `across` streams runs of up to this many bytes, and needs scratch for some of them. */
enum { TL_SUM_RUN_BYTES = 16384, TL_SUM_SCRATCH_RUNS = 8 };

/* The bytes from one run to the next in that scratch, for `count` rows of this length. */
static inline size_t tl_sum_run_bytes(size_t count, size_t length, size_t element_size) {
    enum { WIDEST_VECTOR = 64 };
    const size_t slots = tl_min_size(tl_max_size(length, 1), TL_LONG_CHAIN_BYTES / element_size);
    const size_t all = tl_size_product(count * element_size, slots);
    return tl_round_up(tl_min_size(all, TL_SUM_RUN_BYTES), WIDEST_VECTOR) + WIDEST_VECTOR;
}

typedef struct tl_sum_kernels {
    /* Operands: x, the result. As in tl_fold_kernels, `along` needs contiguous rows, and `across`
     * a row stride of one element. The parameter of `along` is the length of a piece, a size_t: a
     * longer row gives a result for each piece. */
    tl_row_kernel *along, *across;
    /* Operands: the result, x. The sum of a row of copies of x. The parameter is their number, a
     * size_t. */
    tl_map_kernel *copies;
} tl_sum_kernels;

TL_FAMILY_BY_WIDTH(tl_sum_kernels)

#endif
