/* Discrete Fourier transforms along the axes of tensors, of any floating dtypes and strides. */
#ifndef TL_OPS_SIGNAL_DFT_H
#define TL_OPS_SIGNAL_DFT_H

#include "tensor/result.h"

/* A transform along one axis. A side that is not real has a last axis of size 2. */
typedef struct tl_dft {
    size_t axis;
    /* The input is cropped or padded with zeros to what the transform takes, and so is the output
     * from what it gives. */
    int64_t inputs, length, outputs;
    bool inverse, real_input, real_output;
    /* The complex side has `length / 2 + 1` bins, which stand for their conjugates too. It is the
     * output of a forward transform, and the input of an inverse one. */
    bool one_sided;
    double scale;
    double edge_scale; /* a further factor for one-sided bins that are their own conjugates */
} tl_dft;

/* Transforms that run one after another. */
typedef struct tl_dfts {
    size_t count;
    tl_dft steps[TL_MAX_RANK];
} tl_dfts;

/* Both fail only before they write, and `y` overlaps nothing. */
tl_status tl_run_dft(tl_context *ctx, const tl_dft *dft, const tl_tensor *x, const tl_tensor *y);
tl_status tl_run_dfts(tl_context *ctx, const tl_dfts *dfts, const tl_tensor *x, const tl_tensor *y);

/* Changes a description of the transform's input, of rank 7 or less if real, to its output's. */
void tl_apply_dft_shape(const tl_dft *dft, tl_tensor *description);

/* The transform that takes the gradient of the output to that of the input. */
static inline tl_dft tl_adjoint_dft(const tl_dft *dft) {
    const double share = !dft->one_sided ? 1 : dft->inverse ? 2 : 0.5;
    return (tl_dft){dft->axis,          dft->outputs,           dft->length,     dft->inputs,
                    !dft->inverse,      dft->real_output,       dft->real_input, dft->one_sided,
                    dft->scale * share, dft->edge_scale / share};
}

#endif
