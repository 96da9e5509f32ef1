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

/* Runs it by tl_convolve, which takes no residual. */
compute_fn convolve_plain;

/* Options with a random stride, dilation and padding, and a window's size for them. */
tl_conv_options random_geometry(uint32_t flags, int64_t taps[2], uint64_t *seed);

/* `x` itself, scrambled or channels-last. */
const tl_tensor *in_some_layout(const tl_tensor *x, uint64_t *seed);

/* A random weight and input in some layouts, and half the time a bias. */
convolution random_convolution(tl_dtype dtype, tl_conv_options options, const int64_t x[4],
                               int64_t outputs, const int64_t taps[2], uint64_t *seed);

/* Gives the result's shape, and returns whether it has any pixels. */
bool convolved_shape(const convolution *p, int64_t shape[4]);

int64_t convolved_size(const tl_conv_options *o, size_t axis, int64_t length, int64_t taps);

/* The definition, for tensors of rank 4 and a result of this shape. */
tl_tensor *convolved(const convolution *p, const int64_t shape[4]);

#endif
