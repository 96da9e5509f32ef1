/* What the tests of operations along axes share. */
#ifndef TESTS_SUPPORT_AXES_H
#define TESTS_SUPPORT_AXES_H

#include "support/support.h"

/* Stands for two arguments: the shape of `x` and its rank. */
#define SHAPE_OF(x) tl_tensor_shape(x), tl_tensor_rank(x)

/* The logical index of element `i` of row `row`. A row lies along the axes whose bits are set in
 * `axes`, and both numbers count in row-major order. */
int64_t row_index(const tl_tensor *x, unsigned axes, int64_t row, int64_t i);

int64_t row_length(const tl_tensor *x, unsigned axes);

/* Lists the set bits of `axes`, from the highest, every other one as a negative axis. */
size_t list_axes(unsigned axes, size_t rank, int32_t list[TL_MAX_RANK]);

/* The relative error to allow in a result of this dtype: a few roundings, and none for integers. */
double tolerance_of(tl_dtype dtype);

/* A kept copy of `x` whose last axis is the outermost in memory, and its first the innermost. */
tl_tensor *column_major(const tl_tensor *x);

#endif
