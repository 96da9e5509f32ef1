/* Copying a small matrix: as one strided run, with the transpose kernel, or else by rows or
 * columns. */
#include "tensor/block.h"

#include "kernels/movement/transpose.h"
#include "tensor/copy.h"

#include <stdlib.h>

/* With fewer rows or columns than this, the transpose kernel's square tiles are nearly empty. */
enum { MIN_TRANSPOSE_SIDE = 4 };

static tl_copy_side transposed(tl_copy_side side) {
    return (tl_copy_side){{side.at.data, side.at.step, side.at.stride}, side.dtype};
}

static void copy_rows(tl_isa isa, size_t count, size_t length, tl_copy_side from, tl_copy_side to) {
    for (int64_t row = 0; row < (int64_t)count; row++) {
        tl_copy_run(isa, length, from.at.data + row * from.at.stride, from.dtype, from.at.step,
                    to.at.data + row * to.at.stride, to.dtype, to.at.step);
    }
}

/* Copies with one call of a kernel, if the strides allow that. */
static bool copy_at_once(tl_isa isa, size_t count, size_t length, tl_copy_side from,
                         tl_copy_side to) {
    if (from.at.stride == from.at.step * (int64_t)length &&
        to.at.stride == to.at.step * (int64_t)length) {
        copy_rows(isa, 1, count * length, from, to);
        return true;
    }
    int64_t size = (int64_t)tl_element_size(from.dtype);
    if (from.dtype != to.dtype || size < 4 || tl_min_size(count, length) < MIN_TRANSPOSE_SIDE ||
        from.at.step != size || to.at.stride != size) {
        return false;
    }
    tl_transpose_kernels_for(isa, from.dtype)
        ->transpose(count, length, from.at.data, from.at.stride / size, to.at.data,
                    to.at.step / size);
    return true;
}

void tl_copy_block(tl_isa isa, size_t count, size_t length, tl_copy_side from, tl_copy_side to) {
    if (copy_at_once(isa, count, length, from, to) ||
        copy_at_once(isa, length, count, transposed(from), transposed(to))) {
        return;
    }
    bool by_columns =
        tl_min_size(count, length) < TL_SHORT_ROW
            ? length < count
            : llabs(from.at.stride) + llabs(to.at.stride) < llabs(from.at.step) + llabs(to.at.step);
    if (by_columns) {
        copy_rows(isa, length, count, transposed(from), transposed(to));
    } else {
        copy_rows(isa, count, length, from, to);
    }
}
