/* A convolution by the library, and by its definition in f64. */
#ifndef TESTS_SUPPORT_CONVOLUTION_H
#define TESTS_SUPPORT_CONVOLUTION_H

#include "support/support.h"

typedef struct convolution {
    const tl_tensor *weight, *bias, *x, *residual;
    tl_conv_options options;
} convolution;

/* Options with no field left at zero for its default, as the definition needs them. */
tl_conv_options padded_by(int64_t padding, uint32_t flags);

/* Runs a `convolution` through its packed form, so that this is tested for every method. */
compute_fn convolve;

int64_t convolved_size(const tl_conv_options *o, size_t axis, int64_t length, int64_t taps);

/* The definition, for tensors of rank 4 and a result of this shape. */
tl_tensor *convolved(const convolution *p, const int64_t shape[4]);

#endif
