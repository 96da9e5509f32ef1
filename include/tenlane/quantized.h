/* Block-quantised data, in the formats of GGML and GGUF. */
#ifndef TENLANE_QUANTIZED_H
#define TENLANE_QUANTIZED_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * One of the `TL_BLOCK_` formats, which have GGML's type numbers, or 0 for none. A format stores
 * each row as blocks of small integers with their scales. Quantised data is a u8 tensor of shape
 * `[..., bytes of a row]` with a format beside it, and never a dtype.
 */
typedef uint32_t tl_block_format;
/** 32 elements in 18 bytes: 4-bit values and a scale. */
#define TL_BLOCK_Q4_0 2
/** 32 elements in 20 bytes: 4-bit values, a scale and an offset. */
#define TL_BLOCK_Q4_1 3
/** 32 elements in 22 bytes: 5-bit values and a scale. */
#define TL_BLOCK_Q5_0 6
/** 32 elements in 24 bytes: 5-bit values, a scale and an offset. */
#define TL_BLOCK_Q5_1 7
/** 32 elements in 34 bytes: 8-bit values and a scale. */
#define TL_BLOCK_Q8_0 8
/** 256 elements in 144 bytes: 4-bit values, with a scale and an offset for each 32. */
#define TL_BLOCK_Q4_K 12
/** 256 elements in 176 bytes: 5-bit values, with a scale and an offset for each 32. */
#define TL_BLOCK_Q5_K 13
/** 256 elements in 210 bytes: 6-bit values, with a scale for each 16. */
#define TL_BLOCK_Q6_K 14

/** GGML's name of a format, such as `Q4_K`, or `unknown`. The string is static. */
const char *tl_block_format_name(tl_block_format format);

/** The number of elements in one block, or 0 for an unknown format. */
size_t tl_block_elements(tl_block_format format);

/** The size of one block in bytes, or 0 for an unknown format. */
size_t tl_block_bytes(tl_block_format format);

/**
 * Expands quantised data to a floating `dtype`. `blocks` is u8, and its last axis is a whole number
 * of blocks. The result has its shape, with the elements of a row as the last axis.
 *
 * In f32 each number has the bits that `gguf.dequantize` gives in Python. Other dtypes are cast
 * from that, by the rules of `tl_copy`.
 */
tl_status tl_dequantize(tl_context *ctx, const tl_tensor *blocks, tl_block_format format,
                        tl_dtype dtype, tl_tensor **result);

/**
 * How a layer quantises float weights. A quantised layer also rounds each row of its input to int8,
 * with a scale for each group of inputs, and sums each group's products exactly, as integers. A row
 * gives the same bits in any batch, at any thread count, and with AVX2, AVX-512 and NEON alike. A
 * NaN or an infinity in a row of the input makes that row of the result NaN.
 */
typedef uint32_t tl_quantization;
/** The weights keep their dtype. */
#define TL_QUANTIZATION_NONE 0
/** int8 with an f32 scale for each output. The input has a scale for each 256. */
#define TL_QUANTIZATION_INT8 1
/** The values of `TL_BLOCK_Q8_0`. The input has a scale for each 32. */
#define TL_QUANTIZATION_Q8_0 2
/** The values of `TL_BLOCK_Q4_0`. The input has a scale for each 32. */
#define TL_QUANTIZATION_Q4_0 3
/**
 * As `TL_QUANTIZATION_INT8`, after rotating each 256 inputs and their weights by a Hadamard
 * transform. That keeps their products and spreads outliers, so it suits transformers. Magnitudes
 * must be below 2^123: a larger weight is refused, and a larger input may count as infinite.
 */
#define TL_QUANTIZATION_INT8_ROTATED 4

#ifdef __cplusplus
}
#endif

#endif
