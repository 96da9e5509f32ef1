/* What the tests of operations along axes share. */
#include "support/axes.h"

int64_t row_index(const tl_tensor *x, unsigned axes, int64_t row, int64_t i) {
    int64_t index = 0, stride = 1;
    for (size_t axis = tl_tensor_rank(x); axis-- > 0;) {
        int64_t size = tl_tensor_shape(x)[axis], *rest = axes >> axis & 1 ? &i : &row;
        index += *rest % size * stride;
        *rest /= size;
        stride *= size;
    }
    return index;
}

int64_t row_length(const tl_tensor *x, unsigned axes) {
    int64_t length = 1;
    for (size_t axis = 0; axis < tl_tensor_rank(x); axis++) {
        length *= axes >> axis & 1 ? tl_tensor_shape(x)[axis] : 1;
    }
    return length;
}

size_t list_axes(unsigned axes, size_t rank, int32_t list[TL_MAX_RANK]) {
    size_t count = 0;
    for (size_t axis = rank; axis-- > 0;) {
        if (axes >> axis & 1) {
            list[count] = (int32_t)axis - (count % 2 == 1 ? (int32_t)rank : 0);
            count++;
        }
    }
    return count;
}

double tolerance_of(tl_dtype dtype) {
    static const double tolerances[TL_BOOL + 1] = {
        [TL_F32] = 1e-6, [TL_F64] = 4e-15, [TL_F16] = 0x1p-10, [TL_BF16] = 0x1p-7};
    return tolerances[dtype];
}

tl_tensor *column_major(const tl_tensor *x) {
    size_t rank = tl_tensor_rank(x);
    int32_t reversed[TL_MAX_RANK];
    list_axes(~0U, rank, reversed);
    tl_tensor *turned = RESULT(tl_tensor_permute, x, reversed, rank);
    tl_tensor *copy = RESULT(tl_contiguous, turned);
    return RESULT(tl_tensor_permute, copy, reversed, rank);
}
