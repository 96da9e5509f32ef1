/* GGML's block formats: their sizes, and unpacking any of them to one form without loss. */
#ifndef TL_KERNELS_QUANT_BLOCKS_H
#define TL_KERNELS_QUANT_BLOCKS_H

#include "tenlane/quantized.h"

typedef struct tl_block_info {
    const char *name;
    size_t elements, bytes; /* of a block */
    unsigned bits;          /* of a value */
    /* The values run from 0 to 2^bits - 1. Without an offset they are signed, from -2^(bits-1). */
    bool has_offset;
} tl_block_info;

/* NULL for 0 or an unknown format. */
const tl_block_info *tl_block_info_of(tl_block_format format);

/* Every block is a whole number of groups. */
enum { TL_GROUP_ELEMENTS = 32, TL_GROUP_HALF = TL_GROUP_ELEMENTS / 2 };

/* Element i is `scales[i / 16] * values[i] + offset`, and the product is exact in f32. Only Q6_K
 * has two different scales. A format without offsets has -0.0, whose addition changes no bit. Q8_0
 * can hold -128, although quantisers stay within ±127. */
typedef struct tl_quant_group {
    int8_t values[TL_GROUP_ELEMENTS];
    float scales[2];
    float offset;
} tl_quant_group;

/* Unpacks elements `32 * index` to `32 * index + 31` of a contiguous row, which may be unaligned.
 * The format must be a known one. */
void tl_unpack_group(tl_block_format format, const void *row, size_t index, tl_quant_group *group);

#endif
