/* A GEMM config owns one kernel with all that callers must know about it: how its operands are
 * packed, its block sizes, and the shapes that it is fast for. Nothing outside this folder knows
 * the layout of a packed matrix. docs/internals/gemm.md has the steps for adding one. */
#ifndef TL_KERNELS_GEMM_CONFIG_H
#define TL_KERNELS_GEMM_CONFIG_H

#include "kernels/gemm/args.h"

/* With the instruction set, this identifies a packed layout. A packed layer's header has it. */
typedef enum {
    TL_GEMM_NONE,
    TL_GEMM_F32,
    TL_GEMM_F64,
    TL_GEMM_SMALL_N_F32,
    TL_GEMM_BLIS_F32,
    TL_GEMM_BLIS_F64,
    TL_GEMM_F16,
    TL_GEMM_BF16,
    TL_GEMM_BF16_DOT,
    TL_GEMM_QUANTIZED, /* the first of two for each quantised format */
} tl_gemm_id;

/* How the elements of a packed B are stored, which need not be the dtype of A and C. */
typedef enum {
    TL_WEIGHTS_F32,
    TL_WEIGHTS_F64,
    TL_WEIGHTS_F16,
    TL_WEIGHTS_BF16,
    TL_WEIGHTS_BF16_DOT, /* for the bf16 dot product, or as TL_WEIGHTS_BF16 on a CPU without one */
    /* The rest are quantised, and kernels/qgemm/ has their configs. */
    TL_WEIGHTS_INT8,         /* with a scale for each output */
    TL_WEIGHTS_INT8_ROTATED, /* the same, after a Hadamard transform of A and B */
    TL_WEIGHTS_Q4,           /* with an f16 scale for each 32 */
    TL_WEIGHTS_Q4_AFFINE,    /* with an f32 scale and offset for each 32 */
    TL_WEIGHTS_Q8,
    TL_WEIGHTS_Q8_AFFINE,
    TL_WEIGHTS_Q8_HALVES, /* with an f32 scale for each 16 */
    TL_WEIGHTS_END,
} tl_weight_format;

static inline bool tl_is_quantized(tl_weight_format format) {
    return format >= TL_WEIGHTS_INT8;
}

/* B has `taps * k` rows and `n` columns. In convolution, `taps` counts the positions of the window.
 * Elsewhere it is 1. */
typedef struct tl_gemm_shape {
    size_t n, k, taps;
} tl_gemm_shape;

/* A matrix with strides in elements. A has the config's `dtype`, and B its `b_dtype`. */
typedef struct tl_gemm_matrix {
    const void *data;
    int64_t row_stride, column_stride;
} tl_gemm_matrix;

/* When matmul, which must pack B on every call, uses a kernel. Counts of rows are those of A. Each
 * `_strided` one applies where the elements of a row of A are not contiguous. */
typedef struct tl_gemm_thresholds {
    size_t min_rows, min_rows_strided;
    /* Of C, for an A with contiguous rows, which the default kernel need not pack. */
    size_t min_columns, min_elements;
    size_t blocks_per_thread; /* of C, to aim for; each one packs its part of B again */

    /* The rest is for the default kernel, which can read a row-major B in place. It does so for up
     * to this many rows, and has another limit for a B that is small enough to stay in the cache.
     */
    size_t unpacked_rows, unpacked_rows_strided, unpacked_rows_cached;
    /* Whether `unpacked_rows_strided` also applies to a B whose rows alias in the cache. */
    bool suffers_from_aliasing;
    /* An A of up to this size stays in L2, so B can be packed a few panels at a time. */
    size_t cached_a_bytes;
    /* Whether, given `packs_b` and an A with contiguous rows, it can pack B as it multiplies. */
    bool packs_in_kernel;
} tl_gemm_thresholds;

/* No instruction set's `unpacked_rows` limits are below these. */
enum {
    TL_UNPACKED_ROWS = 3 * TL_MR,
    TL_UNPACKED_ROWS_STRIDED = 2 * TL_MR,
    TL_UNPACKED_ROWS_CACHED = 6 * TL_MR,
};

typedef struct tl_gemm_config tl_gemm_config;
struct tl_gemm_config {
    tl_gemm_id id;
    const char *name; /* for the profiler; NULL for a quantised config: see gemm/name.h */
    tl_isa isa;
    tl_features features; /* that the CPU must have */
    tl_weight_format weights;
    tl_dtype dtype;   /* of A and C */
    tl_dtype b_dtype; /* of the B that `pack_b` reads */

    /* C is cut at multiples of `mr` rows and `nr` columns, and the sums at multiples of `kr` terms.
     * matmul packs up to `kc` terms at a time, and a block of A has up to `mc` rows. */
    size_t mr, nr, kr, mc, kc;
    /* The columns of a block of a packed B, if the kernel needs more than the usual to repay its
     * work on A. */
    size_t nc;
    /* The `scratch` that `multiply` needs for a packed B, if `m` is over TL_GEMV_ROWS. */
    size_t scratch_bytes;
    /* Whether the kernel takes this shape, and beats the default on it. NULL for all shapes. */
    bool (*suits)(tl_gemm_shape shape);
    tl_gemm_thresholds matmul;

    /* The size of a packed B. It saturates at SIZE_MAX. */
    size_t (*packed_bytes)(const tl_gemm_config *config, tl_gemm_shape shape);
    /* The bytes from the start of a packed B to `column`, a multiple of `nr`. What starts there is
     * a packed B of the remaining columns, so parts can be packed and multiplied separately. */
    size_t (*b_offset)(const tl_gemm_config *config, tl_gemm_shape shape, size_t column);
    /* Also writes the zeros that pad B to whole tiles, so `packed` may be uninitialised. */
    void (*pack_b)(const tl_gemm_config *config, tl_gemm_shape shape, tl_gemm_matrix b,
                   void *packed);
    /* Writes any one column of a packed B with one tap to `row`, as `k` elements of `dtype`. */
    void (*unpack_b)(const tl_gemm_config *config, tl_gemm_shape shape, const void *packed,
                     size_t column, void *row);
    /* NULL for a kernel that reads A in place. A float kernel's writes `k` elements for each of `m`
     * rows, once that is rounded up to `mr`. A quantised kernel's takes contiguous rows, and writes
     * `a_row_bytes` for each. */
    void (*pack_a)(const tl_gemm_config *config, size_t m, size_t k, tl_gemm_matrix a,
                   void *packed);
    size_t (*a_row_bytes)(const tl_gemm_config *config, size_t k);
    float a_limit; /* the integer that a quantised kernel gives a group's largest magnitude */
    tl_gemm_kernel *multiply;
};

static inline bool tl_gemm_suits(const tl_gemm_config *config, tl_gemm_shape shape) {
    return config->suits == NULL || config->suits(shape);
}

#endif
