/* The arguments of one call of a GEMM kernel. All strides are in elements. */
#ifndef TL_KERNELS_GEMM_ARGS_H
#define TL_KERNELS_GEMM_ARGS_H

#include "kernels/gemm/epilogue.h"

/* The default kernel's block sizes, with the names that BLIS gives them: the rows of a register
 * tile, and the rows and terms of a cache block. No config has an `mc` above TL_MC. */
enum { TL_MR = 6, TL_MC = 24 * TL_MR, TL_KC = 256 };

/* After each block of terms a tile drains the pipeline and updates C. So a layer's packed B has the
 * longest blocks whose panel stays in L1 with AVX2. They set the order of the sums, so every
 * instruction set has the same. */
enum { TL_PACKED_KC = 384 };

/* The columns of a panel with AVX2. A choice that changes the order of a sum counts in these on
 * every instruction set, and never in the kernel's own `nr`. */
static inline size_t tl_logical_nr(size_t element_size) {
    return 64 / element_size;
}

/* Up to this `m`, a GEMM is like a GEMV: reading B takes most of its time. */
enum { TL_GEMV_ROWS = 3 };

/* Up to this `k`, writing C takes much of a GEMM's time. */
enum { TL_SHORT_K = 64 };

/* The bytes that stay in L1, and in L2, while other data streams through. */
enum { TL_L1_BUDGET = 20 << 10, TL_L2_BUDGET = 128 << 10 };

/* Room for a copy of one panel of B with AVX2: TL_KC rows of two 32-byte vectors. AVX-512's panels
 * are wider, but its masked loads make the copy unnecessary. */
enum { TL_GEMM_SCRATCH_BYTES = TL_KC * 2 * 32 };

/* The length of the fewest equal blocks, each at most `limit`, that cover `length`. */
static inline size_t tl_balanced_block(size_t length, size_t limit) {
    return length <= limit ? length : tl_divide_up(length, tl_divide_up(length, limit));
}

/* C = epilogue(A * B), where A is `m` x `k` and B is `k` x `n`. C is row-major and overlaps
 * nothing. For one kernel, on any instruction set, the order of each sum depends only on `k`,
 * `taps`, `b_is_packed` and `kc`, so C can be partitioned in any way without changing a bit. */
typedef struct tl_gemm_args {
    size_t m, n, k;

    const void *a;
    int64_t a_row_stride, a_column_stride;
    /* Indirect GEMM, which convolution uses in place of an im2col buffer. If this is set, row i of
     * A is `taps` runs of `k` contiguous elements, and run t starts `indirection_offset` elements
     * after indirection[t * m + i]. B then has `taps * k` rows. */
    const void *const *indirection;
    size_t taps, indirection_offset;
    /* The entry of `indirection` that stands for zero padding, or NULL. A kernel may skip such a
     * run, and always does if `m` is 1. */
    const void *padding;

    /* As the config's pack_b left it, or else row-major, which only the default kernel takes. */
    const void *b;
    int64_t b_row_stride;
    bool b_is_packed;
    bool packs_b; /* the first tile packs a row-major B as it reads it, for the tiles below */
    /* TL_GEMM_SCRATCH_BYTES, aligned for vectors, for a copy of one panel of a row-major B. It is
     * needed if `packs_b` is set, or if the last panel is partial and `k` is over TL_SHORT_K. For a
     * packed B, it has the config's `scratch_bytes`. */
    void *scratch;
    /* What to prefetch at the end, or NULL for the memory that follows B. */
    const void *next_b;

    void *c;
    int64_t c_row_stride;
    bool accumulates; /* C += A * B */
    bool multiplies;  /* C *= epilogue(A * B), which only quantised kernels do */
    /* Sums are done in blocks of at most this many terms, which are then added in order. It is at
     * most TL_KC unless B is packed, and 0 lets the kernel choose. */
    size_t kc;
    tl_epilogue epilogue;
} tl_gemm_args;

typedef void tl_gemm_kernel(const tl_gemm_args *args);

/* A row of A, in a call that has at most one tap. */
static inline const void *tl_row_of_a(const tl_gemm_args *args, size_t row, size_t element_size) {
    return args->indirection != NULL
               ? (const char *)args->indirection[row] + args->indirection_offset * element_size
               : (const char *)args->a + (int64_t)row * args->a_row_stride * (int64_t)element_size;
}

/* Whether `count` entries of the indirection table are all padding. */
static inline bool tl_all_padding(const tl_gemm_args *args, const void *const *indirection,
                                  size_t count) {
    bool all = indirection[0] == args->padding;
    for (size_t i = 1; __builtin_expect(all, 0) && i < count; i++) {
        all = indirection[i] == args->padding;
    }
    return all;
}

#endif
