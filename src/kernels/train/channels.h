/* Sums and maps by channel, for batch norm in training and the gradients of batch and group norm.
 */
#ifndef TL_KERNELS_TRAIN_CHANNELS_H
#define TL_KERNELS_TRAIN_CHANNELS_H

#include "kernels/chains.h"
#include "kernels/family.h"

/* Some positions of some channels. */
typedef struct tl_channel_block {
    size_t channels, positions;
    /* Whether channels are adjacent in memory (NHWC), or positions are. The others are `stride`
     * elements apart. */
    bool channels_last;
    size_t stride;
    const void *x, *gradient;
} tl_channel_block;

enum { TL_CHANNEL_CHAINS = TL_SHORT_CHAIN_BYTES / sizeof(double) };

/* The scratch for each channel of a block, whose number is first rounded up to whole vectors. */
enum { TL_CHANNEL_SCRATCH = 2 * TL_SHORT_CHAIN_BYTES };

/* Sets `terms` to each channel's sum of the gradient, and `products` to that of the gradient times
 * `x - centre`. With no gradient, `x - centre` takes its place. The arithmetic is in f64, and has
 * the same order in either layout. */
typedef void tl_channel_sum_kernel(const tl_channel_block *block, const double *centres,
                                   double *terms, double *products, void *scratch);

typedef struct tl_channel_sum_kernels {
    tl_channel_sum_kernel *of_f32, *of_f64;
} tl_channel_sum_kernels;

TL_FAMILY_BY_ISA(tl_channel_sum_kernels)

/* The factors of y = (x - centre) * inverse * slope + shift + gradient * scale. A block has no `x`
 * or no gradient if their terms are absent, and the shift goes with `x`. */
enum { TL_CENTRE, TL_INVERSE, TL_SLOPE, TL_SHIFT, TL_SCALE, TL_CHANNEL_FACTORS };

typedef struct tl_channel_map_kernels {
    /* Each kind of factor is `factor_stride` elements after the last. `y` is laid out as the block,
     * and may be the same memory. */
    void (*map)(const tl_channel_block *block, const void *factors, size_t factor_stride, void *y);
} tl_channel_map_kernels;

TL_FAMILY_BY_WIDTH(tl_channel_map_kernels)

#endif
