/* Fourier transforms. A complex tensor has a last axis of size 2, for the real and the imaginary
 * part, as `torch.view_as_real` gives. */
#ifndef TENLANE_FFT_H
#define TENLANE_FFT_H

#include "move.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The direction of a Fourier transform, and which of its sides are complex. */
typedef uint32_t tl_fft_op;

/** `torch.fft.fftn`: complex to complex. */
#define TL_FFT_FORWARD 1
/** `torch.fft.ifftn`: complex to complex. */
#define TL_FFT_INVERSE 2
/** `torch.fft.rfftn`: real to complex. The last listed axis keeps `length / 2 + 1` bins. */
#define TL_FFT_REAL_FORWARD 3
/**
 * `torch.fft.irfftn`: such bins to real. The default length of the last listed axis is
 * `2 * (bins - 1)`.
 */
#define TL_FFT_REAL_INVERSE 4

/** How a Fourier transform of `n` elements is scaled: PyTorch's `norm`. */
typedef uint32_t tl_fft_norm;

/** The inverse transform is divided by `n`. This is the default. */
#define TL_FFT_NORM_BACKWARD 0
/** Both are divided by the square root of `n`. */
#define TL_FFT_NORM_ORTHO 1
/** The forward transform is divided by `n`. */
#define TL_FFT_NORM_FORWARD 2

/**
 * The discrete Fourier transform of floats along `axes`, of which there is at least one. It takes
 * O(n log n) time for any length. The axis of a complex tensor's parts is not counted, so -1 is the
 * one before it. `lengths` is NULL, or has the signal's length along each of `axes`, to which `x`
 * is cropped or padded with zeros.
 */
tl_status tl_fft(tl_context *ctx, tl_fft_op op, const tl_tensor *x, const int32_t *axes,
                 size_t axis_count, const int64_t *lengths, tl_fft_norm norm, tl_tensor **result);

/** STFT flag: `center=False`. Frame `t` starts at sample `t * hop_length`, with no padding. */
#define TL_STFT_NO_CENTER 1
/** STFT flag: `normalized=True`, which scales as `TL_FFT_NORM_ORTHO` does. */
#define TL_STFT_NORMALIZED 2
/** STFT flag: `onesided=False`. There are `fft_length` bins, and not `fft_length / 2 + 1`. */
#define TL_STFT_TWO_SIDED 4
/** STFT flag: the signal is complex. It implies `TL_STFT_TWO_SIDED`. */
#define TL_STFT_COMPLEX 8

/** Options for `tl_stft` and `tl_istft`, which can share them. Zero is each field's default. */
typedef struct tl_stft_options {
    /** `sizeof(tl_stft_options)`. */
    size_t size;
    /** The samples from one frame to the next. The default is `fft_length / 4`. */
    int64_t hop_length;
    /** How `tl_stft` pads the signal to centre its frames. The default is `TL_PAD_REFLECT`, and
     * the constant is 0. */
    tl_pad_mode pad_mode;
    /** A combination of the `TL_STFT_` flags. */
    uint32_t flags;
} tl_stft_options;

/**
 * `torch.stft`: the short-time Fourier transform of floats, from `[..., samples]` to
 * `[..., bins, frames, 2]`. `window` is a vector of the dtype of `x`, or NULL for ones. One shorter
 * than `fft_length` is centred between zeros. `options` may be NULL. In a new result, as in
 * PyTorch's, the bins of a frame are adjacent in memory.
 */
tl_status tl_stft(tl_context *ctx, const tl_tensor *x, const tl_tensor *window, int64_t fft_length,
                  const tl_stft_options *options, tl_tensor **result);

/**
 * `torch.istft`: the inverse of `tl_stft`, by overlap-add. The result is cropped or padded with
 * zeros to `length` samples, unless that is 0. Fails with `TL_ERR_ARGUMENT` if the windows give
 * some sample no weight.
 */
tl_status tl_istft(tl_context *ctx, const tl_tensor *x, const tl_tensor *window, int64_t fft_length,
                   int64_t length, const tl_stft_options *options, tl_tensor **result);

/** A window function. */
typedef uint32_t tl_window_function;

/** `torch.hann_window`. */
#define TL_WINDOW_HANN 1
/** `torch.hamming_window`. */
#define TL_WINDOW_HAMMING 2
/** `torch.blackman_window`. */
#define TL_WINDOW_BLACKMAN 3

/**
 * Creates a window of `length` floats. A `periodic` one, which suits `tl_stft` and is PyTorch's
 * default, is the symmetric one of `length + 1` without its last element.
 */
tl_status tl_tensor_window(tl_context *ctx, tl_dtype dtype, tl_window_function function,
                           int64_t length, bool periodic, tl_tensor **out);

#ifdef __cplusplus
}
#endif

#endif
