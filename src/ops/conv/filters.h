/* A convolution's weight as the methods read it: one output's filter at a time, in the method's
 * dtype, with any batch norm folded in. So the weight is never converted whole. */
#ifndef TL_OPS_CONV_FILTERS_H
#define TL_OPS_CONV_FILTERS_H

#include "tensor/tensor.h"

/* The axes of the weight. The outputs and the inputs are those of one group. */
enum { TL_FILTER_GROUP, TL_FILTER_OUTPUT, TL_FILTER_INPUT, TL_FILTER_ROW, TL_FILTER_COLUMN };

typedef struct tl_filters {
    tl_isa isa;
    tl_dtype dtype;       /* that they are read in: f32 or f64 */
    tl_tensor weight;     /* of any float dtype and strides */
    const double *scales; /* for f32: one for each output, or NULL */
} tl_filters;

static inline size_t tl_filter_length(const tl_filters *filters) {
    return (size_t)tl_shape_count(filters->weight.shape + TL_FILTER_INPUT, 3);
}

/* The address of one weight. `output` counts through all the groups. */
static inline char *tl_filter_at(const tl_tensor *weight, size_t output, size_t input, size_t tap) {
    const int64_t *strides = weight->strides;
    const int64_t outputs = weight->shape[TL_FILTER_OUTPUT],
                  width = weight->shape[TL_FILTER_COLUMN];
    const int64_t at = (int64_t)output / outputs * strides[TL_FILTER_GROUP] +
                       (int64_t)output % outputs * strides[TL_FILTER_OUTPUT] +
                       (int64_t)input * strides[TL_FILTER_INPUT] +
                       (int64_t)tap / width * strides[TL_FILTER_ROW] +
                       (int64_t)tap % width * strides[TL_FILTER_COLUMN];
    return weight->data + at * (int64_t)tl_element_size(weight->dtype);
}

/* Writes the filter of `output`, which counts through all the groups. Its taps are numbered row by
 * row, and the strides of `to` are in elements. */
void tl_read_filter(const tl_filters *filters, size_t output, void *to, size_t input_stride,
                    size_t tap_stride);

#endif
