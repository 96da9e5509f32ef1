/* The kernels behind matrix products, linear layers, convolution, recurrence and attention. All
 * strides are in elements. */
#ifndef TL_KERNELS_GEMM_GEMM_H
#define TL_KERNELS_GEMM_GEMM_H

#include "kernels/gemm/epilogue.h"

enum { TL_MR = 6, TL_KC = 256 };

/* With no more terms than this, writing the result takes much of a product's time. */
enum { TL_SHORT_K = 64 };

/* In bytes: what can stay in the first-level cache, and in the second, as other data streams by. */
enum { TL_L1_BUDGET = 20 << 10, TL_L2_BUDGET = 128 << 10 };

/* A block of one panel, with the widest vectors that ever copy one. */
enum { TL_GEMM_SCRATCH_BYTES = TL_KC * 2 * 32 };

/* A sum of `k` terms is done in equal blocks of this many, which are then added in order. */
static inline size_t tl_balanced_block(size_t k, size_t most) {
    return k <= most ? k : tl_divide_up(k, tl_divide_up(k, most));
}

/* c = epilogue(a * b), for an `m` x `k` matrix and a `k` x `n` one. The order of each sum depends
 * on `k`, `taps`, `packed` and `block` alone. `c` overlaps nothing. */
typedef struct tl_gemm_args {
    size_t m, n, k;

    const void *a;
    int64_t a_row_stride, a_column_stride;
    /* For convolution, in place of `a`: row i is made of `taps` runs of `k` elements, and run t
     * starts `indirection_offset` elements after runs[t * m + i]. `b` then has `taps * k` rows. */
    const void *const *indirection;
    size_t taps, indirection_offset;
    /* A run of zeros that need not be multiplied, and is not if `m` is 1. May be NULL. */
    const void *padding;

    /* The columns of `b` come in panels, within which they are adjacent. A packed `b` has its last
     * panel filled with zeros, and any other is a plain row-major matrix. */
    const void *b;
    int64_t b_row_stride;
    bool b_is_packed;
    bool packs_b; /* a plain `b`, as it goes; see `can_pack` */
    /* TL_GEMM_SCRATCH_BYTES, aligned for vectors, for a copy of a plain panel. It is needed if
     * `packs` is set, or if the last panel is not whole and `k` is over TL_SHORT_K. */
    void *scratch;

    void *c;
    int64_t c_row_stride;
    bool accumulates; /* adds the product to what `c` holds */
    /* The most terms in a block of the sums, up to TL_KC, or 0 for the usual. */
    size_t kc;
    tl_epilogue epilogue;
} tl_gemm_args;

typedef void tl_gemm_kernel(const tl_gemm_args *product);

static inline bool tl_all_padding(const tl_gemm_args *args, const void *const *indirection,
                                  size_t count) {
    bool all = indirection[0] == args->padding;
    for (size_t i = 1; __builtin_expect(all, 0) && i < count; i++) {
        all = indirection[i] == args->padding;
    }
    return all;
}

typedef struct tl_product_kernels {
    size_t nr;           /* the columns in one */
    size_t packing_rows; /* with more, packing pays even for a `b` that is in the cache */
    bool can_pack;       /* while it multiplies an `a` whose rows have adjacent elements */
    tl_gemm_kernel *multiply;
} tl_product_kernels;

TL_FAMILY_BY_WIDTH(tl_product_kernels)

typedef struct tl_matrix_kernels {
    /* Packs `count` lines of `k` elements into panels of `width` lines, each of which is `k` groups
     * of `width` elements. The last is filled with zeros. */
    void (*pack)(size_t width, size_t count, size_t k, const void *from, int64_t line_stride,
                 int64_t step, void *to);

    /* c[j] = a . b[j] for `n` rows of `b`. The `k` elements of `a` and of each row are adjacent. */
    void (*dots)(size_t n, size_t k, const void *a, const void *b, int64_t b_row_stride, void *c);

    /* The product on integers, which wrap. `b` is row-major, and there are no runs or epilogue. */
    tl_gemm_kernel *multiply_integers;

    /* operands[0] = factors[0] * operands[0] + factors[1] * operands[1], on two doubles. */
    tl_map_kernel *combine;
} tl_matrix_kernels;

TL_FAMILY_BY_WIDTH(tl_matrix_kernels)

#endif
