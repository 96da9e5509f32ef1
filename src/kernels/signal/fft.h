/* FFT kernels. They work on a tile of signals at once, which lie side by side so that each takes a
 * lane. A signal's result does not depend on the width of its tile. */
#ifndef TL_KERNELS_SIGNAL_FFT_H
#define TL_KERNELS_SIGNAL_FFT_H

#include "kernels/family.h"

/* The largest prime factor that has a butterfly. */
enum { TL_FFT_MAX_RADIX = 31 };

/* The real part of element `j` of signal `i` is `real[j * step + i]`. Swapping the two pointers, in
 * both the input and the output, turns a forward transform into an inverse one. */
typedef struct tl_fft_tile {
    void *real, *imaginary;
    size_t step;
} tl_fft_tile;

/* A pass of Stockham's algorithm, by decimation in frequency. */
typedef struct tl_fft_pass {
    size_t length, signals, radix;
    size_t span;       /* the product of the earlier passes' radices */
    const void *roots; /* exp(-2 pi i k / length), as pairs */
    tl_fft_tile from, to;
} tl_fft_pass;

typedef struct tl_fft_kernels {
    void (*pass)(const tl_fft_pass *pass);
    /* Multiplies element `j` of each signal by the pair `factors[j]`. */
    void (*multiply)(tl_fft_tile tile, size_t length, size_t signals, const void *factors);
    /* A real signal of `2 * half` samples is transformed as `half` complex ones. This turns their
     * spectrum, with bin 0 repeated at its end, into the real signal's `half + 1` bins, or does the
     * reverse. `roots` are the first `half / 2 + 1` of order `2 * half`. */
    void (*untangle)(tl_fft_tile tile, size_t half, size_t signals, const void *roots,
                     bool inverse);
    void (*scale)(void *numbers, size_t count, double factor);
} tl_fft_kernels;

TL_FAMILY_BY_WIDTH(tl_fft_kernels)

#endif
