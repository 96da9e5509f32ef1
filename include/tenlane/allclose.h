/* Comparing two tensors within a tolerance. */
#ifndef TENLANE_ALLCLOSE_H
#define TENLANE_ALLCLOSE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The report that `tl_allclose` fills in. */
typedef struct tl_closeness {
    /** `sizeof(tl_closeness)`, set by the caller. */
    size_t size;
    /** The number of pairs of elements that were compared. */
    int64_t count;
    /** The number of pairs that are not close. The tensors are close when this is 0. */
    int64_t different;
    /**
     * The row-major index of the pair that is furthest apart among those that are not close, or
     * among all if all are close. A tie goes to the lowest index. It is -1 if there are no
     * elements.
     */
    int64_t worst_index;
    /** That pair's element of `actual`. */
    double worst_actual;
    /** That pair's element of `expected`. */
    double worst_expected;
    /** That pair's absolute difference. It is infinite for an unmatched NaN. */
    double worst_difference;
} tl_closeness;

/**
 * `torch.allclose`: compares `actual` and `expected`, which share a dtype and are broadcast
 * together. Two elements are close if they are equal, or finite with
 * `|actual - expected| <= atol + rtol * |expected|`, or both NaN with `equal_nan` set. Tensors that
 * differ still return `TL_OK`: see `report->different`.
 */
tl_status tl_allclose(tl_context *ctx, const tl_tensor *actual, const tl_tensor *expected,
                      double rtol, double atol, bool equal_nan, tl_closeness *report);

#ifdef __cplusplus
}
#endif

#endif
