/* Scatter kernels: they combine source elements, in order, with the elements that indices name. */
#ifndef TL_KERNELS_MOVEMENT_SCATTER_H
#define TL_KERNELS_MOVEMENT_SCATTER_H

#include "kernels/rows.h"

/* A minimum or maximum with NaN is NaN, and integers wrap. */
typedef enum {
    TL_COMBINE_ADD,
    TL_COMBINE_MULTIPLY,
    TL_COMBINE_MIN,
    TL_COMBINE_MAX,
    TL_COMBINE_REPLACE,
} tl_combine;

/* The first elements of a slice of the source, and of the slice that it goes to. */
typedef struct tl_slice_pair {
    const char *from;
    char *to;
} tl_slice_pair;

enum { TL_SCATTER_TO, TL_SCATTER_INDICES, TL_SCATTER_SOURCE, TL_SCATTER_OPERANDS };

typedef struct tl_scatter_kernel {
    /* Operands, with any strides: the row to change, i64 indices, the source. The parameter is the
     * largest valid index, as a uint64_t. An index that is not valid is skipped. */
    tl_row_kernel *elements;
    /* Each slice is `length` contiguous elements, or with `repeats` a source is just one. */
    void (*slices)(const tl_slice_pair *pairs, size_t count, size_t length, bool repeats);
} tl_scatter_kernel;

/* Divides `count` contiguous sums by the number of their terms. Integers are rounded down. */
typedef void tl_mean_kernel(void *sums, size_t count, int64_t terms);

typedef struct tl_scatter_kernels {
    tl_scatter_kernel floats[TL_COMBINE_REPLACE], integers[TL_COMBINE_REPLACE];
    /* For elements of the family's width and, in the 32-bit family, for those of 1 and 2 bytes. */
    tl_scatter_kernel replace, replace_narrow[2];
    tl_mean_kernel *mean_of_floats, *mean_of_integers;
} tl_scatter_kernels;

TL_FAMILY_BY_WIDTH(tl_scatter_kernels)

/* A narrow dtype can only be replaced. */
static inline const tl_scatter_kernel *tl_scatter_kernel_for(tl_isa isa, tl_combine combine,
                                                             tl_dtype dtype) {
    const tl_scatter_kernels *kernels = tl_scatter_kernels_for(isa, dtype);
    const size_t size = tl_element_size(dtype);
    if (combine == TL_COMBINE_REPLACE) {
        return size < sizeof(float) ? &kernels->replace_narrow[size - 1] : &kernels->replace;
    }
    return &(dtype == TL_F32 || dtype == TL_F64 ? kernels->floats : kernels->integers)[combine];
}

/* `dtype` is a compute dtype. */
static inline tl_mean_kernel *tl_mean_kernel_for(tl_isa isa, tl_dtype dtype) {
    const tl_scatter_kernels *kernels = tl_scatter_kernels_for(isa, dtype);
    return dtype == TL_F32 || dtype == TL_F64 ? kernels->mean_of_floats : kernels->mean_of_integers;
}

#endif
