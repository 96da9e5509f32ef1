/* What the STFT and its inverse share with their gradients. Inside them a signal is
 * `[..., samples, parts]`, with 1 or 2 parts. */
#ifndef TL_OPS_SIGNAL_STFT_H
#define TL_OPS_SIGNAL_STFT_H

#include "ops/basic/attributes.h"
#include "ops/signal/dft.h"

/* A call's settings, which the tape records. */
typedef struct tl_framing {
    tl_dft dft; /* of `[..., frames, length, parts]`, without `parts` on a real side */
    int64_t hop, frames;
    int64_t margin;  /* the padding before the signal's first sample */
    int64_t samples; /* with the padding */
    tl_pad_mode pad_mode;
    bool is_complex;
} tl_framing;

/* A view of a caller's signal that has the axis of parts. */
tl_tensor tl_as_signal(const tl_framing *framing, const tl_tensor *x);

/* A temporary like `signal`, with the padding and in the compute dtype. */
tl_status tl_padded_signal(tl_context *ctx, const tl_framing *framing, const tl_tensor *signal,
                           tl_tensor **padded);

/* The part of the padded signal before the signal, that signal itself, or the part after it. */
static inline tl_pad_part tl_stft_part(const tl_framing *framing, size_t part, int64_t samples) {
    const tl_padding padding = {framing->pad_mode, .before = {framing->margin}};
    return tl_part_of_padding(&padding, 0, part, samples, framing->samples);
}

/* Cuts `padded` into frames, multiplies them by the caller's `window`, and transforms them. */
tl_status tl_analyse(tl_context *ctx, const tl_framing *framing, const tl_tensor *window,
                     const tl_tensor *padded, const tl_tensor *spectrum);

/* Its adjoint: transforms each frame, multiplies it by the window, and adds it to the others. */
tl_status tl_synthesise(tl_context *ctx, const tl_framing *framing, const tl_tensor *window,
                        const tl_tensor *spectrum, const tl_tensor *padded);

/* Divides `part`, the samples of a padded signal from its margin on, by the sum of the squared
 * windows. */
tl_status tl_divide_by_envelope(tl_context *ctx, const tl_framing *framing, const tl_tensor *window,
                                tl_tensor *part);

#endif
