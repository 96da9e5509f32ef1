/* Reduction kernels: each folds a row into one value. */
#ifndef TL_KERNELS_REDUCE_FOLD_H
#define TL_KERNELS_REDUCE_FOLD_H

#include "kernels/chains.h"
#include "kernels/rows.h"

/* `centre` is an optional value for each row, such as its mean or maximum. The default is zero. */
typedef enum {
    TL_FOLD_SUM,          /* of x - centre */
    TL_FOLD_SQUARES,      /* the sum of (x - centre)^2 */
    TL_FOLD_EXPONENTIALS, /* the sum of exp(x - centre), where no x is above the centre */
    TL_FOLD_MAGNITUDES,   /* the sum of |x| */
    TL_FOLD_PRODUCT,
    TL_FOLD_MIN,
    TL_FOLD_MAX,
    TL_FOLD_MIN_MAGNITUDE, /* ignores NaN */
    TL_FOLD_MAX_MAGNITUDE,
    TL_FOLD_FIND,        /* the i64 position of the first x that is NaN or equals the centre */
    TL_FOLD_INTEGER_SUM, /* only for i64, as is the product */
    TL_FOLD_INTEGER_PRODUCT,
    TL_FOLD_INTEGER_MIN,
    TL_FOLD_INTEGER_MAX,
    TL_FOLD_INTEGER_FIND,
    TL_FOLD_END,
} tl_fold_op;

static inline bool tl_fold_finds(tl_fold_op op) {
    return op == TL_FOLD_FIND || op == TL_FOLD_INTEGER_FIND;
}

/* The fold that combines the partial results of `op` over pieces of a row. */
static inline tl_fold_op tl_fold_of_parts(tl_fold_op op) {
    if (op == TL_FOLD_SQUARES || op == TL_FOLD_EXPONENTIALS || op == TL_FOLD_MAGNITUDES) {
        return TL_FOLD_SUM;
    }
    if (op == TL_FOLD_MAX_MAGNITUDE) {
        return TL_FOLD_MAX;
    }
    return tl_fold_finds(op) ? TL_FOLD_INTEGER_MIN : op;
}

/* An `across` kernel reduces up to this many rows at once, and keeps the chains of each. */
enum { TL_FOLD_COLUMNS = 256 };

/* The bytes of scratch that an across kernel needs for `count` rows of this length. */
static inline size_t tl_fold_scratch(size_t count, size_t length, size_t element_size) {
    enum { WIDEST_VECTOR = 64 };
    return tl_min_size(tl_max_size(length, 1), TL_LONG_CHAIN_BYTES / element_size) *
           tl_round_up(tl_min_size(count, TL_FOLD_COLUMNS) * element_size, WIDEST_VECTOR);
}

typedef struct tl_fold_kernels {
    /* Operands: x, the result, the centre. The caller splits long rows, because these sums have
     * only two levels of blocking. The parameter is the int64_t that a find gives if nothing
     * matches. `along` needs contiguous rows. `across` needs a row stride of one element, and has a
     * row in each lane. Both give the same bits. */
    struct {
        tl_row_kernel *along, *across;
    } fold[TL_FOLD_END];
} tl_fold_kernels;

TL_FAMILY_BY_WIDTH(tl_fold_kernels)

#endif
